// SPDX-License-Identifier: MIT
/* berth_copy() and berth_fill(): finding out what each end is, and keeping it so meanwhile. */
#include "lib/base/call.h"
#include "lib/pool/events.h"

/* The source or the destination. */
struct operand {
	uintptr_t addr;
	size_t size;
	bool write;
	struct pool *pool; /* NULL if it is in no block. */
	struct berth_pool *handle;
	struct endpoint part;		   /* The part that is being copied. */
	const struct pool_events *locator; /* The feature that holds @part, or NULL. */
};

static int operand_init(struct operand *operand, const void *ptr, size_t size, bool write)
{
	const char *role = write ? "destination" : "source";
	uintptr_t addr = (uintptr_t)ptr;
	struct block block;

	*operand = (struct operand){ addr, size, write };
	if (!ptr || addr + size < addr)
		return fail(-EINVAL, "the %s, %zu bytes at %p, is not a range of memory", role,
			    size, ptr);
	if (!block_find(ptr, &block)) {
		if (index_chunk(addr))
			return fail(-EINVAL,
				    "the %s %p is in a pool, but in no live block; was it freed?",
				    role, ptr);
		return 0;
	}
	if (size > block.addr + block.size - addr)
		return fail(
			-EINVAL,
			"the %s, %zu bytes at %p, runs past its block of %zu bytes at %p; shorten it",
			role, size, ptr, block.size, (void *)block.addr);
	operand->pool = block.pool;
	operand->handle = load_relaxed(&block.pool->handle);
	return 0;
}

/* Returns 1 if it would have to wait, and may not. */
static int hold_locked(const struct operand *operand, bool may_wait)
{
	struct pool *pool = operand->pool;
	struct block block;
	int ret;

	if (!may_wait && pool_bytes_are_busy(pool, operand->addr, operand->size))
		return 1;
	ret = pool_check_bytes(pool, operand->addr, operand->size, false);
	if (ret)
		return ret;
	if (operand->write && pool->sealed_bytes && block_find((void *)operand->addr, &block) &&
	    block_is_sealed(&block))
		return fail(-EPERM, "the block at %p is sealed; berth_unseal() it before writing",
			    (void *)block.addr);
	pool_hold(pool, operand->addr, operand->size);
	return 0;
}

static int hold(const struct operand *operand, bool may_wait)
{
	struct pool *pool;
	int ret;

	if (!operand->pool)
		return 0;
	ret = pool_enter(operand->handle, &pool);
	if (ret)
		return ret;
	ret = hold_locked(operand, may_wait);
	pool_unlock(pool);
	return ret;
}

static void unhold(const struct operand *operand, int result)
{
	if (!operand->pool)
		return;
	pool_lock(operand->pool);
	if (result == -EIO)
		pool_lose(operand->pool);
	pool_unhold(operand->pool, operand->addr, operand->size);
	pool_unlock(operand->pool);
}

/* Waiting for one while holding the other could block the very change that is waited for. */
static int hold_both(const struct operand *first, const struct operand *second)
{
	for (;;) {
		const struct operand *held = first;
		int ret = hold(first, true);

		if (ret)
			return ret;
		ret = hold(second, false);
		if (ret)
			unhold(first, 0);
		if (ret <= 0)
			return ret;
		first = second;
		second = held;
	}
}

/* Writing to a held block's untouched host pages faults them in, which the kernel never refuses. */
static int claim_room(const struct operand *dst, struct room_claim *claim)
{
	*claim = (struct room_claim){ 0 };
	if (!dst->pool)
		return 0;
	return home_claim_room(&index_chunk(dst->addr)->home, (void *)dst->addr, dst->size, false,
			       claim);
}

static int locate(struct operand *operand, size_t offset)
{
	uintptr_t addr = operand->addr + offset;

	if (operand->pool) {
		operand->part = chunk_endpoint(addr, operand->size - offset);
		return 0;
	}
	operand->part = (struct endpoint){ (void *)addr, operand->size - offset };
	return events_locate(&operand->part, operand->write, &operand->locator);
}

static void unlocate(struct operand *operand)
{
	if (operand->locator)
		operand->locator->unlocate(&operand->part);
	operand->locator = NULL;
}

static int copy_part(struct copy_batch *batch, struct operand *dst, struct operand *src,
		     size_t offset)
{
	int ret = locate(dst, offset) ?: locate(src, offset);

	if (ret)
		goto out;
	ret = copy_add(batch, &dst->part, &src->part);
	/* Memory in no pool is held for only one part at a time. */
	if (!ret && (dst->locator || src->locator))
		ret = copy_flush(batch);
out:
	unlocate(dst);
	unlocate(src);
	return ret;
}

static int copy_operands(struct operand *dst, struct operand *src)
{
	struct copy_batch batch;

	batch.backend = NULL;
	batch.count = 0;
	for (size_t done = 0; done < dst->size; done += min_size(dst->part.size, src->part.size)) {
		int ret = copy_part(&batch, dst, src, done);

		if (ret)
			return ret;
	}
	return copy_flush(&batch);
}

DEFINE_CALL(berth_copy, void *, dst_ptr, const void *, src_ptr, size_t, size)
{
	struct room_claim room;
	struct operand dst, src;
	int ret;

	if (!size)
		return 0;
	ret = operand_init(&dst, dst_ptr, size, true) ?: operand_init(&src, src_ptr, size, false);
	if (ret)
		return ret;
	if (dst.addr < src.addr + size && src.addr < dst.addr + size)
		return fail(-EINVAL,
			    "the %zu bytes at %p and at %p overlap; copy through a third block",
			    size, dst_ptr, src_ptr);
	ret = hold_both(&dst, &src);
	if (ret)
		return ret;
	ret = claim_room(&dst, &room) ?: copy_operands(&dst, &src);
	host_room_release(&room);
	unhold(&dst, ret);
	unhold(&src, ret);
	return ret;
}

DEFINE_CALL(berth_fill, void *, ptr, int, byte, size_t, size)
{
	struct room_claim room;
	struct operand dst;
	int ret;

	if (!size)
		return 0;
	ret = operand_init(&dst, ptr, size, true) ?: hold(&dst, true);
	if (ret)
		return ret;
	ret = claim_room(&dst, &room);
	for (size_t done = 0; done < size && !ret; done += dst.part.size) {
		ret = locate(&dst, done) ?: endpoint_fill(&dst.part, byte);
		unlocate(&dst);
	}
	host_room_release(&room);
	unhold(&dst, ret);
	return ret;
}
