// SPDX-License-Identifier: MIT
/* Checks a pool's records against each other. */
#include "lib/base/call.h"
#include "lib/pool/cache.h"
#include "lib/pool/change.h"
#include "lib/pool/events.h"

struct pool_totals {
	struct pool *pool;
	size_t live, live_blocks, noted, sealed, exports;
};

/* Returns how many of these bytes have a chunk of the pool's. */
static size_t covered(const struct pool *pool, uintptr_t start, uintptr_t end)
{
	size_t bytes = 0;

	for_each_chunk(chunk, start, end)
		if (chunk->pool == pool)
			bytes += min_size(end, chunk_end(chunk)) -
				 max_size(start, chunk_start(chunk));
	return bytes;
}

static int check_block(void *data, const struct heap_block *block)
{
	struct pool_totals *totals = data;
	const struct note *note = note_at(totals->pool, block->addr);
	uintptr_t addr = block->addr, end = addr + block->capacity;
	bool sparse = note && note->sparse;
	struct block first, last;

	CHECK(covered(totals->pool, addr, end) == (sparse ? note->committed : block->capacity),
	      addr);
	for_each_chunk(chunk, addr, end)
		CHECK(chunk->mapped || chunk->state != CHUNK_PRESENT || chunk->change, addr);
	totals->noted += !!note;
	totals->exports += note ? note->exports : 0;
	if (!block->size)
		return 0;
	CHECK(block_find((void *)addr, &first) && first.addr == addr, addr);
	CHECK(block_find((void *)(addr + block->size - 1), &last) && last.addr == addr, addr);
	CHECK(first.pool == totals->pool && block->size <= block->capacity, addr);
	CHECK(block->noted == !!note, addr);
	totals->live += sparse ? note->committed : block->size;
	totals->sealed += note && note->sealed ? block->size : 0;
	totals->live_blocks++;
	return 0;
}

static int check_chunk(const struct pool *pool, const struct chunk *chunk)
{
	uintptr_t addr = chunk_start(chunk);
	bool at_rest = chunk->state != CHUNK_SAVING && chunk->state != CHUNK_LOADING;

	for (uintptr_t at = addr; at < chunk_end(chunk); at += INDEX_CELL)
		CHECK(index_chunk(at) == chunk, at);
	CHECK(chunk->map.buffer || !chunk->mapped, addr);
	CHECK(chunk->map.buffer || chunk->state != CHUNK_PRESENT || chunk->change, addr);
	CHECK(chunk->mapped || !chunk->ready, addr);
	CHECK(!chunk->change || chunk->change == pool->change, addr);
	CHECK(chunk->state < NR_CHUNK_STATES && (at_rest || chunk->change), addr);
	/* A migration keeps the bytes of a saved chunk itself. */
	CHECK(chunk->state != CHUNK_SAVED || chunk->backup || chunk->change || pool->stranded,
	      addr);
	for (unsigned int i = 0; i < chunk->nr_residences; i++) {
		const struct residence *residence = &chunk->residences[i];

		CHECK(!chunk->ready || chunk->protected || !residence->blocks ||
			      residence->granted == residence->asked,
		      addr);
		CHECK(pool->notes.count || (!residence->blocks && !residence->waived), addr);
	}
	return 0;
}

static int check_chunks(const struct pool *pool)
{
	size_t count = 0, absent = 0, protected = 0, held = pool->refused;
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link) {
		int ret = check_chunk(pool, chunk);

		if (ret)
			return ret;
		held += chunk->map.buffer ? chunk->map.size : 0;
		absent += chunk->state != CHUNK_PRESENT;
		protected += chunk->protected;
		count++;
	}
	CHECK(count == pool->nr_chunks && absent == pool->nr_absent, 0);
	CHECK(protected == pool->nr_protected, 0);
	/* A migration, running or stranded, holds the old and the new buffers at once. */
	CHECK(held == pool->held || (held < pool->held && (pool->change || pool->stranded)), 0);
	return 0;
}

/* The heap skips the index for a free extent that has no holes. */
static int check_free_space(struct pool *pool)
{
	const struct fit *fit = &pool->heap.fit;

	for (const struct extent *extent = fit_first(fit, 0); extent;
	     extent = fit_larger(fit, extent))
		CHECK(extent->holes ||
			      covered(pool, extent->addr, extent_end(extent)) == extent->size,
		      extent->addr);
	return 0;
}

static int check_blocks(struct pool *pool)
{
	struct pool_totals totals = { pool };
	int ret = heap_walk(&pool->heap, check_block, &totals);

	if (ret)
		return ret;
	CHECK(totals.live == (size_t)pool->live && pool->live <= pool->peak_live, 0);
	CHECK(totals.live_blocks + caches_count_blocks(pool) == pool->blocks_out, 0);
	CHECK(totals.noted == pool->notes.count, 0);
	CHECK(totals.sealed == pool->sealed_bytes && totals.exports == pool->exports, 0);
	return 0;
}

/* Each check relies on those before it. */
static int check_pool(struct pool *pool)
{
	int (*const checks[])(struct pool * pool) = { check_blocks, check_free_space,
						      events_validate };
	int ret = heap_validate(&pool->heap) ?: check_chunks(pool);

	for (size_t i = 0; !ret && i < ARRAY_SIZE(checks); i++)
		ret = checks[i](pool);
	return ret;
}

DEFINE_CALL(berth_pool_validate, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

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
