// SPDX-License-Identifier: MIT
/* Zeroed and resizing allocation. */
#include "lib/pool/block.h"
#include "lib/base/error.h"
#include "lib/pool/hooks.h"
#include "lib/driver/node.h"

/* Frees a block that the caller never got, keeping the reason. */
static int give_up(void *ptr, int err)
{
	struct saved_error cause;

	error_save(&cause);
	berth_free(ptr);
	error_restore(&cause);
	return err;
}

/* Skips new chunks that are zero already, which on the host also leaves them untouched. */
static int zero(uintptr_t addr, size_t size, struct zeroed zeroed)
{
	uintptr_t end = addr + size;
	int ret = 0;

	if (zeroed.start == zeroed.end || zeroed.start >= end)
		return berth_fill((void *)addr, 0, size);
	if (zeroed.start > addr)
		ret = berth_fill((void *)addr, 0, zeroed.start - addr);
	if (!ret && zeroed.end < end)
		ret = berth_fill((void *)zeroed.end, 0, end - zeroed.end);
	return ret;
}

int berth_calloc(struct berth_pool *pool, size_t count, size_t size, size_t align, void **ptr)
{
	struct zeroed zeroed = { 0, 0 };
	void *block = NULL;
	size_t bytes;
	int ret;

	if (__builtin_mul_overflow(count, size, &bytes))
		return fail(-ENOMEM, "%zu times %zu bytes overflows; check the count and the size",
			    count, size);
	ret = block_check_request(bytes, align, ptr);
	if (ret)
		return ret;
	if (bytes <= SMALL_MAX)
		ret = berth_alloc(pool, bytes, align, &block);
	else
		ret = pool_alloc(pool, bytes, align, 0, &block, &zeroed);
	if (ret)
		return ret;
	ret = zero((uintptr_t)block, bytes, zeroed);
	if (ret)
		return give_up(block, ret);
	*ptr = block;
	return 0;
}

static bool resize_in_place(struct block *block, size_t size, size_t align)
{
	struct berth_pool *pool = block->pool;
	size_t capacity = block_capacity(block), rounded = align_up(size, EXTENT_STEP);

	if (align && block->addr & (align - 1))
		return false;
	if (!block->extent) {
		if (size > capacity || (size < capacity / 2 && capacity > pool->align_mask + 1))
			return false;
	} else if (pool->dedicated) {
		if (align_up(size, index_chunk(block->addr)->home.traits.granule) != capacity)
			return false;
	} else if (rounded != capacity) {
		/* A note's claims follow the extent's chunks, so those must stay. */
		if (size <= SMALL_MAX || block->noted || !heap_resize(pool, block->extent, rounded))
			return false;
		index_add_block(block->extent);
	}
	block_set_size(block, size);
	return true;
}

static int carry_residency(void *to, const void *from)
{
	struct block old, new;
	int ret = block_enter(to, "berth_realloc", &new);

	if (ret)
		return ret;
	if (block_find(from, &old))
		ret = residency_copy(&new, &old);
	pool_unlock(new.pool);
	return ret;
}

/* Locked. The home of a block that has migrated on its own, or NULL. */
static const struct home *own_home(const struct block *block)
{
	const struct home *home = &index_chunk(block->addr)->home, *usual = &block->pool->home;

	if (home_where(home) == home_where(usual) && home->keeps == usual->keeps &&
	    home->spec.placement == usual->spec.placement)
		return NULL;
	return home;
}

/* Locked. New chunks come from the pool's home, so @home stands in for it meanwhile. */
static int alloc_at(struct berth_pool *pool, const struct home *home, size_t size, size_t align,
		    void **ptr)
{
	struct home usual = pool->home;
	struct extent *extent;
	struct zeroed unused;
	int ret;

	pool->home = *home;
	ret = heap_alloc(pool, align_up(size, EXTENT_STEP), max_size(align, EXTENT_STEP), &extent,
			 &unused);
	pool->home = usual;
	if (ret)
		return fail_in(ret, "cannot allocate %s from pool \"%s\" on %s", size_text(size).s,
			       pool->name, node_text(home->spec.node).s);
	index_add_block(extent);
	block_revive(&(struct block){ .addr = extent->addr, .pool = pool, .extent = extent }, size,
		     0);
	*ptr = (void *)extent->addr;
	return 0;
}

/* A new block where @old lives, which decides who can reach it. */
static int alloc_beside(const struct block *old, size_t size, size_t align, void **ptr)
{
	struct berth_pool *pool = old->pool;
	const struct home *home;
	int ret;

	if (!pool->dedicated)
		return berth_alloc(pool, size, align, ptr);
	do {
		pool_lock(pool);
		ret = pool_check_resident(pool);
		home = ret ? NULL : own_home(old);
		if (home)
			ret = alloc_at(pool, home, size, align, ptr);
		pool_unlock(pool);
	} while (ret == -ENOMEM && stream_reclaim(pool, true));
	return ret || home ? ret : berth_alloc(pool, size, align, ptr);
}

static int resize_by_copy(const struct block *old, size_t size, size_t align, void **ptr)
{
	void *new;
	int ret = alloc_beside(old, size, align, &new);

	if (ret)
		return ret;
	ret = berth_copy(new, *ptr, min_size(size, old->size));
	if (!ret && old->noted)
		ret = carry_residency(new, *ptr);
	if (!ret)
		ret = berth_free(*ptr);
	if (ret)
		return give_up(new, ret);
	*ptr = new;
	return 0;
}

static int check_resizable(struct berth_pool *pool, const struct block *block, size_t size)
{
	const struct note *note = note_find(block);

	if (pool && pool != block->pool)
		return fail(-EINVAL, "the block at %p is from pool \"%s\"; pass that pool, or NULL",
			    (void *)block->addr, block->pool->name);
	if (size && note && note->exports)
		return fail(-EBUSY, "the block at %p is exported; unexport it before resizing it",
			    (void *)block->addr);
	return size ? pool_check_resident(block->pool) : 0;
}

int berth_realloc(struct berth_pool *pool, size_t size, size_t align, void **ptr)
{
	struct block block;
	bool done;
	int ret;

	ret = block_check_request(size, align, ptr);
	if (ret)
		return ret;
	if (!*ptr)
		return berth_alloc(pool, size, align, ptr);
	ret = block_enter(*ptr, "berth_realloc", &block);
	if (ret)
		return ret;
	ret = check_resizable(pool, &block, size);
	done = ret || (size && resize_in_place(&block, size, align));
	pool_unlock(block.pool);
	if (done)
		return ret;
	if (size)
		return resize_by_copy(&block, size, align, ptr);
	ret = berth_free(*ptr);
	if (!ret)
		*ptr = NULL;
	return ret;
}
