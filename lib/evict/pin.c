// SPDX-License-Identifier: MIT
/* Making sure of a pool, or of some of its bytes, before using them: pins and berth_await(). */
#include "lib/evict/pin.h"
#include "lib/evict/room.h"

/* The pins that this thread took on one pool. */
struct own_pins {
	struct berth_pool *handle;
	uint64_t count;
	uint64_t unpinned; /* Tells whether other threads have ended them all since. */
};

/* The pools that this thread pinned last. Only the order of waiters depends on them. */
static __thread struct own_pins own_pins[8];

static uint64_t last_unpin(const struct pool *pool)
{
	return pool->evict ? pool->evict->unpinned : 0;
}

/* The record of @pool, else a free one, else that of the pool whose pins began first. */
static struct own_pins *own_pins_for(const struct pool *pool)
{
	struct own_pins *spare = own_pins;

	for (struct own_pins *own = own_pins; own < own_pins + ARRAY_SIZE(own_pins); own++) {
		if (own->handle == pool->handle)
			return own;
		if (!own->count || (spare->count && own->unpinned < spare->unpinned))
			spare = own;
	}
	return spare;
}

static void add_pin(struct pool *pool)
{
	struct own_pins *own = own_pins_for(pool);

	if (own->handle != pool->handle || own->unpinned != last_unpin(pool) || !pool->pins)
		*own = (struct own_pins){ pool->handle, 0, last_unpin(pool) };
	own->count++;
	pool->pins++;
}

static void drop_pin(struct pool *pool)
{
	struct own_pins *own = own_pins_for(pool);

	if (own->handle == pool->handle && own->count)
		own->count--;
	if (!--pool->pins)
		room_note_unpin(pool);
}

bool thread_holds_pins(struct budget_key key, uint64_t *bytes)
{
	bool any = false;

	*bytes = 0;
	for (struct own_pins *own = own_pins; own < own_pins + ARRAY_SIZE(own_pins); own++) {
		struct pool *pool;

		if (!own->count || pool_enter(own->handle, &pool))
			continue;
		/* Other threads may have ended some of them. */
		own->count = min_size(own->count, pool->pins);
		if (own->unpinned != last_unpin(pool))
			own->count = 0;
		if (own->count) {
			*bytes += budget_held_by(&pool->payer, key) / pool->pins * own->count;
			any = true;
		}
		pool_unlock(pool);
	}
	return any;
}

/* The pin is taken in the turn, so that no automatic eviction can come between. */
static int restore_and_pin(struct operation *op)
{
	int ret = restore_run(op);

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

int pin_now(struct berth_pool *handle)
{
	struct operation op = { .change = { .kind = CHANGE_RESTORE, .whole = true },
				.run = restore_and_pin };
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	if (can_pin_at_once(pool)) {
		add_pin(pool);
	} else {
		turn_cancel_automatic(pool);
		ret = operation_submit(pool, &op, NULL);
	}
	pool_unlock(pool);
	return ret;
}

DEFINE_CALL(berth_pool_pin, struct berth_pool *, handle)
{
	return pin_now(handle);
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
