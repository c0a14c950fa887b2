// SPDX-License-Identifier: MIT
/* The limits on what can be faulted in, and the room that the machine and its nodes leave. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/sysfs.h"
#include "numa/machine.h"
#include "numa/room.h"

#define MEMINFO "/proc/meminfo"
/* The machine's reclaim waits for its writes, so they do not pile up. */
#define SWAP_SLACK (64 * MiB)

static uint64_t field_bytes(const char *meminfo, const char *key)
{
	uint64_t kib = 0;

	text_field(meminfo, key, &kib);
	return kib * KiB;
}

/* What some nodes can give without swapping. */
struct available {
	uint64_t bytes;	     /* BERTH_UNKNOWN if nothing tells. */
	uint64_t cache;	     /* The part of that which has to be reclaimed first. */
	uint64_t swap_cache; /* No part of either. */
};

static uint64_t cache_bytes(const char *meminfo)
{
	return field_bytes(meminfo, "Active(file)") + field_bytes(meminfo, "Inactive(file)") +
	       slab_room(field_bytes(meminfo, "SReclaimable"));
}

static struct available available_on_machine(void)
{
	struct available available = { BERTH_UNKNOWN };
	uint64_t kib;
	char *text;

	sysfs_read(&text, NULL, MEMINFO);
	if (text && text_field(text, "MemAvailable", &kib))
		available = (struct available){ kib * KiB, cache_bytes(text),
						field_bytes(text, "SwapCached") };
	free(text);
	return available;
}

/* As the kernel works out MemAvailable. @reserved is the share that its watermarks keep. */
static struct available available_on_node(int id, double reserved)
{
	uint64_t cache, swap_cache, room, reserve;
	char *text;

	sysfs_read(&text, NULL, NODE_DIR "/node%d/meminfo", id);
	if (!text)
		return (struct available){ BERTH_UNKNOWN };
	reserve = (uint64_t)(reserved * (double)field_bytes(text, "MemTotal"));
	cache = cache_bytes(text);
	swap_cache = field_bytes(text, "SwapCached");
	room = field_bytes(text, "MemFree") + cache;
	free(text);
	return (struct available){ less_or_zero(room, reserve), cache, swap_cache };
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

static struct available available_on(const struct host_machine *machine, const struct idset *nodes)
{
	struct available total = { 0 };
	double reserved;

	/* A GPU's memory joins MemAvailable whenever its driver starts. */
	if (idset_equal(nodes, &machine->with_memory) && idset_empty(&machine->of_gpus))
		return available_on_machine();
	reserved = reserved_share(machine);
	idset_for_each(id, nodes) {
		struct available node = available_on_node(id, reserved);

		if (node.bytes == BERTH_UNKNOWN)
			return node;
		total.bytes += node.bytes;
		total.cache += node.cache;
		total.swap_cache += node.swap_cache;
	}
	return total;
}

uint64_t nodes_room(const struct host_machine *machine, const struct idset *nodes)
{
	return available_on(machine, nodes).bytes;
}

/* A line of /proc/swaps is "NAME TYPE SIZE USED PRIORITY", in KiB. */
static int read_free_zram(uint64_t *bytes)
{
	char *text, *rest, *line;
	int ret = only_shortage(sysfs_read(&text, NULL, "/proc/swaps"));

	for (rest = text; (line = strsep(&rest, "\n"));) {
		char *name = strsep(&line, " \t"),
		     *figures = line ? strstr(line, "partition") : NULL;
		uint64_t size;

		if (!figures || strncmp(basename(name), "zram", strlen("zram")))
			continue;
		size = strtoull(figures + strlen("partition"), &figures, 10);
		*bytes += less_or_zero(size, strtoull(figures, NULL, 10)) * KiB;
	}
	free(text);
	return ret;
}

static int read_machine(const struct room_limits *limits, const struct room_limit *limit,
			struct room *room)
{
	const struct host_machine *machine;
	struct available available;
	uint64_t zram = 0;
	char *text;
	int ret = only_shortage(sysfs_read(&text, NULL, MEMINFO));

	*room = (struct room){ BERTH_UNKNOWN, text ? field_bytes(text, "SwapFree") : 0,
			       BERTH_UNKNOWN, .swap_slack = SWAP_SLACK };
	free(text);
	if (ret || idset_empty(&limits->nodes) || machine_get(&machine))
		return ret;
	available = available_on(machine, &limits->nodes);
	if (available.bytes == BERTH_UNKNOWN)
		return 0;
	room->ram = available.bytes;
	room->swap_cache = available.swap_cache;
	ret = cgroup_spare_protected(limit, available.cache, &room->ram);
	if (!ret && room->swap)
		ret = read_free_zram(&zram);
	/*
	 * zram keeps its pages in RAM, and weights hardly compress. So it relieves a cgroup, which is
	 * not charged for them, but not the machine.
	 */
	room->both = room->ram + room->swap_cache + less_or_zero(room->swap, zram);
	return ret;
}

int room_read(const struct room_limits *limits, const struct room_limit *limit, struct room *room)
{
	return limit->version ? cgroup_room(limit, limits->request, room) :
				read_machine(limits, limit, room);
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
		free(limit->branch);
	}
}
