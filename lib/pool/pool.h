/* SPDX-License-Identifier: MIT */
/* Pools, their states, and the list of them. */
#ifndef LIB_POOL_POOL_H
#define LIB_POOL_POOL_H

#include <pthread.h>

#include "lib/pool/chunk.h"
#include "lib/heap/heap.h"
#include "lib/heap/slab.h"

#define POOL_NAME_MAX 256

enum pool_state {
	POOL_DEAD,
	POOL_RESIDENT,
	POOL_EVICTED,
	POOL_FORKED,   /* its memory is the parent's: -ENODEV */
	POOL_BROKEN,   /* a device timed out and may still write to it: -EIO */
	POOL_STRANDED, /* a migration could go neither on nor back; chunks stay: -EIO */
	/*
	 * One thread is changing the pool, mostly without the lock. Until it is
	 * done only that thread adds, removes, maps or unmaps a chunk, and no
	 * block is allocated. Blocks may still be freed.
	 */
	POOL_EVICTING,	/* others get -EBUSY */
	POOL_RESTORING, /* others get -EBUSY */
	POOL_MOVING,	/* others wait */
};

struct note_table {
	struct note **buckets;
	size_t nr_buckets, count;
};

/*
 * Reused but never freed, so that a stale handle finds POOL_DEAD and threads'
 * caches can stay attached. The lock covers all that can change. It is held
 * across driver calls, but never across a copy, disk I/O or a callback.
 */
struct berth_pool {
	/* Read by the fast paths. */
	unsigned int slot; /* in each thread's table of caches */
	bool dedicated;
	size_t align_mask; /* the default alignment, less one */
	uint64_t where;	   /* home_where() */

	pthread_mutex_t lock __cacheline_aligned;
	pthread_cond_t changed; /* @state or @users */
	struct list caches;
	enum pool_state state;
	unsigned int refs; /* under the lock of the list of pools, as is @id */
	uint64_t id;	   /* from 1, never reused */

	/* All from here on is zeroed for a new pool. */
	char name[POOL_NAME_MAX];
	char *spill_dir; /* NULL: the default */
	struct home home;
	struct home space; /* the home at creation, whose back end reserves the ranges */
	int *peers;
	size_t peer_count;
	size_t limit;
	size_t step;	   /* of chunks: 2 MiB, or the granule if that is larger */
	size_t chunk_size; /* the caller's; 0: by the pool's size */
	bool islands;	   /* no block may cross a chunk's border */
	bool cached;	   /* threads may keep blocks */

	pthread_t changer;
	unsigned int users; /* pool_hold() */
	bool limit_hit;	    /* the last -ENOMEM came from @limit */
	bool broken;	    /* POOL_BROKEN once the change is over */
	size_t exports;	    /* the sum over its notes */

	int64_t live, peak_live; /* less what threads' caches have not yet added */
	size_t blocks_out;	 /* live, or in a thread's cache */
	size_t held, peak_held;
	size_t recycled; /* given back only to keep the peak down */
	size_t nr_chunks;
	uint64_t chunks_created, driver_calls;

	struct evict_state *evict;   /* lib/evict's */
	struct stream_state *stream; /* lib/stream's */
	struct migration *stranded;  /* lib/migrate's */

	struct list ranges, chunks, refused;
	size_t reserved;
	struct extent *spare_extents;
	unsigned int nr_spare_extents;
	struct note_table notes;
	struct list partial[NR_CLASSES];
	struct fit fit;
};

static inline void pool_lock(struct berth_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
}

static inline void pool_unlock(struct berth_pool *pool)
{
	pthread_mutex_unlock(&pool->lock);
}

static inline bool pool_changing(const struct berth_pool *pool)
{
	return pool->state >= POOL_EVICTING;
}

/* Locks a caller's pool. Fails, unlocked, if it is NULL, destroyed or the parent process's. */
int pool_enter(struct berth_pool *pool);
/* Locked: waits out a migration, and then 0 only if the pool is resident. */
int pool_check_resident(struct berth_pool *pool);

/* Keeps a resident pool so, and its live blocks' chunks as they are, without the lock. */
int pool_hold(struct berth_pool *pool);
/* Of two pools, either of which may be NULL or the same as the other. */
int pool_hold_two(struct berth_pool *a, struct berth_pool *b);
void pool_unhold(struct berth_pool *pool);

/*
 * Locked: waits for any other change to end and for holders to leave, enters
 * @change and empties the caches. Returns the state before, POOL_RESIDENT or
 * POOL_EVICTED, or an errno. It drops the lock while it waits.
 */
int pool_begin_change(struct berth_pool *pool, enum pool_state change);
/* Likewise, but from any state and to the pool's end. */
int pool_begin_destroy(struct berth_pool *pool);
/* Locked. @state is one that is no change. */
void pool_end_change(struct berth_pool *pool, enum pool_state state);
/* Locked, while changing: new chunks come from @home. */
void pool_set_home(struct berth_pool *pool, const struct home *home);
/* Locked: after a device's timeout. Nothing in it is handed out again. */
void pool_break(struct berth_pool *pool);

/* The pool with @id, or NULL if it was destroyed. */
struct berth_pool *pool_find(uint64_t id);
/*
 * The pool with the lowest id above @id, or NULL. Until pool_put() its handle
 * will not be reused, though it may be destroyed. No pool's lock may be held.
 */
struct berth_pool *pool_get_after(uint64_t id);
void pool_put(struct berth_pool *pool);

/* From lib/pool/handles.c, for lib/pool/pool.c: a dead pool with one reference; listing it; and unlisting. */
struct berth_pool *pool_take(void);
void pool_publish(struct berth_pool *pool);
void pool_withdraw(struct berth_pool *pool);
/* From lib/pool/pool.c, for the last pool_put(): frees what its settings hold. */
void pool_clear(struct berth_pool *pool);

#endif
