/* SPDX-License-Identifier: MIT */
/* Room is the memory that can still be faulted in. Shared by room.c, cgroup.c and claim.c. */
#ifndef NUMA_ROOM_H
#define NUMA_ROOM_H

#include <errno.h>

#include "numa/idset.h"

/* The machine, and a cgroup hierarchy deeper than any that a scheduler builds. */
#define LIMITS_MAX 32

struct cgroup_version;

/* One thing that limits the process's memory: the machine, or a cgroup. */
struct room_limit {
	int fd; /* A file that all processes under the limit share. Claims are locks on it. */
	const struct cgroup_version *version; /* NULL for the machine. */
	char *folder;			      /* For the machine, the root of version 2, or NULL. */
	char *branch; /* The name of the child of @folder that leads to this process, or NULL. */
};

struct room_limits {
	struct idset nodes; /* Where the pages may go. */
	uint64_t request;   /* How many bytes the thread is after, or BERTH_UNKNOWN. */
	size_t count;
	struct room_limit all[LIMITS_MAX];
};

/* What one limit leaves, in bytes. Each figure is BERTH_UNKNOWN where it sets no bound. */
struct room {
	uint64_t ram;
	uint64_t swap;
	uint64_t both;	     /* A bound on their sum, which version 1 of cgroups and zram set. */
	uint64_t swap_cache; /* Pages that take both, of which reclaim frees the RAM. */
	/*
	 * Once swap is full the kernel stops looking at anonymous pages, and so never frees those that
	 * it is still writing there. It kills although they would have made room. So as much swap is
	 * left free as reclaim at this limit may be writing at once.
	 */
	uint64_t swap_slack;
};

/*
 * Finds the limits on pages that go to @limits->nodes. Returns -EMFILE, -ENFILE
 * or -ENOMEM, with no message, if a shortage may have hidden one. The caller
 * closes @limits either way.
 */
int room_limits_open(struct room_limits *limits);
void room_limits_close(struct room_limits *limits);
/* Reads what @limit leaves now. It fails as room_limits_open() does. */
int room_read(const struct room_limits *limits, const struct room_limit *limit, struct room *room);

/* Keeps the errors that hide a limit. Any other means that the file is not there. */
static inline int only_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM ? err : 0;
}

static inline uint64_t less_or_zero(uint64_t bytes, uint64_t taken)
{
	return bytes > taken ? bytes - taken : 0;
}

/* Cached names and inodes are freed on demand, but for those in use, which no figure tells apart. */
static inline uint64_t slab_room(uint64_t reclaimable)
{
	return reclaimable - reclaimable / 8;
}

/* cgroup.c */

/* Adds those of the process's cgroup and its ancestors that set a limit. */
int cgroup_add_limits(struct room_limits *limits);
int cgroup_room(const struct room_limit *limit, uint64_t request, struct room *room);
/* Takes what memory.min protects below @limit, at most its @cache, off the @room that it leaves. */
int cgroup_spare_protected(const struct room_limit *limit, uint64_t cache, uint64_t *room);

#endif
