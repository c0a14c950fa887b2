// SPDX-License-Identifier: MIT
/* Making sure of a pool, or of some of its bytes, before using them: pins and berth_await(). */
#include "lib/evict/pin.h"
#include "lib/evict/pinners.h"

/* The pin is taken in the turn, so that no automatic eviction can come between. */
static int restore_and_pin(struct operation *op)
{
	int ret = restore_now(op);

	if (!ret)
		add_pin(operation_pool(op));
	return ret;
}

/* A turn that is under way looks for pins again after its callbacks. */
static bool can_pin_at_once(struct pool *pool)
{
	return pool->open && (pool->pins || holding_is_ours(&pool->turn_holder) ||
			      (!turn_current(pool) && !pool->remap_owed));
}

int pin_now(struct pool *pool, struct room_survey *survey)
{
	struct operation op = {
		.change = { .turn.overtakes = true, .kind = CHANGE_RESTORE, .whole = true },
		.run = restore_and_pin,
		.survey = survey
	};

	if (can_pin_at_once(pool)) {
		add_pin(pool);
		return 0;
	}
	turn_cancel_automatic(pool);
	return operation_submit(pool, &op, NULL);
}

DEFINE_CALL(berth_pool_pin_lazy, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	/* A migration has looked for pins by now, and takes each chunk away for a moment. */
	ret = pool_wait_for_migration(pool);
	if (!ret && pool->health != POOL_SOUND)
		ret = pool_refuse_health(pool);
	if (!ret) {
		turn_cancel_automatic(pool);
		add_pin(pool);
	}
	pool_unlock(pool);
	return ret;
}

DEFINE_CALL(berth_pool_unpin, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	if (!pool->pins)
		ret = fail(-EINVAL, "pool \"%s\" is not pinned; unpin once for each pin",
			   pool->name);
	else
		drop_pin(pool);
	pool_unlock(pool);
	return ret;
}

static int check_in_block(const struct pool *pool, const struct berth_range *range)
{
	uintptr_t addr = (uintptr_t)range->addr;
	struct block block;

	if (!block_find(range->addr, &block) || block.pool != pool)
		return fail(-EINVAL, "the block at %p was freed during this call", range->addr);
	if (range->size > block.addr + block.size - addr)
		return fail(-EINVAL,
			    "%zu bytes at %p run past their block of %zu bytes at %p; shorten them",
			    range->size, range->addr, block.size, (void *)block.addr);
	return 0;
}

/* Tells a running restore which chunks to bring first. Returns how many are absent, or an errno. */
static int ask_for_chunks(struct pool *pool, const struct berth_range *range)
{
	struct operation *restoring = pool->evict ? pool->evict->restoring : NULL;
	uintptr_t at = (uintptr_t)range->addr, end = at + range->size;
	int absent = 0;

	for (struct chunk *chunk; at < end; at = chunk_end(chunk)) {
		chunk = index_chunk(at);
		if (!chunk)
			return fail(-EFAULT, "%p is not committed; call berth_commit() first",
				    (void *)at);
		if (restoring && chunk->state == CHUNK_LOADING)
			restore_want(restoring, chunk);
		absent += chunk->state != CHUNK_PRESENT || chunk_is_changing(chunk);
	}
	return absent;
}

static int restore_range(struct pool *pool, struct berth_range *range)
{
	struct operation op = { .change.kind = CHANGE_RESTORE, .ranges = range, .range_count = 1 };
	int ret = turn_take(pool, &op.change.turn);

	if (ret)
		return ret;
	ret = restore_run(&op);
	turn_end(&op.change.turn);
	return ret;
}

/*
 * It takes a turn of its own only if no other is queued. One that is may be the restore that
 * brings these bytes, and to queue behind that would be to wait for all of it.
 */
static int await_locked(struct pool *pool, struct berth_range *range)
{
	for (;;) {
		int ret = pool_wait_for_migration(pool) ?: check_in_block(pool, range);

		if (ret)
			return ret;
		if (pool->health != POOL_SOUND && !pool->change)
			return pool_refuse_health(pool);
		ret = ask_for_chunks(pool, range);
		if (ret <= 0)
			return ret;
		if (!turn_current(pool))
			return restore_range(pool, range);
		turn_cancel_automatic(pool);
		ret = pool_wait_for_turn(pool);
		if (ret)
			return ret;
	}
}

static __noinline int await_slowly(const void *ptr, size_t size)
{
	struct berth_range range = { (void *)ptr, size };
	struct block block;
	struct call call;
	int ret;

	if (!size)
		return 0;
	call_enter(&call);
	ret = block_enter_within(ptr, &block);
	if (!ret) {
		ret = await_locked(block.pool, &range);
		pool_unlock(block.pool);
	}
	return call_leave(&call, ret);
}

/* The chunks of a live block stay where they are, so this needs no lock. */
static bool is_present(const struct pool *pool, uintptr_t at, uintptr_t end)
{
	const struct chunk *chunk;

	if (likely(load_acquire(&pool->open) && !load_relaxed(&pool->has_sparse)))
		return true;
	if (load_relaxed(&pool->health) != POOL_SOUND || load_acquire(&pool->migrating))
		return false;
	while (at < end && (chunk = index_chunk(at)) &&
	       load_acquire(&chunk->state) == CHUNK_PRESENT)
		at = chunk_end(chunk);
	return at >= end;
}

int berth_await(const void *ptr, size_t size)
{
	uintptr_t addr = (uintptr_t)ptr;
	struct block block;

	if (likely(block_find(ptr, &block) && size <= block.addr + block.size - addr &&
		   is_present(block.pool, addr, addr + size)))
		return 0;
	return await_slowly(ptr, size);
}
