// SPDX-License-Identifier: MIT
/* A pool's reserved ranges, and its stock of extent records. */
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/pool/pool.h"
#include "lib/base/stable.h"

/* A pool's first range, unless its limit calls for less. Each later one doubles its total. */
#define FIRST_RANGE (32 * GiB)
/* One for a new range, and two for the ends of a cut. */
#define STOCK_MIN 3

static struct stable_list unused_extents;

struct extent *extent_get(struct berth_pool *pool)
{
	struct extent *extent = pool->spare_extents;

	pool->spare_extents = extent->next;
	pool->nr_spare_extents--;
	return extent;
}

void extent_put(struct berth_pool *pool, struct extent *extent)
{
	extent->next = pool->spare_extents;
	pool->spare_extents = extent;
	pool->nr_spare_extents++;
}

int extent_stock(struct berth_pool *pool)
{
	while (unlikely(pool->nr_spare_extents < STOCK_MIN)) {
		struct extent *extent = stable_get(&unused_extents, sizeof(*extent));

		if (!extent)
			return fail_no_metadata();
		extent_put(pool, extent);
	}
	return 0;
}

void extent_drop_stock(struct berth_pool *pool)
{
	while (pool->nr_spare_extents)
		stable_put(&unused_extents, extent_get(pool));
}

static int range_reserve(struct berth_pool *pool, size_t size, size_t align, struct range **added)
{
	struct range *range = calloc(1, sizeof(*range));
	void *addr;
	int ret;

	if (!range)
		return fail_no_metadata();
	pool->driver_calls++;
	ret = backend_reserve(pool->space.traits.backend, &pool->space.spec, size,
			      max_size(align, pool->step), NULL, &addr);
	if (ret) {
		free(range);
		return ret;
	}
	range->addr = (uintptr_t)addr;
	range->size = size;
	list_add_tail(&range->link, &pool->ranges);
	pool->reserved += size;
	*added = range;
	return 0;
}

static struct extent *range_open(struct berth_pool *pool, struct range *range, size_t size)
{
	struct extent *extent = extent_get(pool);

	extent->next = NULL;
	extent->prev = NULL;
	store_release(&extent->addr, range->addr);
	extent->size = size;
	extent->kind = EXTENT_FREE;
	extent->holes = !range->island;
	fit_insert(&pool->fit, extent);
	range->first = extent;
	return extent;
}

int range_add(struct berth_pool *pool, size_t size, size_t align, struct extent **extent)
{
	size_t least = align_up(size, pool->step), wanted = FIRST_RANGE;
	struct range *range;
	int ret;

	/* Addresses to spare let a pool at its limit go round what fragments it. */
	if (pool->limit && pool->limit < FIRST_RANGE / 8)
		wanted = 8 * pool->limit;
	wanted = max_size(align_up(max_size(wanted, pool->reserved), pool->step), least);
	for (;;) {
		ret = range_reserve(pool, wanted, align, &range);
		if (!ret)
			break;
		if (ret != -ENOMEM || wanted == least)
			return ret;
		wanted = max_size(align_down(wanted / 4, pool->step), least);
	}
	*extent = range_open(pool, range, wanted);
	return 0;
}

int range_add_island(struct berth_pool *pool, size_t size, size_t align, struct extent **extent)
{
	struct saved_error cause;
	struct range *range;
	struct chunk *chunk;
	int ret;

	ret = range_reserve(pool, align_up(size, pool->step), align, &range);
	if (ret)
		return ret;
	range->island = true;
	ret = chunk_add(pool, range, range->addr, size, &chunk);
	if (!ret) {
		*extent = range_open(pool, range, size);
		return 0;
	}
	/* If a chunk could not be undone, or the range freed, trim finds it without an extent. */
	error_save(&cause);
	if (!index_chunk(range->addr))
		range_remove(pool, range);
	error_restore(&cause);
	return ret;
}

int range_remove(struct berth_pool *pool, struct range *range)
{
	int ret;

	if (range->first) {
		fit_remove(&pool->fit, range->first);
		extent_put(pool, range->first);
		range->first = NULL;
	}
	pool->driver_calls++;
	ret = backend_unreserve(pool->space.traits.backend, &pool->space.spec, (void *)range->addr,
				range->size);
	if (ret)
		return ret;
	pool->reserved -= range->size;
	list_del(&range->link);
	free(range);
	return 0;
}
