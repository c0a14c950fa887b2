// SPDX-License-Identifier: MIT
/* The limits on what can be faulted in, and the room that the machine and its nodes leave. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/sysfs.h"
#include "numa/machine.h"
#include "numa/room.h"

#define MEMINFO "/proc/meminfo"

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

	sysfs_read(&text, NULL, MEMINFO);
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
static double reserved_share(const struct host_machine *machine)
{
	uint64_t least_kib = 0, total = 1;

	for (size_t i = 0; i < machine->count; i++) {
		if (machine->nodes[i].memory_bytes != BERTH_UNKNOWN)
			total += machine->nodes[i].memory_bytes;
	}
	sysfs_read_u64(&least_kib, NULL, "/proc/sys/vm/min_free_kbytes");
	return 1.5 * (double)(least_kib * KiB) / (double)total + 1.0 / 256;
}

uint64_t nodes_room(const struct host_machine *machine, const struct idset *nodes)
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

static int read_machine(const struct idset *nodes, struct room *room)
{
	const struct host_machine *machine;
	char *text;
	int ret = only_shortage(sysfs_read(&text, NULL, MEMINFO));

	*room = (struct room){ BERTH_UNKNOWN, text ? field_bytes(text, "SwapFree") : 0,
			       BERTH_UNKNOWN };
	free(text);
	if (!idset_empty(nodes) && !machine_get(&machine))
		room->ram = nodes_room(machine, nodes);
	return ret;
}

int room_read(const struct room_limits *limits, const struct room_limit *limit, struct room *room)
{
	return limit->version ? cgroup_room(limit, room) : read_machine(&limits->nodes, room);
}

int room_limits_open(struct room_limits *limits)
{
	int fd = open(MEMINFO, O_RDONLY | O_CLOEXEC);

	limits->count = 0;
	if (fd < 0 && only_shortage(-errno))
		return -errno;
	limits->all[limits->count++] = (struct room_limit){ .fd = fd };
	return cgroup_add_limits(limits);
}

void room_limits_close(struct room_limits *limits)
{
	while (limits->count) {
		struct room_limit *limit = &limits->all[--limits->count];

		if (limit->fd >= 0)
			close(limit->fd);
		free(limit->folder);
	}
}
