// SPDX-License-Identifier: MIT
#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/pool/cache.h"

/* A bin holds about this many bytes of blocks, within the two counts below. */
#define BIN_BYTES (128 * KiB)
#define BIN_MIN 8
#define BIN_MAX 64

__thread struct cache_table cache_table __attribute__((tls_model("initial-exec")));

static pthread_key_t exit_key;
static bool have_exit_key;
static pthread_once_t setup_once = PTHREAD_ONCE_INIT;
static uint8_t running = CACHE_RUNS;

static long membarrier(int command)
{
	return syscall(__NR_membarrier, command, 0, 0);
}

/* The oldest go, as the newest are the likeliest to be in a processor's cache. */
static void flush_bin(struct pool *pool, struct bin *bin, size_t count)
{
	for (size_t i = 0; i < count; i++)
		slab_give(&pool->heap, bin->bottom[i].ptr);
	pool->blocks_out -= count;
	bin->top -= count;
	memmove(bin->bottom, bin->bottom + count, (bin->top - bin->bottom) * sizeof(struct slot));
}

void cache_halve(struct cache *cache, unsigned int size_class)
{
	struct bin *bin = &cache->store->bins[size_class];

	flush_bin(cache->pool, bin, (bin->top - bin->bottom) / 2);
}

int cache_refill(struct cache *cache, unsigned int size_class)
{
	struct bin *bin = &cache->store->bins[size_class];
	int count = slab_take(&cache->pool->heap, &cache->pool->growth.source, size_class,
			      &bin->owned, bin->bottom, (bin->end - bin->bottom) / 2);

	if (count < 0)
		return count;
	bin->top += count;
	cache->pool->blocks_out += count;
	return 0;
}

/* Gives the oldest @count extents of a shelf back to the heap. */
static inline void clear_shelf(struct pool *pool, struct shelf *shelf, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		index_remove_block(shelf->extents[i]);
		heap_free(&pool->heap, shelf->extents[i], false);
	}
	pool->blocks_out -= count;
	shelf->count -= count;
	for (unsigned int i = 0; i < shelf->count; i++)
		shelf->extents[i] = shelf->extents[i + count];
}

void cache_shelve(struct cache *cache, struct extent *extent)
{
	struct shelf *shelf = cache_shelf(cache, extent->size);

	if (shelf->count == shelf->capacity)
		clear_shelf(cache->pool, shelf, 1);
	shelf->extents[shelf->count++] = extent;
}

static void flush_extents(struct cache *cache)
{
	struct shelf *shelves = cache->store->shelves;

	for (struct shelf *shelf = shelves; shelf < shelves + NR_SHELVES; shelf++)
		if (shelf->count)
			clear_shelf(cache->pool, shelf, shelf->count);
}

bool cache_flush_extents(struct pool *pool)
{
	struct cache *cache = cache_at(pool->heap.slot);
	size_t blocks_out = pool->blocks_out;

	if (cache && cache->store)
		flush_extents(cache);
	return pool->blocks_out != blocks_out;
}

static void drain(struct cache *cache)
{
	cache_fold(cache);
	if (!cache->store)
		return;
	flush_extents(cache);
	for (unsigned int size_class = 0; size_class < NR_CLASSES; size_class++) {
		struct bin *bin = &cache->store->bins[size_class];

		flush_bin(cache->pool, bin, bin->top - bin->bottom);
		slab_disown(&cache->pool->heap, &bin->owned);
	}
}

static void cache_destroy(struct cache *cache)
{
	drain(cache);
	list_del(&cache->link);
	free(cache->store);
	free(cache);
}

static void thread_exit(void *unused __maybe_unused)
{
	for (unsigned int slot = 0; slot < cache_table.size; slot++) {
		struct cache *cache = cache_table.caches[slot];
		struct pool *pool;

		if (!cache)
			continue;
		pool = cache->pool;
		pool_lock(pool);
		cache_destroy(cache);
		cache_table.caches[slot] = NULL;
		pool_unlock(pool);
	}
	free(cache_table.caches);
	/* Later destructors may still allocate, and do so without a cache. */
	cache_table = (struct cache_table){ .exited = true };
}

