// SPDX-License-Identifier: MIT
/* Allocating and freeing under the pool's lock. */
#include "lib/driver/node.h"
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/pool/events.h"
#include "lib/pool/trace.h"

void block_revive(struct block *block, size_t size, uint64_t stream)
{
	block->size = size;
	block->noted = false;
	block_store_state(block);
	block->pool->blocks_out++;
	cache_count_live(block->pool, size);
	annotate_usable(block->addr, size);
	trace_alloc(block->addr, size, stream);
}

/* What a noted block, or one in a pool that is not wholly present, leaves behind. */
static __noinline void detach_slowly(struct block *block, uint64_t stream)
{
	struct pool *pool = block->pool;
	const struct note *note = block->noted ? note_find(block) : NULL;

	if (note && note->sparse) {
		cache_count_live(pool, -(int64_t)note->committed);
	} else {
		cache_count_live(pool, -(int64_t)block->size);
		trace_free(block->addr, stream);
	}
	if (!pool->open || (note && (note->sealed || note->has_file)))
		events_block_freed(pool, block->addr, block->size);
	if (note)
		block_forget_seal(block);
}

void block_detach(struct block *block, uint64_t stream)
{
	struct pool *pool = block->pool;

	pool_assert_locked(pool);
	debug_assert(pool->blocks_out);
	if (block->extent)
		store_release(&block->extent->asked, 0);
	else
		store_release(block->state, 0);
	pool->blocks_out--;
	if (unlikely(block->noted || !pool->open)) {
		detach_slowly(block, stream);
		return;
	}
	cache_count_live(pool, -(int64_t)block->size);
	trace_free(block->addr, stream);
}

void block_set_size(struct block *block, size_t size)
{
	cache_count_live(block->pool, (int64_t)size - (int64_t)block->size);
	if (size < block->size)
		annotate_unusable(block->addr + size, block->size - size);
	annotate_usable(block->addr, size);
	trace_free(block->addr, 0);
	trace_alloc(block->addr, size, 0);
	block->size = size;
	block_store_state(block);
}

void block_release(struct block *block)
{
	struct pool *pool = block->pool;
	struct note *note = block->noted ? note_find(block) : NULL;
	bool ready = true;

	if (note) {
		ready = residency_drop(block, note) && !note->sparse;
		note_free(pool, note);
	}
	annotate_unusable(block->addr, block_capacity(block));
	pool->unswept |= !pool->open;
	if (!block->extent) {
		slab_give(&pool->heap, (void *)block->addr);
		return;
	}
	index_remove_block(block->extent);
	heap_free(&pool->heap, block->extent,
		  !ready || pool_may_free_large_chunk(pool, block->extent->size));
	/* Its buffer is never used again, so that no later block shows its bytes. */
	if (pool->dedicated && !pool->change && !pool->stranded)
		pool_release_island(pool, block->addr);
}

static void keep_in_cache(struct cache *cache, const struct block *block)
{
	if (block->extent) {
		cache_shelve(cache, block->extent);
	} else {
		struct bin *bin = &cache->store->bins[block->slab->size_class];

		if (bin->top == bin->end)
			cache_halve(cache, block->slab->size_class);
		*bin->top++ = (struct slot){ (void *)block->addr, block->state };
	}
	block->pool->blocks_out++;
	annotate_unusable(block->addr, block->size);
}

static int free_locked(void *ptr)
{
	struct cache *cache = NULL;
	struct block block;
	int ret = block_enter(ptr, "berth_free", &block);

	if (ret)
		return ret;
	if (!block.noted && block_capacity(&block) <= CACHED_MAX)
		cache = cache_get(block.pool);
	block_detach(&block, 0);
	if (cache)
		keep_in_cache(cache, &block);
	else if (block_is_captured(&block))
		events_keep_captured(&block);
	else
		block_release(&block);
	pool_unlock(block.pool);
	return 0;
}

int block_free(void *ptr)
{
	struct call call;

	if (!ptr)
		return 0;
	call_enter_warm(&call);
	return call_leave(&call, free_locked(ptr));
}

static int take_slot(struct growth *growth, unsigned int size_class, struct block *block)
{
	struct pool *pool = growth->pool;
	struct cache *cache = cache_get(pool);
	struct slab *owned = NULL;
	struct slot slot;
	int ret;

	if (cache) {
		struct bin *bin = &cache->store->bins[size_class];

		ret = bin->top == bin->bottom ? cache_refill(cache, size_class) : 0;
		if (ret)
			return ret;
		slot = *--bin->top;
		pool->blocks_out--;
	} else {
		ret = slab_take(&pool->heap, &growth->source, size_class, &owned, &slot, 1);
		if (ret < 0)
			return ret;
		slab_disown(&pool->heap, &owned);
	}
	*block = (struct block){ .addr = (uintptr_t)slot.ptr, .pool = pool, .state = slot.state };
	return 0;
}

static inline int take_extent(struct growth *growth, size_t size, size_t align, struct block *block,
			      struct interval *zeroed)
{
	struct pool *pool = growth->pool;
	struct extent *extent;
	int ret;

