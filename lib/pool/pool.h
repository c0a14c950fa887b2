/* SPDX-License-Identifier: MIT */
/* Pools: what one holds, who may use it when, and the list of them. */
#ifndef LIB_POOL_POOL_H
#define LIB_POOL_POOL_H

#include <pthread.h>

#include "lib/base/assert.h"
#include "lib/base/call.h"
#include "lib/base/deadlock.h"
#include "lib/base/fork.h"
#include "lib/base/handle.h"
#include "lib/heap/slab.h"
#include "lib/pool/chunk.h"
#include "lib/pool/growth.h"
#include "lib/pool/recycle.h"

#define POOL_NAME_MAX 256
#define POOL_NOTE_MAX 128

/* Whether the pool can be used at all. Whether its bytes are present is each chunk's matter. */
enum pool_health {
	POOL_DEAD, /* The record is unused. */
	POOL_SOUND,
	POOL_STRANDED, /* A migration could go neither on nor back. Repeating it mends that. */
	POOL_LOST,     /* A device failed during a copy, and may still write to the pool. */
	POOL_FORKED,   /* Its memory stayed with the parent process. */
};

struct note_table {
	struct note **buckets;
	size_t nr_buckets, count;
};

/*
 * The object behind a struct berth_pool. Records are reused but never freed, since lookups
 * take no lock and threads' caches stay attached.
 *
 * The lock covers all that can change. It is held across a driver's calls that obtain or map
 * memory, but never across a copy, disk I/O or a callback.
 */
struct pool {
	/* berth_query() and berth_await() read these without the lock. */
	struct berth_pool *handle; /* NULL once the pool is destroyed. */
	uint64_t where;		   /* home_where() of @home. */
	enum pool_health health;
	bool open;	/* It is sound, wholly present and not changing. See pool_refresh(). */
	bool migrating; /* Its change is a migration. */
	bool dedicated;
	bool has_sparse; /* It has had a sparse block. */

	pthread_mutex_t lock __cacheline_aligned;
	struct waiter *locker; /* Only debug builds keep this. */
	pthread_cond_t
		changed; /* Signals a turn's end, a chunk's state, or its last user leaving. */
	struct list caches;
	struct list
		turns; /* The first has the pool, and the rest wait in the order of their calls. */
	struct holding turn_holder;

	/* These are under the lock of the list of pools. */
	struct list link;
	unsigned int refs;
	struct berth_pool *listed_as; /* The handle that keeps the record's slot taken. */

	/* A new pool starts with all that lies between these two marks zeroed. */
	char life_begins[0];

	/* Settings. */
	char name[POOL_NAME_MAX];
	char *spill_dir;	/* NULL: the default. */
	struct home home;	/* Where new chunks come from. */
	struct home first_home; /* The home at creation, which reserves the ranges. */
	int *peers;
	size_t peer_count;
	size_t limit;
	int wait_ms;
	size_t chunk_size;		    /* The caller's; 0: by the pool's size. */
	size_t align_mask;		    /* The default alignment, less one. */
	bool islands;			    /* No block may cross a chunk's border. */
	bool cached;			    /* Threads may keep blocks. */
	struct berth_evict_opts evict_opts; /* Changed only in a turn. */

	/* State. */
	bool asleep;	    /* It was evicted as a whole, and takes no new block until a restore. */
	bool remap_owed;    /* before_remap has run, and after_remap has not. */
	bool unready;	    /* A chunk that holds blocks lacks some of its access. */
	bool limit_hit;	    /* The last -ENOMEM came from @limit. */
	bool starved;	    /* The last refusal was for addresses, mappings or descriptors. */
	bool unmap_refused; /* An absent chunk may still have its buffer. */
	bool unswept;	    /* A chunk may have become idle while the pool was not open. */
	size_t lacking;	    /* The backing that the last allocation had to add. */
	unsigned int sleeps_asked; /* By other processes, and not yet over. */
	bool has_large_chunks;
	uint64_t seal_serial;  /* Counts the seals that were ever made. */
	struct change *change; /* The one under way, or NULL. */
	uint64_t pins;	       /* berth_pool_pin() */
	uint64_t remaps;       /* Grows whenever blocks lose or change their pages. */

