// SPDX-License-Identifier: MIT
/* Allocating and freeing under the pool's lock. */
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/pool/hooks.h"
#include "lib/driver/node.h"
#include "lib/pool/trace.h"

/* Pools that evict each other could otherwise go round for ever. */
#define ROOM_TRIES 64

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

void block_detach(struct block *block, uint64_t stream)
{
	struct berth_pool *pool = block->pool;

	if (block->extent)
		store_release(&block->extent->asked, 0);
	else
		store_release(block->state, 0);
	pool->blocks_out--;
	cache_count_live(pool, -(int64_t)block->size);
	trace_free(block->addr, stream);
	if (unlikely(pool->state != POOL_RESIDENT))
		evict_block_freed(pool, block->addr, block->size);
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
	struct berth_pool *pool = block->pool;
	struct note *note = block->noted ? note_find(block) : NULL;
	bool ready = true;

	if (note) {
		ready = residency_drop(block, note);
		note_free(pool, note);
	}
	if (pool->state == POOL_RESIDENT)
		annotate_unusable(block->addr, block_capacity(block));
	if (!block->extent) {
		slab_give(pool, (void *)block->addr);
		return;
	}
	index_remove_block(block->extent);
	heap_free(pool, block->extent, !ready);
	/* Its buffer is never used again, so that no later block shows its bytes. */
	if (pool->dedicated && !pool_changing(pool) && !pool->stranded)
		heap_release_island(pool, block->addr);
}

static void keep_in_cache(struct cache *cache, const struct block *block)
{
	if (block->extent) {
		struct shelf *shelf = cache_shelf(cache, block->extent->size);

		if (shelf->count == shelf->room)
			cache_clear_shelf(block->pool, shelf, 1);
		shelf->extents[shelf->count++] = block->extent;
	} else {
		struct bin *bin = &cache->bins[block->slab->size_class];

		if (bin->top == bin->end)
			cache_halve(cache, block->slab->size_class);
		*bin->top++ = (struct slot){ (void *)block->addr, block->state };
	}
	block->pool->blocks_out++;
	annotate_unusable(block->addr, block->size);
}

int block_free(void *ptr)
{
	struct cache *cache = NULL;
	struct block block;
	struct note *note;
	int ret;

	if (!ptr)
		return 0;
	ret = block_enter(ptr, "berth_free", &block);
	if (ret)
		return ret;
	note = block.noted ? note_find(&block) : NULL;
	if (!note && block_capacity(&block) <= CACHED_MAX)
		cache = cache_get(block.pool);
	block_detach(&block, 0);
	if (cache)
		keep_in_cache(cache, &block);
	else if (note && note->captured)
		stream_keep_captured(&block);
	else
		block_release(&block);
	pool_unlock(block.pool);
	return 0;
}

static int take_slot(struct berth_pool *pool, unsigned int size_class, struct block *block)
{
	struct cache *cache = cache_get(pool);
	struct slab *owned = NULL;
	struct slot slot;
	int ret;

	if (cache) {
		struct bin *bin = &cache->bins[size_class];

		ret = bin->top == bin->bottom ? cache_refill(cache, size_class) : 0;
		if (ret)
			return ret;
		slot = *--bin->top;
		pool->blocks_out--;
	} else {
		ret = slab_take(pool, size_class, &owned, &slot, 1);
		if (ret < 0)
			return ret;
		slab_disown(pool, &owned);
	}
	*block = (struct block){ .addr = (uintptr_t)slot.ptr, .pool = pool, .state = slot.state };
	return 0;
}

static int take_block(struct berth_pool *pool, size_t size, size_t align, struct block *block,
		      struct zeroed *zeroed)
{
	size_t last = (size - 1) | (align - 1) | pool->align_mask;
	struct extent *extent;
	struct zeroed unused;
	int ret;

	if (last < SMALL_MAX && !pool->dedicated)
		return take_slot(pool, class_of(last), block);
	size = pool->dedicated ? align_up(size, EXTENT_STEP) : extent_size_for(size);
	ret = heap_alloc(pool, size, max_size(align, EXTENT_STEP), &extent,
			 zeroed ? zeroed : &unused);
	if (ret)
		return ret;
	index_add_block(extent);
	*block = (struct block){ .addr = extent->addr, .pool = pool, .extent = extent };
	return 0;
}

