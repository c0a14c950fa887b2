// SPDX-License-Identifier: MIT
/* A heap's ranges, and its stock of extent records. */
#include <stdlib.h>

#include "lib/base/assert.h"
#include "lib/base/error.h"
#include "lib/base/stable.h"
#include "lib/heap/heap.h"

/* One for a new range, and two for the ends of a cut. */
#define STOCK_MIN 3

static struct stable_list unused_extents;

int extent_stock(struct heap *heap)
{
	while (unlikely(heap->nr_spare_extents < STOCK_MIN)) {
		struct extent *extent = stable_get(&unused_extents, sizeof(*extent));

		if (!extent)
			return fail_no_metadata();
		extent_put(heap, extent);
	}
	return 0;
}

void extent_drop_stock(struct heap *heap)
{
	while (heap->nr_spare_extents)
		stable_put(&unused_extents, extent_get(heap));
}

void range_attach(struct heap *heap, struct range *range, uintptr_t addr, size_t size)
{
	range->addr = addr;
	range->size = size;
	list_add_tail(&range->link, &heap->ranges);
	heap->reserved += size;
}

struct extent *range_open(struct heap *heap, struct range *range, size_t size)
{
	struct extent *extent = extent_get(heap);

	extent->next = NULL;
	extent->prev = NULL;
	store_release(&extent->addr, range->addr);
	extent->size = size;
	extent->kind = EXTENT_FREE;
	extent->holes = !range->island;
	fit_insert(&heap->fit, extent);
	range->first = extent;
	return extent;
}

bool range_is_unused(const struct range *range)
{
	return !range->first || (range->first->kind == EXTENT_FREE && !range->first->next);
}

void range_close(struct heap *heap, struct range *range)
{
	debug_assert(range_is_unused(range));
	if (!range->first)
		return;
	fit_remove(&heap->fit, range->first);
	extent_put(heap, range->first);
	range->first = NULL;
}

void range_detach(struct heap *heap, struct range *range)
{
	debug_assert(!range->first && heap->reserved >= range->size);
	heap->reserved -= range->size;
	list_del(&range->link);
	free(range);
}
