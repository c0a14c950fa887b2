/* SPDX-License-Identifier: MIT */
/*
 * Each thread's cache of a pool's free blocks.
 *
 * The owner uses it between cache_enter() and cache_leave() with no atomic
 * instruction, or else under the pool's lock. Another thread takes the lock
 * and stops it: it sets @stop, makes every thread pass a memory barrier with
 * membarrier(2), and waits for @busy to clear. So the rare side pays for both.
 */
#ifndef LIB_POOL_CACHE_H
#define LIB_POOL_CACHE_H

#include "lib/pool/pool.h"

/* Extents are cached too: a shelf for each medium class, and a few that hold one larger extent. */
#define CACHED_MAX (2 * MiB)
#define NR_MEDIUM (MEDIUM_DOUBLINGS << CLASS_SHIFT)
#define LARGE_SHIFT 3
#define NR_SHELVES (NR_MEDIUM + (1 << LARGE_SHIFT))
#define SHELF_MAX 7

enum cache_stop {
	CACHE_RUNS,
	CACHE_FENCED, /* it runs, but without membarrier(2) the owner needs a barrier */
	CACHE_STOPPED,
};

struct bin {
	struct slot *top, *bottom, *end;
	struct slab *owned;
};

struct shelf {
	uint32_t count, capacity;
	struct extent *extents[SHELF_MAX];
};

/* The bulk of a cache. Its owner looks here only once cache_enter() has let it. */
struct cache_store {
	struct bin bins[NR_CLASSES] __cacheline_aligned;
	struct shelf shelves[NR_SHELVES];
	struct slot slots[];
};

/* Only the owner frees this part, since it may be about to enter with a stale handle. */
struct cache {
	uint8_t busy;
	uint8_t stop;
	int64_t live, peak; /* bytes since it was last folded into the pool */
	/* Copies of the pool's, for the fast path. They change only while the cache is stopped. */
	const struct berth_pool *handle;
	size_t align_mask;
	struct cache_store *store; /* NULL, and the cache stopped, once its pool is destroyed. */
	struct pool *pool;
	struct list link; /* in pool->caches */
} __cacheline_aligned;

/* A thread's caches, by pool->heap.slot. Only that thread touches the table. */
struct cache_table {
	struct cache **caches;
	unsigned int size;
	bool exited;
};

extern __thread struct cache_table cache_table
	__attribute__((tls_model("initial-exec"), visibility("hidden")));

static inline struct cache *cache_at(unsigned int slot)
{
	return likely(slot < cache_table.size) ? cache_table.caches[slot] : NULL;
}

static inline void cache_leave(struct cache *cache)
{
	store_release(&cache->busy, 0);
}

static inline bool cache_enter(struct cache *cache)
{
	store_relaxed(&cache->busy, 1);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (likely(load_acquire(&cache->stop) == CACHE_RUNS))
		return true;
	__atomic_exchange_n(&cache->busy, 1, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&cache->stop, __ATOMIC_SEQ_CST) != CACHE_STOPPED)
		return true;
	cache_leave(cache);
	return false;
}

/* @size is an extent's. */
static inline struct shelf *cache_shelf(struct cache *cache, size_t size)
{
	unsigned int order = ilog2(size - 1);
	size_t medium = ((order - INDEX_PAGE_SHIFT - 1) << CLASS_SHIFT) +
			((size - 1) >> (order - CLASS_SHIFT));
	size_t large = NR_MEDIUM + (size * 0x9e3779b97f4a7c15ULL >> (64 - LARGE_SHIFT));

	return &cache->store->shelves[size > SMALL_MAX && size <= MEDIUM_MAX ? (uint32_t)medium :
									       large];
}

/* The calls below need the pool's lock. */

/* The calling thread's cache, made if need be. NULL if the pool cannot use one now. */
struct cache *cache_get(struct pool *pool);

/* Moves what the cache has counted into its pool's figures. */
static inline void cache_fold(struct cache *cache)
{
	struct pool *pool = cache->pool;

	if (pool->live + cache->peak > pool->peak_live)
		pool->peak_live = pool->live + cache->peak;
	pool->live += cache->live;
	cache->live = 0;
	cache->peak = 0;
}

/* Adds to the pool's live bytes, after what the calling thread's cache has counted. */
static inline void cache_count_live(struct pool *pool, int64_t bytes)
{
	struct cache *cache = cache_at(pool->heap.slot);

	if (cache)
		cache_fold(cache);
	pool->live += bytes;
	if (pool->live > pool->peak_live)
		pool->peak_live = pool->live;
}

int cache_refill(struct cache *cache, unsigned int size_class);
/* Makes room in a full bin. */
void cache_halve(struct cache *cache, unsigned int size_class);
/* Gives back the calling thread's cached extents. True if it had any. */
bool cache_flush_extents(struct pool *pool);
/* Keeps a freed extent. If its shelf is full, the oldest there goes back to the heap. */
void cache_shelve(struct cache *cache, struct extent *extent);

/* Between these the caller may use every cache, and the pool's counts are exact. */
void caches_stop(struct pool *pool);
/* They stay stopped unless the pool is open. */
void caches_resume(struct pool *pool);
/* Of stopped caches. */
void caches_drain(struct pool *pool);
size_t caches_count_blocks(const struct pool *pool);
/* Stops, drains and resumes them. */
void caches_empty(struct pool *pool);
/* Frees the stopped and drained caches of a pool that is being destroyed. */
void caches_free(struct pool *pool);
/* In the child of a fork(): frees the stopped caches of threads that it does not have. */
void caches_drop_others(struct pool *pool);

#endif
