// SPDX-License-Identifier: MIT
/*
 * Extents to and from the heap, when nothing is unusual. These paths take the pool's lock, but
 * cannot fail and make no call outside the library, so they need no frame of base/call.h.
 * Whatever they cannot do, they leave untouched for block.c.
 */
#include "lib/pool/annotate.h"
#include "lib/pool/block.h"
#include "lib/pool/cache.h"

/* Neither dedicated nor traced, and with every chunk present. */
static bool is_plain(const struct pool *pool)
{
	return pool->cached && pool->open;
}

static bool is_backed(const struct extent *extent, size_t size, size_t align)
{
	uintptr_t at = align_up(extent->addr, align), end = at + size;
	struct interval block = { at, end };
	const struct chunk *chunk;

	if (!extent->holes)
		return true;
	while (at < end && (chunk = index_chunk(at)) && chunk->ready &&
	       !chunk_is_too_large_for(chunk, block))
		at = chunk_end(chunk);
	return at >= end;
}

static struct extent *take_best_fit(struct pool *pool, size_t size, size_t align)
{
	struct heap *heap = &pool->heap;
	struct extent *extent;

	if (unlikely(!is_plain(pool) || pool->growth.source.admit || !heap_can_carve(heap)))
		return NULL;
	extent = fit_find(&heap->fit, size, align);
	if (unlikely(!extent || extent->size > heap->roomy || !is_backed(extent, size, align)))
		return NULL;
	return heap_carve(heap, extent, size, align);
}

int warm_alloc(struct berth_pool *handle, size_t size, size_t align, void **ptr)
{
	struct pool *pool = handle_find(&pool_handles, handle);
	struct extent *extent = NULL;

	/* A pool that has deferred frees asks their fences first. */
	if (unlikely(!pool || load_relaxed(&pool->stream) || (size | align) > BLOCK_MAX))
		return pool_alloc(handle, size, align, 0, ptr, NULL);
	pool_lock(pool);
	if (likely(pool->handle == handle))
		extent = take_best_fit(pool, extent_size_for(size), max_size(align, EXTENT_STEP));
	if (unlikely(!extent)) {
		pool_unlock(pool);
		return pool_alloc(handle, size, align, 0, ptr, NULL);
	}
	index_add_block(extent);
	store_release(&extent->asked, size);
	pool->blocks_out++;
	cache_count_live(pool, size);
	annotate_usable(extent->addr, size);
	*ptr = (void *)extent->addr;
	pool_unlock(pool);
	return 0;
}

/* False if the block is to be cached, and the thread has no cache yet. */
static bool put_back(struct pool *pool, struct extent *extent, size_t size)
{
	struct cache *cache = cache_at(pool->heap.slot);
	bool keep = extent->size <= CACHED_MAX;

	if (unlikely(keep && (!cache || !cache->store)))
		return false;
	/* Merging reads the neighbours, now or when the block leaves the cache. */
	__builtin_prefetch(extent->prev);
	__builtin_prefetch(extent->next);
	__builtin_prefetch(&index_leaf(extent->addr)->starts[index_cell(extent->addr)]);
	store_release(&extent->asked, 0);
	cache_count_live(pool, -(int64_t)size);
	annotate_unusable(extent->addr, extent->size);
	if (keep) {
		cache_shelve(cache, extent);
	} else {
		pool->blocks_out--;
		index_remove_block(extent);
		heap_free(&pool->heap, extent, pool_may_free_large_chunk(pool, extent->size));
	}
	return true;
}

int warm_free(struct extent *extent, void *ptr)
{
	uint32_t seq = load_acquire(&extent->seq);
	size_t size = load_acquire(&extent->asked);
	uintptr_t addr = load_acquire(&extent->addr);
	struct pool *pool = heap_pool(load_acquire(&extent->heap));
	bool done;

	/* As in query.c, an unchanged @seq shows that these fields are of one block. */
	if (unlikely(!size || size & BLOCK_NOTED || addr != (uintptr_t)ptr ||
		     load_acquire(&extent->seq) != seq))
		return block_free(ptr);
	pool_lock(pool);
	/* Another thread may have freed the block while this one waited. */
	done = load_acquire(&extent->asked) == size && load_acquire(&extent->seq) == seq &&
	       is_plain(pool) && put_back(pool, extent, size);
	pool_unlock(pool);
	return likely(done) ? 0 : block_free(ptr);
}
