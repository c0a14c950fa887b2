// SPDX-License-Identifier: MIT
/* Visiting a heap's blocks. */
#include "lib/heap/slab.h"

static int walk_slab(const struct slab *slab, struct interval part, heap_visitor *visit, void *data)
{
	size_t i = part.start > slab->addr ? slab_slot(slab, part.start - slab->addr) : 0;

	for (; i < slab->nr_slots && slab->addr + i * slab->size < part.end; i++) {
		struct heap_block block = { slab->addr + i * slab->size, slab->size,
					    slab->states[i] & ~SLOT_NOTED,
					    slab->states[i] & SLOT_NOTED };
		int ret = slab_slot_is_free(slab, i) ? 0 : visit(data, &block);

		if (ret)
			return ret;
	}
	return 0;
}

static int walk_from(const struct extent *extent, struct interval part, heap_visitor *visit,
		     void *data)
{
	int ret = 0;

	for (; !ret && extent && extent->addr < part.end; extent = extent->next) {
		struct heap_block block = { extent->addr, extent->size,
					    extent->asked & ~BLOCK_NOTED,
					    extent->asked & BLOCK_NOTED };

		if (extent->kind == EXTENT_SLAB)
			ret = walk_slab(extent->slab, part, visit, data);
		else if (extent->kind == EXTENT_BLOCK)
			ret = visit(data, &block);
	}
	return ret;
}

int heap_walk(struct heap *heap, heap_visitor *visit, void *data)
{
	struct range *range;

	list_for_each_entry(range, &heap->ranges, link) {
		int ret = walk_from(range->first, (struct interval){ 0, UINTPTR_MAX }, visit, data);

		if (ret)
			return ret;
	}
	return 0;
}

/* The index may name a record that has since been reused, perhaps by another heap. */
static bool is_block_of(const struct heap *heap, struct extent *extent)
{
	return extent && load_acquire(&extent->heap) == heap &&
	       index_entry(load_acquire(&extent->addr)) == (uintptr_t)extent;
}

/* The index holds no free extents, so this finds the first one in @part that is in use. */
static struct extent *first_used(const struct heap *heap, struct interval part)
{
	struct extent *extent = index_block_before(part.start);

	if (is_block_of(heap, extent) && extent->addr <= part.start &&
	    part.start < extent_end(extent))
		return extent;
	for (uintptr_t page = align_down(part.start, INDEX_PAGE); page < part.end;
	     page += INDEX_PAGE) {
		uintptr_t entry = index_entry(page);

		/* A block is at least a page long, so one that starts in this page leaves it. */
		if (entry)
			return entry & INDEX_SLAB ? entry_slab(entry)->extent :
						    (struct extent *)entry;
	}
	return NULL;
}

int heap_walk_part(struct heap *heap, uintptr_t start, uintptr_t end, heap_visitor *visit,
		   void *data)
{
	struct interval part = { start, end };

	return walk_from(first_used(heap, part), part, visit, data);
}

static void clear_range(struct heap *heap, struct range *range)
{
	/* Each extent merges into the first, so the next to go is the first or its neighbour. */
	for (;;) {
		struct extent *extent = range->first;

		if (extent->kind == EXTENT_FREE)
			extent = extent->next;
		if (!extent)
			break;
		if (extent->kind == EXTENT_SLAB) {
			slab_destroy(heap, extent->slab);
		} else {
			store_release(&extent->asked, 0);
			index_remove_block(extent);
			heap_free(heap, extent, true);
		}
	}
	range->first->holes = true;
}

void heap_clear(struct heap *heap)
{
	struct range *range;

	heap_unpark(heap);
	list_for_each_entry(range, &heap->ranges, link)
		if (range->first)
			clear_range(heap, range);
}

static void walk_free_slots(const struct slab *slab, size_t least,
			    void (*visit)(struct interval unused))
{
	uintptr_t start = slab->addr;

	for (size_t i = 0; i <= slab->nr_slots; i++) {
		uintptr_t slot = slab->addr + i * slab->size;
		uintptr_t end = i < slab->nr_slots ? slot : extent_end(slab->extent);

		if (i < slab->nr_slots && slab_slot_is_free(slab, i))
			continue;
		if (end - start >= least)
			visit((struct interval){ start, end });
		start = slot + slab->size;
	}
}

void heap_walk_free(struct heap *heap, size_t least, void (*visit)(struct interval unused))
{
	const struct slab *slab;

	for (const struct extent *extent = fit_first(&heap->fit, least); extent;
	     extent = fit_larger(&heap->fit, extent))
		visit((struct interval){ extent->addr, extent_end(extent) });
	for (size_t i = 0; i < ARRAY_SIZE(heap->partial); i++)
		list_for_each_entry(slab, &heap->partial[i], link)
			if ((size_t)slab->nr_free * slab->size >= least)
				walk_free_slots(slab, least, visit);
}
