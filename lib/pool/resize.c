// SPDX-License-Identifier: MIT
/* Zeroed and resizing allocation. */
#include "lib/base/call.h"
#include "lib/base/error.h"
#include "lib/driver/node.h"
#include "lib/pool/block.h"
#include "lib/pool/events.h"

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
static int zero(uintptr_t addr, size_t size, struct interval zeroed)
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

DEFINE_CALL(berth_calloc, struct berth_pool *, pool, size_t, count, size_t, size, size_t, align,
	    void **, ptr)
{
	struct interval zeroed = { 0, 0 };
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
	struct pool *pool = block->pool;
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
		/* A note's residences follow the extent's chunks, so those must stay. */
		if (size <= SMALL_MAX || block->noted || home_check_size(&pool->home, rounded) ||
		    !heap_resize(&pool->heap, &pool->growth.source, block->extent, rounded))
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

static int alloc_at(struct pool *pool, const struct home *home, size_t size, size_t align,
		    void **ptr)
{
	struct growth growth;
	int ret;

	growth_init(&growth, pool, home, GROW_BACKED);
	ret = block_alloc(&growth, size, align, 0, ptr, NULL);
	if (ret)
		error_prefix("cannot allocate %s from pool \"%s\" on %s", size_text(size).s,
			     pool->name, node_text(home->spec.node).s);
	return ret;
}

/* A new block where @old lives, which decides who can reach it. */
static int alloc_beside(const struct block *old, size_t size, size_t align, void **ptr)
{
	struct pool *pool = old->pool;
	const struct home *home;
	int ret;

	if (!pool->dedicated)
		return berth_alloc(pool->handle, size, align, ptr);
	do {
		pool_lock(pool);
		ret = pool_check_usable(pool);
		home = ret ? NULL : own_home(old);
		if (home)
			ret = alloc_at(pool, home, size, align, ptr);
		pool_unlock(pool);
	} while (ret == -ENOMEM && events_reclaim(pool, true));
	return ret || home ? ret : berth_alloc(pool->handle, size, align, ptr);
}

static int resize_by_copy(const struct block *old, size_t size, size_t align, void **ptr)
{
	void *new;
	int ret = alloc_beside(old, size, align, &new);

	if (ret)
		return ret;
	ret = berth_copy(new, *ptr, min_size(size, old->size));
	if (ret)
		goto out_free;
	ret = old->noted ? carry_residency(new, *ptr) : 0;
	if (ret)
		goto out_free;
	ret = berth_free(*ptr);
	if (ret)
		goto out_free;
	*ptr = new;
	return 0;

out_free:
	return give_up(new, ret);
}

static int prepare_resize(const struct berth_pool *handle, struct block *block, size_t size)
{
	const struct note *note = note_find(block);
	struct pool *pool = block->pool;

	if (handle && handle != pool->handle)
		return fail(-EINVAL, "the block at %p is from pool \"%s\"; pass that pool, or NULL",
			    (void *)block->addr, pool->name);
	if (!size)
		return 0;
	if (note && note->exports)
		return fail(-EBUSY, "the block at %p is exported; unexport it before resizing it",
			    (void *)block->addr);
	if (note && note->sparse)
		return fail(-EINVAL, "the block at %p is sparse; use berth_commit() to grow it",
			    (void *)block->addr);
	return pool_check_usable(pool) ?:
		       pool_check_bytes(pool, block->addr, block_capacity(block), false);
}

DEFINE_CALL(berth_realloc, struct berth_pool *, pool, size_t, size, size_t, align, void **, ptr)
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
	ret = prepare_resize(pool, &block, size);
	/* A sealed block moves, so that it keeps its seal if the call fails. */
	done = ret || (size && !block_is_sealed(&block) && resize_in_place(&block, size, align));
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
