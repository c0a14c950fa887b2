// SPDX-License-Identifier: MIT
/* Blocks that have one chunk to themselves, in a pool whose other blocks share theirs. */
#include "lib/base/call.h"
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/pool/events.h"

/* The heap has found addresses that no chunk overlaps. */
static int back_with_one_chunk(struct heap_source *source, uintptr_t addr, size_t size,
			       struct interval *zeroed __maybe_unused)
{
	return growth_add_chunk(container_of(source, struct growth, source), NULL, addr, size);
}

static int check_request(struct pool *pool, size_t size, uint64_t flags)
{
	if (flags & ~BERTH_POOL_EXPORTABLE)
		return fail(-EINVAL, "the flags are %#llx; give 0 or BERTH_POOL_EXPORTABLE",
			    (unsigned long long)flags);
	if (!(pool_caps(pool) & BERTH_CAP_SPARSE))
		return fail(
			-EOPNOTSUPP,
			"it lacks BERTH_CAP_SPARSE; use an ordinary pool of device or host memory");
	if (!size || size % pool->heap.step)
		return fail(-EINVAL, "the size must be a multiple of %s, and not 0",
			    size_text(pool->heap.step).s);
	return pool_check_usable(pool) ?: home_check_size(&pool->home, size);
}

static int alloc_dedicated(struct pool *pool, size_t size, uint64_t flags, void **ptr)
{
	struct memory_spec spec;
	struct growth growth;
	struct home home;
	int ret = check_request(pool, size, flags) ?: growth_make_room(pool, size);

	if (ret)
		return ret;
	spec = pool->home.spec;
	spec.flags |= flags;
	ret = home_init(&home, pool->home.traits.backend, &spec);
	if (ret)
		return ret;
	growth_init(&growth, pool, &home, GROW_SPARSE);
	growth.source.back = back_with_one_chunk;
	ret = block_alloc(&growth, size, pool->heap.step, 0, ptr, NULL);
	heap_unpark(&pool->heap);
	home_exit(&home);
	return ret;
}

DEFINE_CALL(berth_alloc_dedicated, struct berth_pool *, handle, size_t, size, uint64_t, flags,
	    void **, ptr)
{
	struct pool *pool;
	int ret = block_check_request(size, 0, ptr) ?: pool_enter(handle, &pool);

	if (ret)
		return ret;
	ret = alloc_dedicated(pool, size, flags, ptr);
	if (ret)
		error_prefix("cannot allocate a buffer of %s from pool \"%s\"", size_text(size).s,
			     pool->name);
	pool_unlock(pool);
	return ret;
}

/* The chunk that holds just this block, or NULL. */
static struct chunk *own_chunk(const struct block *block)
{
	struct chunk *chunk = index_chunk(block->addr);

	return block->extent && chunk && !chunk->range && chunk_start(chunk) == block->addr &&
			       chunk->map.size == block->size ?
		       chunk :
		       NULL;
}

/* A chunk that is being evicted or restored stays for now, and goes when room is next needed. */
static int free_dedicated(struct block *block)
{
	struct chunk *chunk = own_chunk(block);
	struct pool *pool = block->pool;
	int ret;

	if (!chunk || block->noted)
		return fail(
			-EINVAL,
			"the block at %p is not as berth_alloc_dedicated() made it; use berth_free()",
			(void *)block->addr);
	block_detach(block, 0);
	if (chunk->change || chunk->users) {
		block_release(block);
		return 0;
	}
	index_remove_block(block->extent);
	heap_free(&pool->heap, block->extent, true);
	ret = chunk_destroy(chunk);
	pool_refresh(pool);
	return ret;
}

DEFINE_CALL(berth_free_dedicated, void *, ptr)
{
	struct block block;
	int ret;

	if (!ptr)
		return 0;
	ret = block_enter(ptr, "berth_free_dedicated", &block);
	if (ret)
		return ret;
	ret = free_dedicated(&block);
	pool_unlock(block.pool);
	return ret;
}