static void setup(void)
{
	long commands = membarrier(MEMBARRIER_CMD_QUERY);

	if (commands < 0 || !(commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		store_relaxed(&running, CACHE_FENCED);
	have_exit_key = !pthread_key_create(&exit_key, thread_exit);
}

static bool grow_table(unsigned int slot)
{
	unsigned int size = 2 * slot + 8;
	struct cache **caches;

	if (slot < cache_table.size)
		return true;
	pthread_once(&setup_once, setup);
	if (!have_exit_key || pthread_setspecific(exit_key, &cache_table))
		return false;
	caches = reallocarray(cache_table.caches, size, sizeof(*caches));
	if (!caches)
		return false;
	memset(caches + cache_table.size, 0, (size - cache_table.size) * sizeof(*caches));
	cache_table.caches = caches;
	cache_table.size = size;
	return true;
}

static size_t bin_capacity(unsigned int size_class)
{
	return min_size(max_size(BIN_BYTES / class_size(size_class), BIN_MIN), BIN_MAX);
}

static struct cache_store *store_create(void)
{
	struct cache_store *store;
	size_t nr_slots = 0;
	struct slot *slot;

	for (unsigned int size_class = 0; size_class < NR_CLASSES; size_class++)
		nr_slots += bin_capacity(size_class);
	store = aligned_alloc(
		__alignof__(*store),
		align_up(sizeof(*store) + nr_slots * sizeof(*slot), __alignof__(*store)));
	if (!store)
		return NULL;
	slot = store->slots;
	for (unsigned int size_class = 0; size_class < NR_CLASSES; size_class++) {
		store->bins[size_class] =
			(struct bin){ slot, slot, slot + bin_capacity(size_class), NULL };
		slot = store->bins[size_class].end;
	}
	for (size_t i = 0; i < NR_SHELVES; i++)
		store->shelves[i] = (struct shelf){ .capacity = i < NR_MEDIUM ? SHELF_MAX : 1 };
	return store;
}

static void cache_start(struct cache *cache)
{
	cache->handle = cache->pool->handle;
	cache->align_mask = cache->pool->align_mask;
	store_release(&cache->stop, load_relaxed(&running));
}

/* @cache is NULL, or what is left from an earlier pool with the same record. */
static __noinline struct cache *cache_create(struct pool *pool, struct cache *cache)
{
	if (cache_table.exited || !grow_table(pool->heap.slot))
		return NULL;
	if (!cache) {
		cache = aligned_alloc(__alignof__(*cache), sizeof(*cache));
		if (!cache)
			return NULL;
		*cache = (struct cache){ .stop = CACHE_STOPPED, .pool = pool };
		list_add(&cache->link, &pool->caches);
		cache_table.caches[pool->heap.slot] = cache;
	}
	cache->store = store_create();
	if (!cache->store)
		return NULL;
	cache_start(cache);
	return cache;
}

static bool caches_may_run(const struct pool *pool)
{
	return pool->cached && pool->open;
}

struct cache *cache_get(struct pool *pool)
{
	struct cache *cache = cache_at(pool->heap.slot);

	if (unlikely(!caches_may_run(pool)))
		return NULL;
	return likely(cache && cache->store) ? cache : cache_create(pool, cache);
}

static void barrier_on_all_threads(void)
{
	int saved_errno = errno;

	/* Registering is slow, so it waits until a second thread makes it necessary. */
	if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) &&
	    (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) ||
	     membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))) {
		/* Refused after all. Fence from now on, and outwait the store buffers once. */
		store_relaxed(&running, CACHE_FENCED);
		for (int i = 0; i < 10; i++)
			usleep(1000);
	}
	errno = saved_errno;
}

void caches_stop(struct pool *pool)
{
	struct cache *cache, *own = cache_at(pool->heap.slot);
	bool unfenced = false;

	pool_assert_locked(pool);
	call_hold_cancel();
	list_for_each_entry(cache, &pool->caches, link) {
		uint8_t was = __atomic_exchange_n(&cache->stop, CACHE_STOPPED, __ATOMIC_SEQ_CST);

		unfenced |= was == CACHE_RUNS && cache != own;
	}
	if (unfenced)
		barrier_on_all_threads();
	list_for_each_entry(cache, &pool->caches, link) {
		/* Sleeping lets a preempted owner run even if its priority is lower. */
		for (int tries = 0; __atomic_load_n(&cache->busy, __ATOMIC_SEQ_CST); tries++)
			tries < 100 ? sched_yield() : usleep(50);
		cache_fold(cache);
	}
}

void caches_resume(struct pool *pool)
{
	struct cache *cache;

	if (!caches_may_run(pool))
		return;
	list_for_each_entry(cache, &pool->caches, link)
		if (cache->store && load_relaxed(&cache->stop) == CACHE_STOPPED)
			cache_start(cache);
}

void caches_drain(struct pool *pool)
{
	struct cache *cache;

	list_for_each_entry(cache, &pool->caches, link)
		drain(cache);
}

void caches_empty(struct pool *pool)
{
	caches_stop(pool);
	caches_drain(pool);
	caches_resume(pool);
}

size_t caches_count_blocks(const struct pool *pool)
{
	const struct cache *cache;
	size_t count = 0;

	list_for_each_entry(cache, &pool->caches, link) {
		if (!cache->store)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(cache->store->shelves); i++)
			count += cache->store->shelves[i].count;
		for (size_t i = 0; i < ARRAY_SIZE(cache->store->bins); i++)
			count += cache->store->bins[i].top - cache->store->bins[i].bottom;
	}
	return count;
}

void caches_free(struct pool *pool)
{
	struct cache *cache, *own = cache_at(pool->heap.slot);

	list_for_each_entry(cache, &pool->caches, link) {
		debug_assert(load_relaxed(&cache->stop) == CACHE_STOPPED);
		free(cache->store);
		cache->store = NULL;
	}
	if (own) {
		cache_table.caches[pool->heap.slot] = NULL;
		cache_destroy(own);
	}
}

void caches_drop_others(struct pool *pool)
{
	struct cache *cache, *next;

	list_for_each_entry_safe(cache, next, &pool->caches, link)
		if (cache != cache_at(pool->heap.slot))
			cache_destroy(cache);
}
