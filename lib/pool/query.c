// SPDX-License-Identifier: MIT
/* From an address to its block, without a lock. */
#include "lib/base/error.h"
#include "lib/base/sized.h"
#include "lib/pool/block.h"

/*
 * A live block's records do not change, so its bytes are always found. For any
 * other address the record may be in reuse; loading again what was relied on
 * keeps fields of two lives from passing as one block.
 */
static inline bool slab_holds(struct slab *slab, uintptr_t addr, struct block *block)
{
	uintptr_t start = load_acquire(&slab->addr);
	size_t index = slab_slot(slab, addr - start);
	uint32_t state;

	if (addr - start >= INDEX_CELL || index >= slab->nr_slots)
		return false;
	state = load_acquire(&slab->states[index]);
	*block = (struct block){
		.addr = start + index * slab->size,
		.size = state & ~SLOT_NOTED,
		.pool = heap_pool(load_acquire(&slab->heap)),
		.slab = slab,
		.state = &slab->states[index],
		.noted = state & SLOT_NOTED,
	};
	return addr - block->addr < block->size && load_acquire(&slab->addr) == start;
}

static inline bool extent_holds(struct extent *extent, uintptr_t addr, struct block *block)
{
	uint32_t seq;
	size_t asked;

	if (!extent)
		return false;
	seq = load_acquire(&extent->seq);
	asked = load_acquire(&extent->asked);
	*block = (struct block){
		.addr = load_acquire(&extent->addr),
		.size = asked & ~BLOCK_NOTED,
		.pool = heap_pool(load_acquire(&extent->heap)),
		.extent = extent,
		.noted = asked & BLOCK_NOTED,
	};
	return addr - block->addr < block->size && load_acquire(&extent->seq) == seq;
}

static inline __attribute__((always_inline)) bool find(uintptr_t addr, struct block *block)
{
	uintptr_t entry = index_entry(addr);

	if (entry & INDEX_SLAB)
		return slab_holds(entry_slab(entry), addr, block);
	return extent_holds((struct extent *)entry, addr, block) ||
	       extent_holds(index_block_before(addr), addr, block);
}

bool block_find(const void *ptr, struct block *block)
{
	return find((uintptr_t)ptr, block);
}

static __cold int fail_not_a_block(const void *ptr, const char *call)
{
	struct block block;

	if (block_find(ptr, &block))
		return fail(-EINVAL,
			    "%s(%p): that is %zu bytes into the block at %p; pass its start", call,
			    ptr, (size_t)((uintptr_t)ptr - block.addr), (void *)block.addr);
	if (index_chunk((uintptr_t)ptr))
		return fail(
			-EINVAL,
			"%s(%p): that is in a pool, but no live block is there; it may have been freed already",
			call, ptr);
	return fail(
		-EINVAL,
		"%s(%p): that is not a live block of any pool; pass what berth_alloc() returned, and free it once",
		call, ptr);
}

/* Returns 0 with the pool locked, an errno, or 1 if there is no such block. */
static inline __attribute__((always_inline)) int enter(uintptr_t addr, bool at_start,
						       struct block *block)
{
	struct pool *pool;
	int ret = 1;

	if (!find(addr, block) || (at_start && block->addr != addr))
		return 1;
	pool = block->pool;
	pool_lock(pool);
	/* Another thread may have freed the block while this one waited. */
	if (unlikely(pool->health == POOL_FORKED))
		ret = pool_refuse_health(pool);
	else if (find(addr, block) && (!at_start || block->addr == addr) && block->pool == pool)
		return 0;
	pool_unlock(pool);
	return ret;
}

int block_enter(const void *ptr, const char *call, struct block *block)
{
	int ret = enter((uintptr_t)ptr, true, block);

	return ret > 0 ? fail_not_a_block(ptr, call) : ret;
}

int block_enter_within(const void *ptr, struct block *block)
{
	int ret = enter((uintptr_t)ptr, false, block);

	if (ret > 0)
		return fail(-EINVAL, "%p is in no live block; pass memory from berth_alloc()", ptr);
	return ret;
}

/* A dedicated block may have migrated on its own. */
static inline uint64_t block_where(const struct block *block)
{
	const struct chunk *chunk = NULL;

	if (block->extent && load_relaxed(&block->pool->dedicated))
		chunk = index_chunk(block->addr);
	return load_acquire(chunk ? &chunk->where : &block->pool->where);
}

static inline void fill_info(struct berth_ptr_info *info, const struct block *block)
{
	uint64_t where = block_where(block);

	info->base = (void *)block->addr;
	info->size = block->size;
	info->pool = load_relaxed(&block->pool->handle);
	info->node = (uint32_t)where;
	info->memory = where >> 32;
}

static __cold __noinline int query_slowly(const void *ptr, struct berth_ptr_info *info)
{
	struct berth_ptr_info full = { 0 };
	struct block block;
	int ret = sized_can_out(info);

	if (ret)
		return ret;
	if (!block_find(ptr, &block))
		return fail(-ENOENT,
			    "%p is in no live block; it is foreign, freed or past a block's end",
			    ptr);
	fill_info(&full, &block);
	return sized_out(info, &full);
}

int berth_query(const void *ptr, struct berth_ptr_info *info)
{
	struct block block;

	if (unlikely(!info || info->sz != sizeof(*info) || !find((uintptr_t)ptr, &block)))
		return query_slowly(ptr, info);
	fill_info(info, &block);
	return 0;
}
