// SPDX-License-Identifier: MIT
/*
 * The fast paths: blocks to and from the calling thread's cache, with no lock
 * and no atomic instruction. Whatever is unusual, or wrong, goes to warm.c or block.c.
 */
#include "lib/pool/annotate.h"
#include "lib/pool/block.h"
#include "lib/pool/cache.h"

static inline int hand_out(struct cache *cache, void *block, size_t size, void **ptr)
{
	int64_t live = cache->live + size;

	cache->live = live;
	if (unlikely(live > cache->peak))
		cache->peak = live;
	annotate_usable((uintptr_t)block, size);
	cache_leave(cache);
	*ptr = block;
	return 0;
}

static __noinline int alloc_slowly(struct berth_pool *pool, size_t size, size_t align, void **ptr)
{
	if (size > SMALL_MAX && ptr && !(align & (align - 1)))
		return warm_alloc(pool, size, align, ptr);
	return pool_alloc(pool, size, align, 0, ptr, NULL);
}

int berth_alloc(struct berth_pool *pool, size_t size, size_t align, void **ptr)
{
	size_t mask = align - (align != 0), last;
	struct cache *cache;

	if (unlikely(!ptr || align & mask))
		return alloc_slowly(pool, size, align, ptr);
	cache = cache_at(handle_index(pool));
	if (unlikely(!cache || !cache_enter(cache)))
		return alloc_slowly(pool, size, align, ptr);
	/* A stale handle has the same index as the pool that came after it. */
	if (unlikely(cache->handle != pool))
		goto slowly;

	last = (size - 1) | mask | cache->align_mask;
	if (likely(last < SMALL_MAX)) {
		struct bin *bin = &cache->store->bins[class_of(last)];

		if (likely(bin->top != bin->bottom)) {
			struct slot *slot = --bin->top;
			void *block = slot->ptr;

			store_release(slot->state, size);
			return hand_out(cache, block, size, ptr);
		}
	} else if (last < CACHED_MAX) {
		size_t rounded = extent_size_for(size);
		struct shelf *shelf = cache_shelf(cache, rounded);
		struct extent *extent = shelf->count ? shelf->extents[shelf->count - 1] : NULL;

		if (extent && extent->size == rounded && !(extent->addr & mask)) {
			shelf->count--;
			store_release(&extent->asked, size);
			return hand_out(cache, (void *)extent->addr, size, ptr);
		}
	}
slowly:
	cache_leave(cache);
	return alloc_slowly(pool, size, align, ptr);
}

static inline int take_back(struct cache *cache, void *ptr, size_t size)
{
	annotate_unusable((uintptr_t)ptr, size);
	cache->live -= size;
	cache_leave(cache);
	return 0;
}

static inline int free_slot(struct slab *slab, void *ptr)
{
	size_t offset = (uintptr_t)ptr - load_relaxed(&slab->addr);
	size_t index = slab_slot(slab, offset);
	struct cache *cache = cache_at(load_relaxed(&slab->heap_slot));
	struct bin *bin;
	int32_t size;

	if (unlikely(index >= slab->nr_slots || index * slab->size != offset || !cache ||
		     !cache_enter(cache)))
		return block_free(ptr);
	/* Free is 0, and noted is negative. */
	size = load_relaxed(&slab->states[index]);
	bin = &cache->store->bins[slab->size_class];
	if (unlikely(size <= 0 || bin->top == bin->end)) {
		cache_leave(cache);
		return block_free(ptr);
	}
	store_release(&slab->states[index], 0);
	*bin->top++ = (struct slot){ ptr, &slab->states[index] };
	return take_back(cache, ptr, size);
}

static inline int free_extent(struct extent *extent, void *ptr)
{
	size_t size = load_acquire(&extent->asked);
	struct shelf *shelf;
	struct cache *cache;

	if (size - 1 >= CACHED_MAX || load_relaxed(&extent->addr) != (uintptr_t)ptr)
		return warm_free(extent, ptr);
	cache = cache_at(extent->heap->slot);
	if (unlikely(!cache || !cache_enter(cache)))
		return block_free(ptr);
	shelf = cache_shelf(cache, extent->size);
	if (shelf->count == shelf->capacity) {
		cache_leave(cache);
		return warm_free(extent, ptr);
	}
	store_release(&extent->asked, 0);
	shelf->extents[shelf->count++] = extent;
	return take_back(cache, ptr, size);
}

int berth_free(void *ptr)
{
	uintptr_t entry = index_entry((uintptr_t)ptr);

	if (likely(entry & INDEX_SLAB))
		return free_slot(entry_slab(entry), ptr);
	return entry ? free_extent((struct extent *)entry, ptr) : block_free(ptr);
}
