// SPDX-License-Identifier: MIT
/* How much memory can be faulted in before the kernel starts to kill. */
#include <stdlib.h>

#include "lib/sysfs.h"
#include "numa/machine.h"

static uint64_t field_bytes(const char *meminfo, const char *key)
{
	uint64_t kib = 0;

	text_field(meminfo, key, &kib);
	return kib * KiB;
}

static uint64_t machine_room(void)
{
	uint64_t kib, room = BERTH_UNKNOWN;
	char *text;

	sysfs_read(&text, NULL, "/proc/meminfo");
	if (text && text_field(text, "MemAvailable", &kib))
		room = kib * KiB;
	free(text);
	return room;
}

/* As the kernel works out MemAvailable. @reserved is the share that its watermarks keep. */
static uint64_t node_room(int id, double reserved)
{
	uint64_t room, reserve;
	char *text;

	sysfs_read(&text, NULL, NODE_DIR "/node%d/meminfo", id);
	if (!text)
		return BERTH_UNKNOWN;
	reserve = (uint64_t)(reserved * (double)field_bytes(text, "MemTotal"));
	room = field_bytes(text, "MemFree") + field_bytes(text, "Active(file)") +
	       field_bytes(text, "Inactive(file)") + field_bytes(text, "SReclaimable") / 2;
	free(text);
	return room > reserve ? room - reserve : 0;
}

/* The high watermark is half as much again as the least, and low zones keep 1/256 more. */
static double reserved_share(const struct machine *machine)
{
	uint64_t least_kib = 0, total = 1;

	for (size_t i = 0; i < machine->count; i++) {
		if (machine->nodes[i].memory_bytes != BERTH_UNKNOWN)
			total += machine->nodes[i].memory_bytes;
	}
	sysfs_read_u64(&least_kib, NULL, "/proc/sys/vm/min_free_kbytes");
	return 1.5 * (double)(least_kib * KiB) / (double)total + 1.0 / 256;
}

uint64_t nodes_room(const struct machine *machine, const struct idset *nodes)
{
	uint64_t total = 0;
	double reserved;

	if (idset_equal(nodes, &machine->with_memory))
		return machine_room();
	reserved = reserved_share(machine);
	idset_for_each(id, nodes) {
		uint64_t room = node_room(id, reserved);

		if (room == BERTH_UNKNOWN)
			return room;
		total += room;
	}
	return total;
}
