// SPDX-License-Identifier: MIT
/* The calls that seal and unseal. The pool keeps the seals, and backup.c follows them. */
#include "lib/evict/operation.h"
#include "lib/pool/cache.h"

/* A cached block must not share a page with a sealed one, since nothing would open that again. */
static void protect(struct pool *pool, const struct block *block)
{
	struct chunk *each;

	caches_stop(pool);
	caches_drain(pool);
	if (block) {
		uintptr_t end = block->addr + block_capacity(block);

		for_each_chunk(chunk, block->addr, end)
			chunk_protect(chunk, block->addr, end);
	} else {
		list_for_each_entry(each, &pool->chunks, link)
			chunk_protect(each, chunk_start(each), chunk_end(each));
	}
	pool_refresh(pool);
	seals_record(pool, block ? block->addr : 0);
}

static int check_health(const struct pool *pool)
{
	return pool->health == POOL_SOUND ? 0 : pool_refuse_health(pool);
}

DEFINE_CALL(berth_seal, void *, ptr)
{
	struct block block;
	int ret = block_enter(ptr, "berth_seal", &block);

	if (ret)
		return ret;
	ret = check_health(block.pool) ?: block_check_sealable(&block);
	if (ret || block_is_sealed(&block))
		goto out;
	ret = block_seal(&block);
	if (!ret)
		protect(block.pool, &block);
out:
	pool_unlock(block.pool);
	return ret;
}

DEFINE_CALL(berth_unseal, void *, ptr)
{
	struct block block;
	int ret = block_enter(ptr, "berth_unseal", &block);

	if (ret)
		return ret;
	ret = block_unseal(&block);
	pool_unlock(block.pool);
	return ret;
}

/* Finds the live block that a walk has come to, unless that is a sparse one. */
static bool find_listed(const struct heap_block *listed, struct block *block)
{
	return listed->size && block_find((void *)listed->addr, block) && !block_is_sparse(block);
}

/* Makes the block's note too, so that sealing it cannot fail. */
static int prepare_block(void *unused __maybe_unused, const struct heap_block *listed)
{
	struct block block;

	if (!find_listed(listed, &block))
		return 0;
	return block_check_sealable(&block) ?: note_get(&block) ? 0 : fail_no_metadata();
}

static int finish_block(void *result, const struct heap_block *listed)
{
	struct block block;

	if (!find_listed(listed, &block))
		return 0;
	if (*(int *)result)
		note_tidy(&block);
	else
		block_seal(&block);
	return 0;
}

DEFINE_CALL(berth_pool_seal, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	caches_stop(pool);
	ret = check_health(pool) ?: heap_walk(&pool->heap, prepare_block, NULL);
	heap_walk(&pool->heap, finish_block, &ret);
	if (ret)
		caches_resume(pool);
	else
		protect(pool, NULL);
	pool_unlock(pool);
	return ret;
}

static int unseal_block(void *unused __maybe_unused, const struct heap_block *listed)
{
	struct block block;

	return listed->noted && find_listed(listed, &block) ? block_unseal(&block) : 0;
}

/* Opening whole chunks first takes fewer calls, and leaves nothing that can fail. */
static int open_chunks(struct pool *pool)
{
	struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link) {
		int ret = 0;

		if (chunk->state == CHUNK_PRESENT && !chunk_is_changing(chunk))
			ret = chunk_unprotect(chunk, chunk_start(chunk), chunk_end(chunk));
		if (ret)
			return ret;
	}
	return 0;
}

DEFINE_CALL(berth_pool_unseal, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	caches_stop(pool);
	ret = open_chunks(pool) ?: heap_walk(&pool->heap, unseal_block, NULL);
	pool_refresh(pool);
	pool_unlock(pool);
	return ret;
}
