// SPDX-License-Identifier: MIT
/* Giving back the chunks and ranges that a pool does not use. */
#include "lib/pool/change.h"

/* How many free extents pool_release_handy() looks at in vain before it gives up. */
#define HANDY_MISSES 256

/* A sweep goes on past a refusal, and reports the first. */
struct sweep {
	struct pool *pool;
	size_t held_goal; /* It goes on while at least this is held, so 0 takes absent chunks too. */
	int error;
	struct saved_error cause;
};

/* The saved error is large and is read only after a refusal, so it is not zeroed. */
static void sweep_init(struct sweep *sweep, struct pool *pool, size_t wanted)
{
	sweep->pool = pool;
	sweep->held_goal = wanted <= pool->held ? pool->held - wanted + 1 : 0;
	sweep->error = 0;
}

static void note_result(struct sweep *sweep, int ret)
{
	if (ret && !sweep->error) {
		sweep->error = ret;
		error_save(&sweep->cause);
	}
}

static int sweep_result(const struct sweep *sweep)
{
	if (sweep->error)
		error_restore(&sweep->cause);
	return sweep->error;
}

static bool wants_more(const struct sweep *sweep)
{
	return sweep->pool->held >= sweep->held_goal;
}

/* A chunk with no block has a user only if the program freed a block during a copy of it. */
static bool may_go(const struct chunk *chunk)
{
	return !chunk ||
	       (!chunk->users && (!chunk->change || chunk->change->kind == CHANGE_DESTROY));
}

static int remove_island(struct pool *pool, struct range *range)
{
	struct chunk *chunk = index_chunk(range->addr);
	int ret;

	if (!may_go(chunk))
		return 0;
	ret = chunk ? chunk_destroy(chunk) : 0;
	if (!ret)
		return growth_unreserve(pool, range);
	if (range->first)
		range->first->holes = true;
	return ret;
}

void pool_release_island(struct pool *pool, uintptr_t addr)
{
	bool absent = pool->nr_absent;

	remove_island(pool, index_chunk(addr)->range);
	if (absent)
		pool_refresh(pool);
}

/* It starts from the top, since blocks are cut from the bottom. */
static void sweep_extent(struct sweep *sweep, struct extent *extent)
{
	uintptr_t end = extent_end(extent);
	struct chunk *chunk;

	while (wants_more(sweep) && (chunk = index_last_chunk(extent->addr, end))) {
		end = chunk_start(chunk);
		if (chunk->range || end < extent->addr || chunk_end(chunk) > extent_end(extent) ||
		    !may_go(chunk))
			continue;
		extent->holes = true;
		note_result(sweep, chunk_destroy(chunk));
	}
}

/* The unused island of which the free @extent is the whole, or NULL. */
static struct range *island_of(const struct extent *extent)
{
	const struct chunk *chunk = extent->prev || extent->next ? NULL : index_chunk(extent->addr);

	return chunk ? chunk->range : NULL;
}

/* The largest holes go first, because a best fit reaches them last. */
static void sweep_holes(struct sweep *sweep, size_t misses)
{
	struct pool *pool = sweep->pool;
	struct fit *fit = &pool->heap.fit;

	for (struct extent *extent = fit_last(fit), *next;
	     extent && extent->size >= CHUNK_STEP && misses && wants_more(sweep); extent = next) {
		struct range *island = island_of(extent);
		size_t chunks = pool->nr_chunks;

		next = fit_smaller(fit, extent);
		if (island)
			note_result(sweep, remove_island(pool, island));
		else if (!pool->islands)
			sweep_extent(sweep, extent);
		misses -= chunks == pool->nr_chunks;
	}
}

void pool_release_handy(struct pool *pool, size_t wanted)
{
	struct sweep sweep;
	bool absent = pool->nr_absent;

	sweep_init(&sweep, pool, wanted);
	sweep_holes(&sweep, HANDY_MISSES);
	if (absent)
		pool_refresh(pool);
}

static void sweep_idle(struct sweep *sweep)
{
	struct pool *pool = sweep->pool;
	struct heap *heap = &pool->heap;
	bool absent = pool->nr_absent;
	struct range *range, *next;

	pool_assert_locked(pool);
	heap_unpark(heap);
	list_for_each_entry_safe(range, next, &heap->ranges, link)
		if (wants_more(sweep) && range->island && range_is_unused(range))
			note_result(sweep, remove_island(pool, range));
	if (!pool->islands)
		sweep_holes(sweep, SIZE_MAX);
	/* The last absent chunk may have gone. */
	if (absent)
		pool_refresh(pool);
}

int pool_release_idle(struct pool *pool, size_t wanted)
{
	struct sweep sweep;

	sweep_init(&sweep, pool, wanted);
	sweep_idle(&sweep);
	return sweep_result(&sweep);
}

void pool_release_emptied(struct pool *pool)
{
	if (pool->unswept)
		pool->unswept = pool_release_idle(pool, SIZE_MAX);
}

int pool_release_all(struct pool *pool)
{
	struct sweep sweep = { pool };
	struct range *range, *next;
	struct chunk *chunk;

	sweep_idle(&sweep);
	/* The driver may have refused to unmap these when they were evicted. */
	list_for_each_entry(chunk, &pool->chunks, link)
		if (chunk->state != CHUNK_PRESENT)
			note_result(&sweep, chunk_unback(chunk));
	note_result(&sweep, backing_retry(pool));
	/* A driver may tie a buffer that it kept to its address, so that must not be reused. */
	list_for_each_entry_safe(range, next, &pool->heap.ranges, link)
		if (!sweep.error && !range->island && range_is_unused(range) &&
		    !chunk_first(range->addr, range->addr + range->size))
			note_result(&sweep, growth_unreserve(pool, range));
	extent_drop_stock(&pool->heap);
	return sweep_result(&sweep);
}
