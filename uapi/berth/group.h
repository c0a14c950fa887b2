/* SPDX-License-Identifier: MIT */
/* Taking turns on a device, in one process or among several. Part of <berth.h>. */
#ifndef BERTH_GROUP_H
#define BERTH_GROUP_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * As berth_pool_pin(), but it waits for room, behind those who began to wait earlier.
 * @timeout_ms is -1 for no time limit. -ETIMEDOUT names who holds the room. -ENOMEM: the pool
 * could never fit. -EDEADLK: waiters with no time limit hold the room that they all need.
 */
BERTH_API int berth_pool_pin_wait(struct berth_pool *pool, int timeout_ms);
/* Likewise, as one request for the pool and for @bytes more, which the caller is about to allocate. */
BERTH_API int berth_pool_pin_with_room(struct berth_pool *pool, size_t bytes, int timeout_ms);

/*
 * For memory that is not Berth's: evicts automatic pools, here and in the group, until the driver
 * has @bytes free. Limits do not count. It waits and fails as berth_pool_pin_wait() does.
 */
BERTH_API int berth_node_make_room(int node, size_t bytes, int timeout_ms);

/*
 * This process's pools, oldest first. It sets *@count to their number, and stores up to
 * @capacity of them. @pools may be NULL if @capacity is 0.
 */
BERTH_API int berth_pool_list(struct berth_pool **pools, size_t capacity, size_t *count);

/*
 * From now on, a touch of absent or sealed memory first prints the address, the pool and its
 * state, and then goes to the earlier handler. BERTH_EXPLAIN_FAULTS=1 does the same.
 */
BERTH_API int berth_explain_faults(void);

/*
 * Joins the processes of this user that named the same group, until this one ends. They share one
 * limit for each device, and evict each other's unpinned BERTH_EVICT_AUTO pools. With
 * BERTH_GROUP in the environment, a process joins when it makes its first pool.
 *
 * In all these calls a NULL @group means $BERTH_GROUP. Only this one joins.
 */
BERTH_API int berth_group_join(const char *group);

/* The most that the members may hold together. It outlives them, until it is set to 0. */
BERTH_API int berth_group_set_limit(const char *group, int node, enum berth_memory memory,
				    size_t limit);
BERTH_API int berth_group_get_limit(const char *group, int node, enum berth_memory memory,
				    size_t *limit);

/* Calls @visit with the name of each of this user's groups, in order, until it returns nonzero. */
BERTH_API int berth_group_list(int (*visit)(const char *group, void *data), void *data);

/*
 * Joins the group, and opens or creates a private file that its members share, until the last of
 * them leaves. @name is formed as a group's is. The caller closes *@fd.
 */
BERTH_API int berth_group_open_file(const char *group, const char *name, int *fd);

#define BERTH_ALL_MEMBERS (-1) /* in place of a @pid */

/* Both work on the BERTH_EVICT_AUTO pools of member @pid that are named @pool; NULL: on all. */
BERTH_API int berth_group_evict(const char *group, int pid, const char *pool, enum berth_tier tier);
BERTH_API int berth_group_restore(const char *group, int pid, const char *pool);

enum berth_activity {
	BERTH_ACTIVITY_NONE, /* the program does not say */
	BERTH_ACTIVITY_BUSY,
	BERTH_ACTIVITY_IDLE,
	BERTH_ACTIVITY_ASLEEP,
	BERTH_ACTIVITY_WAITING,
};

/* What a program tells its group about its use of a pool. It changes nothing but snapshots. */
struct berth_pool_status {
	size_t sz;
	enum berth_activity activity;
	uint32_t reserved;
	uint64_t waited_ns;   /* for room, in all */
	uint64_t fixed_bytes; /* that it holds on the pool's device and that cannot sleep */
	const char *note;     /* for people; copied, and cut to 127 bytes; may be NULL */
};

BERTH_API int berth_pool_set_status(struct berth_pool *pool,
				    const struct berth_pool_status *status);

/* What a group held at one time. Strings in its answers live until it is closed. */
struct berth_group_snapshot;

#define BERTH_MEMBER_SILENT (1ULL << 0) /* it is stopped or hung, so its pools are missing */

struct berth_group_member_info {
	size_t sz;
	const char *command;
	uint64_t flags; /* BERTH_MEMBER_* */
	int pid; /* as the caller sees it; if it cannot, as the member does, and then it may repeat */
	uint32_t reserved;
};

struct berth_group_pool_info {
	size_t sz;
	const char *name;
	const char *device; /* as in struct berth_group_device_info */
	int pid;
	int node; /* as that process numbers it */
	enum berth_memory memory;
	enum berth_evict_state state;
	uint64_t evict_flags; /* BERTH_EVICT_* */
	int priority;
	uint32_t number; /* its place among that process's pools, whose names may repeat */
	uint64_t held_bytes;
	/* As in struct berth_evict_info. */
	uint64_t ram_bytes;
	uint64_t disk_bytes;
	uint64_t pins;
	uint64_t evictions;
	uint64_t restores;
	uint64_t evict_ns;
	uint64_t restore_ns;
	uint64_t absent_bytes;
	uint32_t member; /* its index in the snapshot */
	/* As in struct berth_pool_status. */
	enum berth_activity activity;
	uint64_t waited_ns;
	uint64_t fixed_bytes;
	const char *note;
};

enum berth_wait_cause {
	BERTH_WAIT_QUEUE, /* earlier waiters */
	BERTH_WAIT_PINS,  /* the pools with BERTH_EVICT_AUTO that hold @wanted_from or more */
	BERTH_WAIT_FIXED, /* memory that does not give way, so later waiters pass it */
};

/* A call that waits for room. They come in the order of their queues. */
struct berth_group_waiter_info {
	size_t sz;
	const char *pool; /* NULL: berth_node_make_room() */
	const char *device;
	int pid;
	uint32_t member;
	int node;
	enum berth_memory memory; /* BERTH_MEMORY_DEVICE or BERTH_MEMORY_HOST */
	enum berth_wait_cause cause;
	uint32_t reserved;
	uint64_t bytes; /* that it lacks; 0 for the pin of a resident pool */
	uint64_t wanted_from;
	uint64_t waited_ns;
};

struct berth_group_device_info {
	size_t sz;
	const char *device;	  /* the same in every process: "cpu0", "0000:c1:00.0" */
	int node;		  /* as the process that first used it numbers it */
	enum berth_memory memory; /* BERTH_MEMORY_DEVICE or BERTH_MEMORY_HOST */
	uint64_t limit;		  /* 0: none */
	uint64_t held_bytes;
};

/* A group that does not exist is empty. */
BERTH_API int berth_group_snapshot_open(const char *group, struct berth_group_snapshot **snapshot);
BERTH_API void berth_group_snapshot_close(struct berth_group_snapshot *snapshot); /* NULL is fine */

/* Each gives -ENOENT past the last. */
BERTH_API int berth_group_snapshot_member(const struct berth_group_snapshot *snapshot, size_t index,
					  struct berth_group_member_info *info);
BERTH_API int berth_group_snapshot_pool(const struct berth_group_snapshot *snapshot, size_t index,
					struct berth_group_pool_info *info);
BERTH_API int berth_group_snapshot_device(const struct berth_group_snapshot *snapshot, size_t index,
					  struct berth_group_device_info *info);
BERTH_API int berth_group_snapshot_waiter(const struct berth_group_snapshot *snapshot, size_t index,
					  struct berth_group_waiter_info *info);

#ifdef __cplusplus
}
#endif

#endif