	/* From berth_pool_set_status(). */
	struct berth_pool_status status;
	char status_note[POOL_NOTE_MAX];

	/* Figures. */
	int64_t live, peak_live; /* Less what threads' caches have not yet added. */
	size_t blocks_out;	 /* Live, or in a thread's cache. */
	size_t held, peak_held;
	size_t refused; /* The part of @held that the driver would not take back. */
	size_t exports, sealed_bytes;
	size_t nr_chunks, nr_protected;
	size_t nr_absent; /* Chunks whose state is not CHUNK_PRESENT. */
	uint64_t chunks_created, driver_calls;

	/* Features keep their own state here, and attach by struct pool_events. */
	struct evict_state *evict;
	struct stream_state *stream;
	struct migration *stranded;

	struct payer payer;
	struct list chunks;
	struct note_table notes;
	struct growth growth;
	struct recycling recycling;
	struct heap heap;

	char life_ends[0];
};

static inline struct pool *heap_pool(struct heap *heap)
{
	return container_of(heap, struct pool, heap);
}

static inline uint64_t pool_caps(const struct pool *pool)
{
	return pool->home.traits.caps | (pool->islands ? 0 : BERTH_CAP_SPARSE);
}

/* Whether a block of @size may have had a large chunk, which the next allocation there must see. */
static inline bool pool_may_free_large_chunk(const struct pool *pool, size_t size)
{
	return pool->has_large_chunks && size > CHUNK_STEP;
}

static inline bool pool_is_automatic(const struct pool *pool)
{
	return pool->evict_opts.flags & BERTH_EVICT_AUTO;
}

/* Whether this thread's calls on the pool wait for room. */
static inline bool pool_waits(const struct pool *pool)
{
	return pool->wait_ms && !in_callback();
}

/* Whether its allocations and loads are to succeed even after another pool has evicted it. */
static inline bool pool_wakes_itself(const struct pool *pool)
{
	return pool_is_automatic(pool) && pool_waits(pool);
}

static inline void pool_assert_locked(const struct pool *pool)
{
	debug_assert(load_relaxed(&pool->locker) == waiter_self());
}

static inline void pool_assert_unlocked(const struct pool *pool)
{
	debug_assert(load_relaxed(&pool->locker) != waiter_self());
}

static inline void pool_note_locker(struct pool *pool, bool locked)
{
	if (DEBUG_BUILD)
		store_relaxed(&pool->locker, locked ? waiter_self() : NULL);
}

static inline void pool_lock(struct pool *pool)
{
	pool_assert_unlocked(pool);
	if (DEBUG_BUILD)
		lock_order_note(RANK_POOL, true);
	pthread_mutex_lock(&pool->lock);
	pool_note_locker(pool, true);
}

static inline void pool_unlock(struct pool *pool)
{
	pool_assert_locked(pool);
	pool_note_locker(pool, false);
	pthread_mutex_unlock(&pool->lock);
	if (DEBUG_BUILD)
		lock_order_note(RANK_POOL, false);
}

/* Comes before each call that obtains, maps or gives back the pool's memory. */
static inline void pool_count_driver_call(struct pool *pool)
{
	pool_assert_locked(pool);
	call_hold_cancel();
	pool->driver_calls++;
}

/* Handles and the list of pools, in handles.c. No pool's lock may be held, but for lookups. */

extern struct handle_table pool_handles __attribute__((visibility("hidden")));

/* A dead record with a new handle in @listed_as, and one reference. NULL without memory. */
struct pool *pool_take(void);
/*
 * The pool after @pool in the list, or the first for NULL, with a reference that keeps its
 * record from being reused. It drops the reference to @pool. The result may be dead.
 */
struct pool *pool_next(struct pool *pool);
void pool_get(struct pool *pool);
void pool_put(struct pool *pool);