	size = pool->dedicated ? align_up(size, EXTENT_STEP) : extent_size_for(size);
	/* A small block in the tail of a large island would keep all of that from being traded. */
	if (unlikely(size > pool->heap.roomy) && !pool->limit)
		size = align_up(size, pool->heap.step);
	ret = heap_alloc(&pool->heap, &growth->source, size, max_size(align, EXTENT_STEP), &extent,
			 zeroed);
	if (ret)
		return ret;
	index_add_block(extent);
	*block = (struct block){ .addr = extent->addr, .pool = pool, .extent = extent };
	return 0;
}

static inline __attribute__((always_inline)) int alloc_once(struct growth *growth, size_t size,
							    size_t align, uint64_t stream,
							    void **ptr, struct interval *zeroed)
{
	struct pool *pool = growth->pool;
	size_t last = (size - 1) | (align - !!align) | pool->align_mask;
	struct interval unused;
	struct block block;
	int ret;

	pool_assert_locked(pool);
	pool->limit_hit = pool->starved = false;
	pool->lacking = 0;
	if (last < SMALL_MAX && !pool->dedicated)
		ret = take_slot(growth, class_of(last), &block);
	else
		ret = take_extent(growth, size, align, &block, zeroed ?: &unused);
	if (ret)
		return ret;
	block_revive(&block, size, stream);
	*ptr = (void *)block.addr;
	return 0;
}

int block_alloc(struct growth *growth, size_t size, size_t align, uint64_t stream, void **ptr,
		struct interval *zeroed)
{
	return alloc_once(growth, size, align, stream, ptr, zeroed);
}

/* The part of a block of @size that the pool's free space cannot hold, at the least. */
static size_t shortfall(const struct pool *pool, size_t size)
{
	size_t unused = pool->held - min_size(pool->held, pool->live > 0 ? pool->live : 0);

	return size - min_size(size, unused);
}

static bool is_shortage(const struct pool *pool, int err)
{
	return err == -ENOMEM || (pool->starved && (err == -EMFILE || err == -ENFILE));
}

/* The arguments of an allocation that may have to be repeated. */
struct allocation {
	size_t size, align;
	uint64_t stream;
	void **ptr;
	struct interval *zeroed;
};

/* The pool has just refused the block with @ret, or has not been asked if that is 0. */
static int alloc_until_refused(struct pool *pool, int ret, const struct allocation *asked)
{
	unsigned int tries = 0;

	while (!ret || (is_shortage(pool, ret) &&
			pool_find_room(pool, shortfall(pool, asked->size), &tries))) {
		ret = pool_check_usable(pool) ?:
			      block_alloc(&pool->growth, asked->size, asked->align, asked->stream,
					  asked->ptr, asked->zeroed);
		if (!ret)
			return 0;
	}
	return ret;
}

static int alloc_again(struct pool *pool, void *asked)
{
	return alloc_until_refused(pool, 0, asked);
}

static __cold int alloc_harder(struct pool *pool, int ret, size_t size, size_t align,
			       uint64_t stream, void **ptr, struct interval *zeroed)
{
	struct allocation asked = { size, align, stream, ptr, zeroed };

	call_hold_cancel();
	ret = alloc_until_refused(pool, ret, &asked);
	ret = pool_wait_for_room(pool, ret, size, alloc_again, &asked);
	if (!ret)
		return 0;
	return fail_in(ret, "cannot allocate %s from pool \"%s\" on %s", size_text(size).s,
		       pool->name, node_text(pool->home.spec.node).s);
}

int block_check_request(size_t size, size_t align, void *const *ptr)
{
	if (!ptr)
		return fail(-EINVAL, "the place for the block's address is NULL; pass a void **");
	if (align & (align - 1))
		return fail(-EINVAL,
			    "alignment %zu is not a power of two; pass one, or 0 for the default",
			    align);
	if (size > BLOCK_MAX || align > BLOCK_MAX)
		return fail(
			-ENOMEM,
			"%zu bytes aligned to %zu do not fit the address space; check how the size was computed",
			size, align);
	return 0;
}

static inline int alloc_locked(struct berth_pool *handle, size_t size, size_t align,
			       uint64_t stream, void **ptr, struct interval *zeroed)
{
	struct pool *pool;
	int ret = block_check_request(size, align, ptr) ?: pool_enter(handle, &pool);

	if (ret)
		return ret;
	if (!size) {
		pool_unlock(pool);
		*ptr = NULL;
		return 0;
	}
	if (unlikely(pool->stream)) {
		pool_unlock(pool);
		events_reclaim(pool, false);
		ret = pool_enter(handle, &pool);
		if (ret)
			return ret;
	}
	if (unlikely(!pool->open ||
		     (ret = alloc_once(&pool->growth, size, align, stream, ptr, zeroed))))
		ret = alloc_harder(pool, ret, size, align, stream, ptr, zeroed);
	pool_unlock(pool);
	return ret;
}

int pool_alloc(struct berth_pool *handle, size_t size, size_t align, uint64_t stream, void **ptr,
	       struct interval *zeroed)
{
	struct call call;

	call_enter_warm(&call);
	return call_leave(&call, alloc_locked(handle, size, align, stream, ptr, zeroed));
}
