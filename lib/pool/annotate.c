// SPDX-License-Identifier: MIT
/* What a checker is told around a change of a pool. */
#include "lib/pool/annotate.h"
#include "lib/pool/block.h"

void annotate_change_begins(struct berth_pool *pool)
{
	struct chunk *chunk;

	if (!ANNOTATED)
		return;
	list_for_each_entry(chunk, &pool->chunks, link)
		annotate_usable(chunk_start(chunk), chunk->map.size);
}

/* Only some of the addresses may have a chunk. */
static void close_gap(uintptr_t start, uintptr_t end)
{
	while (start < end) {
		uintptr_t next = min_size(align_up(start + 1, INDEX_CELL), end);

		annotate_unusable(start, next - start);
		start = next;
	}
}

/* A block that is neither live nor free waits for queued work, which may use it. */
static void close_padding(uintptr_t addr, size_t asked, size_t capacity)
{
	if (asked)
		close_gap(addr + asked, addr + capacity);
}

static void close_in_slab(const struct slab *slab)
{
	uintptr_t addr = slab->addr;

	for (size_t i = 0; i < slab->nr_slots; i++, addr += slab->size) {
		if (slab_slot_is_free(slab, i))
			close_gap(addr, addr + slab->size);
		else
			close_padding(addr, slab->states[i] & ~SLOT_NOTED, slab->size);
	}
	close_gap(addr, extent_end(slab->extent));
}

void annotate_change_ends(struct berth_pool *pool)
{
	struct range *range;

	if (!ANNOTATED)
		return;
	list_for_each_entry(range, &pool->ranges, link) {
		for (struct extent *extent = range->first; extent; extent = extent->next) {
			if (extent->kind == EXTENT_FREE)
				close_gap(extent->addr, extent_end(extent));
			else if (extent->kind == EXTENT_SLAB)
				close_in_slab(extent->slab);
			else
				close_padding(extent->addr, extent->asked & ~BLOCK_NOTED,
					      extent->size);
		}
	}
}