/* Who may use a pool, in health.c and state.c. */

__cold int pool_refuse_handle(const struct berth_pool *handle);
/* Locked: the error for a pool that is not sound. */
__cold int pool_refuse_health(const struct pool *pool);

/* Finds and locks a caller's pool. It fails, unlocked, if that is destroyed or the parent's. */
static inline int pool_enter(const struct berth_pool *handle, struct pool **entered)
{
	struct pool *pool = handle_find(&pool_handles, handle);
	int ret;

	if (unlikely(!pool))
		return pool_refuse_handle(handle) ?: -EINVAL;
	*entered = pool;
	pool_lock(pool);
	if (likely(pool->handle == handle && pool->health != POOL_FORKED))
		return 0;
	ret = pool->handle == handle ? pool_refuse_health(pool) : pool_refuse_handle(handle);
	pool_unlock(pool);
	return ret ?: -EINVAL;
}

/* The calls below need the pool's lock. Those that wait drop it meanwhile. */

/* Waits until @changed is signalled. The caller has made sure that it will be. */
void pool_wait(struct pool *pool);
/* Waits for news from the thread that has the pool's turn. -EDEADLK: that waits for this one. */
int pool_wait_for_turn(struct pool *pool);
/* Whether that wait would be allowed now. It keeps the lock. */
bool pool_may_wait_for_turn(struct pool *pool);

/* Returns once no migration is under way. It fails if that would deadlock, or the pool goes. */
int pool_wait_for_migration(struct pool *pool);

/* Derives @open and the like from the rest of the state, and lets the caches run if they may. */
void pool_refresh(struct pool *pool);
/* -EBUSY if the pool was evicted as a whole. It does not wait. */
int pool_check_awake(const struct pool *pool);
/* Returns 0 once the pool can take a new block, waiting out a change that lets it. */
int pool_check_usable(struct pool *pool);
/* Likewise, but only for no change to be under way. An evicted pool passes. */
int pool_check_at_rest(struct pool *pool);
/* Likewise for all of the pool to be present. */
int pool_check_present(struct pool *pool);
/* Likewise for the chunks behind these bytes. One that is missing gives -EFAULT, unless @holes. */
int pool_check_bytes(struct pool *pool, uintptr_t addr, size_t size, bool holes);
/* Whether pool_check_bytes() would wait. */
bool pool_bytes_are_busy(struct pool *pool, uintptr_t addr, size_t size);

/* Keeps the chunks of bytes that passed pool_check_bytes() as they are, without the lock. */
void pool_hold(struct pool *pool, uintptr_t addr, size_t size);
void pool_unhold(struct pool *pool, uintptr_t addr, size_t size);

/* The node on or near which the pool's bytes are kept while they are away. */
static inline int pool_backup_node(const struct pool *pool)
{
	return pool->evict_opts.backup_node ?: pool->home.spec.node;
}

/* New chunks come from @home. */
void pool_set_home(struct pool *pool, const struct home *home);
/* A device failed during a copy. Nothing in the pool is handed out or given back again. */
void pool_lose(struct pool *pool);

/* Giving back what is unused, in trim.c. These need the lock, and no other thread's change. */

/* Destroys chunks that no block uses until @wanted bytes are back. Returns the first error. */
int pool_release_idle(struct pool *pool, size_t wanted);
/* Likewise, but it gives up after a short search, and a refusal is no error. */
void pool_release_handy(struct pool *pool, size_t wanted);
/* Likewise for all such chunks, if @unswept is set. It so costs nothing in the usual case. */
void pool_release_emptied(struct pool *pool);
/* Destroys the unused island at @addr. If the driver refuses, a trim tries again. */
void pool_release_island(struct pool *pool, uintptr_t addr);
/* Destroys all idle chunks, and gives back the ranges and records that are not in use. */
int pool_release_all(struct pool *pool);
/* Gives the system the free pages of chunks that stay, in purge.c. The caches are empty. */
void pool_purge(struct pool *pool);

#endif
