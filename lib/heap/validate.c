// SPDX-License-Identifier: MIT
/* Checks a heap's records against each other. */
#include "lib/base/error.h"
#include "lib/heap/slab.h"

struct heap_totals {
	size_t free_extents, parked_extents, reserved;
};

static int check_slab(const struct heap *heap, const struct extent *extent)
{
	const struct slab *slab = extent->slab;
	size_t nr_free = 0;

	CHECK(slab->extent == extent && slab->addr == extent->addr && slab->heap == heap,
	      extent->addr);
	for (uintptr_t page = extent->addr; page < extent_end(extent); page += INDEX_PAGE)
		CHECK(index_entry(page) == ((uintptr_t)slab | INDEX_SLAB), page);
	for (size_t i = 0; i < slab->nr_slots; i++) {
		bool is_free = slab_slot_is_free(slab, i);

		CHECK(!is_free || !slab->states[i], slab->addr + i * slab->size);
		nr_free += is_free;
	}
	CHECK(nr_free == slab->nr_free, slab->addr);
	CHECK(slab->owned || nr_free < slab->nr_slots, slab->addr);
	CHECK(list_empty(&slab->link) == (slab->owned || !nr_free), slab->addr);
	return 0;
}

static int check_extent(const struct heap *heap, const struct extent *extent,
			struct heap_totals *totals)
{
	const struct extent *next = extent->next;

	CHECK(extent->size && extent->size % EXTENT_STEP == 0, extent->addr);
	CHECK(!next || (next->prev == extent && next->addr == extent_end(extent)), extent->addr);
	CHECK(extent->kind == EXTENT_BLOCK || !extent->asked, extent->addr);
	switch (extent->kind) {
	case EXTENT_FREE:
		CHECK(!next || next->kind != EXTENT_FREE, extent->addr);
		totals->free_extents++;
		return 0;
	case EXTENT_PARKED:
		totals->parked_extents++;
		return 0;
	case EXTENT_SLAB:
		return check_slab(heap, extent);
	default:
		CHECK(index_entry(extent->addr) == (uintptr_t)extent && extent->heap == heap,
		      extent->addr);
		return 0;
	}
}

static int check_range(const struct heap *heap, const struct range *range,
		       struct heap_totals *totals)
{
	totals->reserved += range->size;
	CHECK(!range->first || (!range->first->prev && range->first->addr == range->addr),
	      range->addr);
	for (const struct extent *extent = range->first; extent; extent = extent->next) {
		int ret = check_extent(heap, extent, totals);

		if (ret)
			return ret;
		CHECK(extent_end(extent) <= range->addr + range->size, extent->addr);
	}
	return 0;
}

int heap_validate(struct heap *heap)
{
	struct heap_totals totals = { 0 };
	size_t binned = 0, parked = 0;
	const struct extent *extent;
	const struct range *range;

	list_for_each_entry(range, &heap->ranges, link) {
		int ret = check_range(heap, range, &totals);

		if (ret)
			return ret;
	}
	for (extent = fit_first(&heap->fit, 0); extent; extent = fit_larger(&heap->fit, extent))
		CHECK(extent->kind == EXTENT_FREE && binned++ < totals.free_extents, extent->addr);
	for (extent = heap->parked_extents; extent; extent = extent->bin_next)
		CHECK(extent->kind == EXTENT_PARKED && parked++ < totals.parked_extents,
		      extent->addr);
	CHECK(binned == totals.free_extents && parked == totals.parked_extents, 0);
	CHECK(totals.reserved == heap->reserved, 0);
	return 0;
}