static int try_alloc(struct berth_pool *pool, size_t size, size_t align, uint64_t stream,
		     void **ptr, struct zeroed *zeroed)
{
	struct block block;
	int ret;

	if (zeroed)
		*zeroed = (struct zeroed){ 0, 0 };
	ret = pool->state == POOL_RESIDENT ? 0 : pool_check_resident(pool);
	if (ret)
		return ret;
	pool->limit_hit = false;
	ret = take_block(pool, size, align, &block, zeroed);
	if (ret)
		return ret;
	block_revive(&block, size, stream);
	*ptr = (void *)block.addr;
	return 0;
}

/* What the pool can free by itself. Under its own limit, idle chunks go only as needed. */
static void give_up_slack(struct berth_pool *pool)
{
	caches_stop(pool);
	caches_drain(pool);
	caches_resume(pool);
	if (!pool->limit_hit) {
		heap_release_idle(pool, SIZE_MAX);
		backing_retry(pool);
	}
}

/* What takes waiting or other pools, and so drops the lock. True if anything came back. */
static bool wait_for_room(struct berth_pool *pool, size_t size, int *evictions)
{
	bool deferred = pool->stream, own_limit = pool->limit_hit, freed;
	struct saved_error cause;

	error_save(&cause);
	pool_unlock(pool);
	freed = (deferred && stream_reclaim(pool, true)) ||
		(!own_limit && ++*evictions < ROOM_TRIES && evict_make_room(pool, size));
	pool_lock(pool);
	error_restore(&cause);
	return freed;
}

static __cold int alloc_harder(struct berth_pool *pool, size_t size, size_t align, uint64_t stream,
			       void **ptr, struct zeroed *zeroed)
{
	int ret, evictions = 0;

	do {
		if (pool->state == POOL_RESIDENT)
			give_up_slack(pool);
		ret = try_alloc(pool, size, align, stream, ptr, zeroed);
	} while (ret == -ENOMEM && wait_for_room(pool, size, &evictions));
	return ret;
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

int pool_alloc(struct berth_pool *pool, size_t size, size_t align, uint64_t stream, void **ptr,
	       struct zeroed *zeroed)
{
	int ret = block_check_request(size, align, ptr);

	if (!ret)
		ret = pool_enter(pool);
	if (ret)
		return ret;
	if (!size) {
		pool_unlock(pool);
		*ptr = NULL;
		return 0;
	}
	if (unlikely(pool->stream)) {
		pool_unlock(pool);
		stream_reclaim(pool, false);
		pool_lock(pool);
	}
	align += !align;
	ret = try_alloc(pool, size, align, stream, ptr, zeroed);
	if (unlikely(ret == -ENOMEM))
		ret = alloc_harder(pool, size, align, stream, ptr, zeroed);
	if (unlikely(ret))
		error_prefix("cannot allocate %s from pool \"%s\" on %s", size_text(size).s,
			     pool->name, node_text(pool->home.spec.node).s);
	pool_unlock(pool);
	return ret;
}

static int walk_slab(struct slab *slab, int (*fn)(void *data, uintptr_t addr, size_t size),
		     void *data)
{
	int ret = 0;

	for (size_t i = 0; i < slab->nr_slots && !ret; i++)
		if (slab->states[i])
			ret = fn(data, slab->addr + i * slab->size, slab->states[i] & ~SLOT_NOTED);
	return ret;
}

int pool_walk_live(struct berth_pool *pool, int (*fn)(void *data, uintptr_t addr, size_t size),
		   void *data)
{
	struct range *range;
	int ret = 0;

	list_for_each_entry(range, &pool->ranges, link) {
		for (struct extent *extent = range->first; extent && !ret; extent = extent->next) {
			if (extent->kind == EXTENT_SLAB)
				ret = walk_slab(extent->slab, fn, data);
			else if (extent->asked)
				ret = fn(data, extent->addr, extent->asked & ~BLOCK_NOTED);
		}
	}
	return ret;
}
