// SPDX-License-Identifier: MIT
/* berth_pool_validate() notices a stray write to each kind of record. */
#include "lib/evict/backup.h"
#include "selftests/guards/inside.h"

/* While @field holds @value the validator fails, and its message has @words. */
#define ASSERT_NOTICED(field, value, words)                          \
	do {                                                         \
		__typeof__(field) *place = &(field), sound = *place; \
		int verdict;                                         \
                                                                     \
		ASSERT_OK(berth_pool_validate(self->handle));        \
		*place = (value);                                    \
		verdict = berth_pool_validate(self->handle);         \
		*place = sound;                                      \
		ASSERT_FAILS(-EUCLEAN, verdict, words);              \
	} while (0)

TEST_F(inside, extents)
{
	struct extent *extent = self->large.extent;

	ASSERT_NOTICED(extent->size, MiB + 1, "EXTENT_STEP");
	ASSERT_NOTICED(extent->size, MiB / 2, "extent_end");
	ASSERT_NOTICED(extent->next->prev, NULL, "next->prev");
	ASSERT_NOTICED(extent->heap, NULL, "extent->heap");
	ASSERT_NOTICED(extent->asked, MiB / 2, "live");
	ASSERT_NOTICED(fit_last(&self->pool->heap.fit)->asked, 1, "asked");
}

TEST_F(inside, bins)
{
	struct fit *fit = &self->pool->heap.fit;
	struct extent *smallest = fit_first(fit, 0);

	ASSERT_NOTICED(fit->levels, fit->levels & (fit->levels - 1), "binned");
	ASSERT_NOTICED(smallest->bin_next, smallest, "binned");
	ASSERT_NOTICED(smallest->bin_next, self->large.extent, "EXTENT_FREE");
	ASSERT_NOTICED(fit_last(fit)->holes, false, "holes");
}

TEST_F(inside, parked_space)
{
	struct heap *heap = &self->pool->heap;
	void *ptr;

	/* The best fit lies in the evicted chunk, so the heap sets it aside. */
	ASSERT_OK(evict_large(self));
	ASSERT_OK(berth_alloc(self->handle, MiB / 2, 0, &ptr));
	ASSERT_NE(NULL, heap->parked_extents);
	ASSERT_NOTICED(heap->parked_extents, NULL, "parked");
	ASSERT_NOTICED(heap->parked_extents->bin_next, heap->parked_extents, "parked");
}

TEST_F(inside, slabs)
{
	struct slab *slab = self->small.slab;
	size_t slot = slab_slot(slab, self->small.addr - slab->addr);

	ASSERT_NOTICED(slab->nr_free, slab->nr_free + 1, "nr_free");
	ASSERT_NOTICED(slab->free_map[slot / 64], UINT64_MAX, "states");
	ASSERT_NOTICED(slab->extent, NULL, "slab->extent");
	ASSERT_NOTICED(*self->small.state, 0, "live");
}

TEST_F(inside, the_index)
{
	struct index_leaf *leaf = index_leaf(self->large.addr);

	ASSERT_NOTICED(leaf->pages[index_page(self->large.addr)], 0, "index_entry");
	ASSERT_NOTICED(leaf->starts[index_cell(self->large.addr)], 0, "block_find");
	ASSERT_NOTICED(leaf->chunks[index_cell(self->large.addr)], NULL, "index_chunk");
	leaf = index_leaf(self->small.addr);
	ASSERT_NOTICED(leaf->pages[index_page(self->small.addr)], 0, "INDEX_SLAB");
}

TEST_F(inside, ranges)
{
	struct range *range = list_first_entry(&self->pool->heap.ranges, struct range, link);

	ASSERT_NOTICED(range->addr, range->addr + 2 * MiB, "range->addr");
	ASSERT_NOTICED(range->size, 2 * MiB, "range->size");
	ASSERT_NOTICED(self->pool->heap.reserved, 0, "reserved");
}

TEST_F(inside, chunks_and_their_states)
{
	struct chunk *chunk = self->chunk;

	ASSERT_NOTICED(chunk->map.buffer, NULL, "map.buffer");
	ASSERT_NOTICED(chunk->mapped, false, "ready");
	ASSERT_NOTICED(chunk->protected, true, "nr_protected");
	ASSERT_NOTICED(chunk->state, CHUNK_EMPTY, "nr_absent");
	ASSERT_NOTICED(chunk->state, CHUNK_SAVING, "at_rest");
	ASSERT_NOTICED(chunk->state, CHUNK_LOADING, "at_rest");
	ASSERT_NOTICED(chunk->state, CHUNK_SAVED, "backup");
	ASSERT_NOTICED(chunk->state, NR_CHUNK_STATES, "NR_CHUNK_STATES");
	ASSERT_OK(evict_large(self));
	ASSERT_NOTICED(chunk->state, CHUNK_PRESENT, "map.buffer");
	ASSERT_NOTICED(self->pool->nr_absent, 0, "nr_absent");
}

TEST_F(inside, residences)
{
	struct residence *residence;

	pool_lock(self->pool);
	residence = chunk_residence(self->chunk, BERTH_CPU(0));
	pool_unlock(self->pool);
	ASSERT_NE(NULL, residence);
	ASSERT_NOTICED(residence->blocks, 1, "residence->blocks");
	ASSERT_NOTICED(residence->waived, 1, "residence->waived");
}

TEST_F(inside, notes)
{
	struct note *note;

	ASSERT_OK(berth_seal((void *)self->large.addr));
	note = note_at(self->pool, self->large.addr);
	ASSERT_NOTICED(note->addr, 0, "noted");
	ASSERT_NOTICED(note->sealed, false, "sealed");
	ASSERT_NOTICED(note->exports, 1, "exports");
	ASSERT_NOTICED(note->sparse, true, "committed");
	ASSERT_NOTICED(self->pool->notes.count, 2, "notes.count");
}

TEST_F(inside, counters)
{
	struct pool *pool = self->pool;

	ASSERT_NOTICED(pool->held, pool->held + 1, "held");
	ASSERT_NOTICED(pool->refused, 1, "held");
	ASSERT_NOTICED(pool->live, pool->live - 1, "live");
	ASSERT_NOTICED(pool->blocks_out, pool->blocks_out + 1, "blocks_out");
	ASSERT_NOTICED(pool->nr_chunks, 0, "nr_chunks");
	ASSERT_NOTICED(pool->nr_absent, 1, "nr_absent");
	ASSERT_NOTICED(pool->sealed_bytes, 1, "sealed");
	ASSERT_NOTICED(pool->exports, 1, "exports");
}

TEST_F(inside, backups)
{
	struct backup *backup;
	struct piece *piece;

	ASSERT_OK(evict_large(self));
	backup = self->chunk->backup;
	piece = list_first_entry(&backup->image.pieces, struct piece, link);
	ASSERT_NOTICED(self->chunk->backup, NULL, "backup");
	ASSERT_NOTICED(backup->chunk, NULL, "backup->chunk");
	ASSERT_NOTICED(piece->image, NULL, "piece");
	ASSERT_NOTICED(piece->ram, NULL, "piece");
	ASSERT_NOTICED(piece->runs[0].size, 4 * MiB, "piece");
	ASSERT_NOTICED(piece->runs[0].offset, MiB, "is_live");
}

TEST_HARNESS_MAIN
