// SPDX-License-Identifier: MIT
/* Splitting and merging extents. */
#include "lib/heap/slab.h"

void heap_init(struct heap *heap, unsigned int slot, size_t step, bool whole_ranges)
{
	heap->slot = slot;
	heap->step = step;
	heap->roomy = SIZE_MAX;
	heap->whole_ranges = whole_ranges;
	list_init(&heap->ranges);
	list_init(&heap->parked_slabs);
	for (size_t i = 0; i < ARRAY_SIZE(heap->partial); i++)
		list_init(&heap->partial[i]);
}

/* Cuts @extent after @size bytes. The second part is returned free, and in no bin. */
static inline struct extent *split(struct heap *heap, struct extent *extent, size_t size)
{
	struct extent *rest = extent_get(heap);

	store_release(&rest->addr, extent->addr + size);
	rest->size = extent->size - size;
	rest->kind = EXTENT_FREE;
	rest->holes = extent->holes;
	rest->prev = extent;
	rest->next = extent->next;
	if (rest->next)
		rest->next->prev = rest;
	extent->next = rest;
	extent->size = size;
	return rest;
}

/* The lower record survives, so a range's first never changes. Neither is in a bin. */
static void join_next(struct heap *heap, struct extent *extent)
{
	struct extent *next = extent->next;

	extent->size += next->size;
	extent->holes |= next->holes;
	extent->next = next->next;
	if (next->next)
		next->next->prev = extent;
	extent_put(heap, next);
}

static bool is_free(const struct extent *extent)
{
	return extent && extent->kind == EXTENT_FREE;
}

void heap_free(struct heap *heap, struct extent *extent, bool holes)
{
	extent->kind = EXTENT_FREE;
	extent->holes = holes;
	if (is_free(extent->next)) {
		fit_remove(&heap->fit, extent->next);
		join_next(heap, extent);
	}
	if (is_free(extent->prev)) {
		extent = extent->prev;
		fit_remove(&heap->fit, extent);
		join_next(heap, extent);
	}
	fit_insert(&heap->fit, extent);
}

struct extent *heap_carve(struct heap *heap, struct extent *extent, size_t size, size_t align)
{
	size_t gap = align_up(extent->addr, align) - extent->addr;

	fit_remove(&heap->fit, extent);
	if (gap) {
		extent = split(heap, extent, gap);
		fit_insert(&heap->fit, extent->prev);
	}
	if (extent->size > size)
		fit_insert(&heap->fit, split(heap, extent, size));
	extent->kind = EXTENT_BLOCK;
	store_release(&extent->heap, heap);
	return extent;
}

size_t heap_missing(const struct heap *heap, uintptr_t addr, size_t size)
{
	size_t bytes = 0;

	for (uintptr_t at = align_down(addr, heap->step); at < addr + size; at += heap->step)
		if (!index_chunk(at))
			bytes += heap->step;
	return bytes;
}

size_t heap_cost(const struct heap *heap, const struct extent *extent, size_t size, size_t align)
{
	return extent->holes ? heap_missing(heap, align_up(extent->addr, align), size) : 0;
}

struct extent *heap_find_cheapest(struct heap *heap, size_t size, size_t align, size_t count)
{
	struct extent *best = NULL;
	size_t least = SIZE_MAX;

	for (struct extent *extent = fit_first(&heap->fit, size); extent && count && least;
	     extent = fit_larger(&heap->fit, extent), count--) {
		size_t cost;

		if (!extent_fits(extent, size, align))
			continue;
		cost = heap_cost(heap, extent, size, align);
		if (cost < least) {
			least = cost;
			best = extent;
		}
	}
	return best;
}

/*
 * Takes the @barred part of a free extent out of the bins. Space is parked only when an
 * allocation comes upon it, because this needs records and a free must never fail.
 */
static void park(struct heap *heap, struct extent *extent, struct interval barred)
{
	fit_remove(&heap->fit, extent);
	if (barred.start > extent->addr) {
		extent = split(heap, extent, barred.start - extent->addr);
		fit_insert(&heap->fit, extent->prev);
	}
	if (barred.end < extent_end(extent))
		fit_insert(&heap->fit, split(heap, extent, barred.end - extent->addr));
	extent->kind = EXTENT_PARKED;
	extent->bin_next = heap->parked_extents;
	heap->parked_extents = extent;
}

void heap_unpark(struct heap *heap)
{
	while (heap->parked_extents) {
		struct extent *extent = heap->parked_extents;

		heap->parked_extents = extent->bin_next;
		heap_free(heap, extent, extent->holes);
	}
	while (!list_empty(&heap->parked_slabs)) {
		struct slab *slab = list_first_entry(&heap->parked_slabs, struct slab, link);

		list_del(&slab->link);
		list_add(&slab->link, &heap->partial[slab->size_class]);
	}
}

/* Returns 0 if a block may start in @extent, 1 if part of that was parked, or an errno. */
static __noinline int admit_or_park(struct heap *heap, struct heap_source *source,
				    struct extent *extent, size_t size, size_t align)
{
	struct interval barred;
	int ret = source->admit(source, align_up(extent->addr, align), size, &barred);

	if (ret > 0)
		park(heap, extent, barred);
	return ret;
}

int heap_alloc(struct heap *heap, struct heap_source *source, size_t size, size_t align,
	       struct extent **allocated, struct interval *zeroed)
{
	struct extent *extent;
	int ret;

	do {
		*zeroed = (struct interval){ 0, 0 };
		ret = extent_stock(heap);
		if (ret)
			return ret;
		extent = heap->whole_ranges ? NULL : fit_find(&heap->fit, size, align);
		if (!extent || extent->size > heap->roomy || heap_cost(heap, extent, size, align))
			ret = source->find(source, size, align, &extent, zeroed);
		if (unlikely(source->admit) && !ret)
			ret = admit_or_park(heap, source, extent, size, align);
	} while (unlikely(ret > 0));
	if (ret)
		return ret;
	if (extent->holes && source->prepare) {
		uintptr_t start = align_up(extent->addr, align);

		source->prepare(source, extent, (struct interval){ start, start + size });
	}
	extent = heap_carve(heap, extent, heap->whole_ranges ? extent->size : size, align);
	if (extent->holes) {
		ret = source->back(source, extent->addr, extent->size, zeroed);
		if (ret) {
			heap_free(heap, extent, true);
			return ret;
		}
	}
	*allocated = extent;
	return 0;
}

bool heap_resize(struct heap *heap, struct heap_source *source, struct extent *extent, size_t size)
{
	struct extent *added = extent->next;
	struct interval unused = { 0, 0 }, barred;

	if (size == extent->size)
		return true;
	if (extent_stock(heap))
		return false;
	if (size < extent->size) {
		heap_free(heap, split(heap, extent, size), false);
		return true;
	}
	if (!is_free(added) || extent->size + added->size < size)
		return false;
	if (source->admit && source->admit(source, added->addr, size - extent->size, &barred))
		return false;
	added = heap_carve(heap, added, size - extent->size, EXTENT_STEP);
	if (added->holes && source->back(source, added->addr, added->size, &unused)) {
		heap_free(heap, added, true);
		return false;
	}
	join_next(heap, extent);
	return true;
}
