// SPDX-License-Identifier: MIT
/* Giving back the chunks and ranges that a pool does not use. */
#include "lib/base/error.h"
#include "lib/pool/pool.h"

/* Work goes on past a refusal, and the first is reported. */
struct sweep {
	size_t held_goal;
	int error;
	struct saved_error cause;
};

static bool note_result(struct sweep *sweep, int ret)
{
	if (ret && !sweep->error) {
		sweep->error = ret;
		error_save(&sweep->cause);
	}
	return !ret;
}

static int sweep_result(const struct sweep *sweep)
{
	if (sweep->error)
		error_restore(&sweep->cause);
	return sweep->error;
}

static bool range_unused(const struct range *range)
{
	return !range->first || (range->first->kind == EXTENT_FREE && !range->first->next);
}

static int island_remove(struct berth_pool *pool, struct range *range)
{
	struct chunk *chunk = index_chunk(range->addr);
	int ret = chunk ? chunk_destroy(chunk) : 0;

	if (!ret)
		return range_remove(pool, range);
	if (range->first)
		range->first->holes = true;
	return ret;
}

void heap_release_island(struct berth_pool *pool, uintptr_t addr)
{
	island_remove(pool, index_chunk(addr)->range);
}

/* From the top, since extents are cut from the bottom. */
static void sweep_extent(struct berth_pool *pool, struct extent *extent, struct sweep *sweep)
{
	uintptr_t end = extent_end(extent);
	struct chunk *chunk;

	while (pool->held >= sweep->held_goal && (chunk = index_last_chunk(extent->addr, end))) {
		end = chunk_start(chunk);
		if (chunk->range || end < extent->addr || chunk_end(chunk) > extent_end(extent))
			continue;
		extent->holes = true;
		note_result(sweep, chunk_destroy(chunk));
	}
}

static void sweep_idle(struct berth_pool *pool, struct sweep *sweep)
{
	struct range *range, *next;

	list_for_each_entry_safe(range, next, &pool->ranges, link)
		if (pool->held >= sweep->held_goal && range->island && range_unused(range))
			note_result(sweep, island_remove(pool, range));
	/* The largest holes first: a best fit reaches them last. */
	for (struct extent *extent = fit_last(&pool->fit);
	     extent && extent->size >= CHUNK_STEP && pool->held >= sweep->held_goal;
	     extent = fit_smaller(&pool->fit, extent))
		sweep_extent(pool, extent, sweep);
}

int heap_release_idle(struct berth_pool *pool, size_t wanted)
{
	/* It goes on while at least the goal is held: 0 also takes chunks that are evicted. */
	struct sweep sweep = { .held_goal = wanted <= pool->held ? pool->held - wanted + 1 : 0 };

	sweep_idle(pool, &sweep);
	return sweep_result(&sweep);
}

int heap_trim(struct berth_pool *pool)
{
	struct sweep sweep = { .held_goal = 0 };
	struct range *range, *next;
	struct chunk *chunk;

	sweep_idle(pool, &sweep);
	/* What the driver would not unmap when the pool was evicted. */
	list_for_each_entry(chunk, &pool->chunks, link)
		if (pool->state == POOL_EVICTED)
			note_result(&sweep, chunk_unback(chunk));
	note_result(&sweep, backing_retry(pool));
	/* A driver may tie a buffer that it kept to its address, so that must not be reused. */
	list_for_each_entry_safe(range, next, &pool->ranges, link)
		if (!sweep.error && !range->island && range_unused(range))
			note_result(&sweep, range_remove(pool, range));
	extent_drop_stock(pool);
	return sweep_result(&sweep);
}
