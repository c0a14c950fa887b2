// SPDX-License-Identifier: MIT
/* How much memory can be faulted in before the kernel starts to kill. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/sysfs.h"
#include "numa/machine.h"
#include "numa/numa.h"

/* Left free in a cgroup, for page tables and for the process to go on. */
#define CGROUP_SLACK (4 * MiB)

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

struct cgroup_version {
	const char *mount, *limit, *usage, *active_cache, *inactive_cache;
};

static const struct cgroup_version cgroup_v1 = {
	"/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
	"total_active_file",	 "total_inactive_file",
};

static const struct cgroup_version cgroup_v2 = {
	"/sys/fs/cgroup", "memory.max", "memory.current", "active_file", "inactive_file",
};

static uint64_t group_room(const struct cgroup_version *version, const char *group)
{
	uint64_t limit, usage, active = 0, inactive = 0;
	char *stat;

	/* No limit is "max" in version 2, and nearly 2^63 in version 1. */
	if (sysfs_read_u64(&limit, NULL, "%s%s/%s", version->mount, group, version->limit) ||
	    limit > INT64_MAX / 2 ||
	    sysfs_read_u64(&usage, NULL, "%s%s/%s", version->mount, group, version->usage))
		return BERTH_UNKNOWN;
	sysfs_read(&stat, NULL, "%s%s/memory.stat", version->mount, group);
	if (stat) {
		text_field(stat, version->active_cache, &active);
		text_field(stat, version->inactive_cache, &inactive);
	}
	free(stat);
	limit += active + inactive;
	usage += CGROUP_SLACK;
	return limit > usage ? limit - usage : 0;
}

/* Where a container sees only its own group, as the root, the walk upwards ends there. */
static uint64_t lineage_room(const struct cgroup_version *version, char *group)
{
	uint64_t room = BERTH_UNKNOWN;

	for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
		*end = '\0';
		room = min_size(room, group_room(version, group));
	}
	return room;
}

static uint64_t cgroup_room(void)
{
	uint64_t room = BERTH_UNKNOWN;
	char *text, *v1, *v2;

	sysfs_read(&text, NULL, "/proc/self/cgroup");
	if (!text)
		return room;
	v1 = strstr(text, ":memory:/");
	v2 = strstr(text, "0::/");
	if (v1)
		room = lineage_room(&cgroup_v1, strchr(v1, '/'));
	else if (v2)
		room = lineage_room(&cgroup_v2, strchr(v2, '/'));
	free(text);
	return room;
}

uint64_t host_room(void)
{
	const struct machine *machine;
	struct idset allowed;

	if (machine_get(&machine))
		return BERTH_UNKNOWN;
	cpuset_allowed(machine, &allowed);
	return min_size(nodes_room(machine, &allowed), cgroup_room());
}
