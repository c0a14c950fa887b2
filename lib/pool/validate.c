// SPDX-License-Identifier: MIT
/* Checks a pool's records against each other. */
#include "lib/pool/block.h"
#include "lib/pool/cache.h"
#include "lib/base/error.h"

#define CHECK(condition, addr)                                                                     \
	do {                                                                                       \
		if (!(condition))                                                                  \
			return fail(-EUCLEAN, "at %#zx, expected %s", (size_t)(addr), #condition); \
	} while (0)

struct tally {
	struct berth_pool *pool;
	size_t live, live_blocks, noted;
	size_t free_extents, reserved;
};

static int check_live(void *data, uintptr_t addr, size_t size)
{
	struct tally *tally = data;
	struct block first, last;

	CHECK(block_find((void *)addr, &first) && first.addr == addr && first.size == size, addr);
	CHECK(block_find((void *)(addr + size - 1), &last) && last.addr == addr, addr);
	CHECK(first.pool == tally->pool && size <= block_capacity(&first), addr);
	CHECK(first.noted == !!note_find(&first), addr);
	tally->live += size;
	tally->live_blocks++;
	tally->noted += first.noted;
	return 0;
}

static int check_slab(const struct berth_pool *pool, const struct extent *extent)
{
	const struct slab *slab = extent->slab;
	size_t nr_free = 0;

	CHECK(slab->extent == extent && slab->addr == extent->addr && slab->pool == pool,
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

static int check_backed(const struct berth_pool *pool, const struct extent *extent)
{
	const struct chunk *chunk;

	for (uintptr_t at = extent->addr; at < extent_end(extent); at = chunk_end(chunk)) {
		chunk = index_chunk(at);
		CHECK(chunk && chunk->pool == pool && at < chunk_end(chunk), at);
		CHECK(chunk->mapped || pool->state != POOL_RESIDENT, at);
	}
	return 0;
}

static int check_extent(struct tally *tally, const struct extent *extent)
{
	int ret = 0;

	CHECK(extent->size && extent->size % EXTENT_STEP == 0, extent->addr);
	CHECK(!extent->next ||
		      (extent->next->prev == extent && extent->next->addr == extent_end(extent)),
	      extent->addr);
	if (extent->kind == EXTENT_FREE) {
		CHECK(!extent->asked, extent->addr);
		CHECK(!extent->next || extent->next->kind != EXTENT_FREE, extent->addr);
		tally->free_extents++;
		if (extent->holes)
			return 0;
	} else if (extent->kind == EXTENT_SLAB) {
		ret = check_slab(tally->pool, extent);
	} else {
		CHECK(index_entry(extent->addr) == (uintptr_t)extent, extent->addr);
	}
	return ret ? ret : check_backed(tally->pool, extent);
}

static int check_range(struct tally *tally, const struct range *range)
{
	tally->reserved += range->size;
	CHECK(!range->first || (!range->first->prev && range->first->addr == range->addr),
	      range->addr);
	for (const struct extent *extent = range->first; extent; extent = extent->next) {
		int ret = check_extent(tally, extent);

		if (ret)
			return ret;
		CHECK(extent_end(extent) <= range->addr + range->size, extent->addr);
	}
	return 0;
}

static int check_chunks(const struct berth_pool *pool)
{
	size_t count = 0, held = backing_refused(pool);
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link) {
		for (uintptr_t at = chunk_start(chunk); at < chunk_end(chunk); at += INDEX_CELL)
			CHECK(index_chunk(at) == chunk, at);
		CHECK(chunk->map.buffer || !chunk->mapped, chunk_start(chunk));
		CHECK(chunk->mapped || !chunk->ready, chunk_start(chunk));
		for (unsigned int i = 0; i < chunk->nr_claims; i++) {
			const struct claim *claim = &chunk->claims[i];

			CHECK(!chunk->ready || !claim->blocks || claim->granted == claim->asked,
			      chunk_start(chunk));
			CHECK(pool->notes.count || (!claim->blocks && !claim->waived),
			      chunk_start(chunk));
		}
		held += chunk->map.buffer ? chunk->map.size : 0;
		count++;
	}
	CHECK(count == pool->nr_chunks, 0);
	/* A migration, running or stranded, holds the old and the new buffers at once. */
	CHECK(held == pool->held || (held < pool->held && (pool_changing(pool) || pool->stranded)),
	      0);
	return 0;
}

static int check_pool(struct berth_pool *pool)
{
	struct tally tally = { .pool = pool };
	const struct range *range;
	size_t binned = 0;
	int ret;

	list_for_each_entry(range, &pool->ranges, link) {
		ret = check_range(&tally, range);
		if (ret)
			return ret;
	}
	for (const struct extent *extent = fit_first(&pool->fit, 0); extent;
	     extent = fit_larger(&pool->fit, extent), binned++)
		CHECK(extent->kind == EXTENT_FREE && binned < tally.free_extents, extent->addr);
	ret = pool_walk_live(pool, check_live, &tally);
	if (ret)
		return ret;
	CHECK(binned == tally.free_extents, 0);
	CHECK(tally.reserved == pool->reserved, 0);
	CHECK(tally.live == (size_t)pool->live && pool->live <= pool->peak_live, 0);
	CHECK(tally.live_blocks + caches_count_blocks(pool) == pool->blocks_out, 0);
	CHECK(tally.noted <= pool->notes.count, 0);
	return check_chunks(pool);
}

int berth_pool_validate(struct berth_pool *pool)
{
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	caches_stop(pool);
	ret = check_pool(pool);
	if (ret)
		error_prefix(
			"the records of pool \"%s\" are damaged, by a stray write or a bug in Berth",
			pool->name);
	caches_resume(pool);
	pool_unlock(pool);
	return ret;
}
