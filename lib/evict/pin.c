// SPDX-License-Identifier: MIT
/* Making sure of a pool, or of some of its bytes, before using them: pins and berth_await(). */
#include <stdio.h>

#include "lib/base/thread.h"
#include "lib/budget/queue.h"
#include "lib/evict/operation.h"
#include "lib/evict/room.h"

/* A waiter looks this often for what nobody announces, such as another program's exit. */
#define LOOK_NS (100 * NS_PER_MS)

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

static void add_pin(struct pool *pool)
{
	struct own_pins *own = own_pins;

	for (struct own_pins *at = own_pins; at < own_pins + ARRAY_SIZE(own_pins); at++) {
		if (at->handle == pool->handle) {
			own = at;
			break;
		}
		if (!at->count || (own->count && at->unpinned < own->unpinned))
			own = at;
	}
	if (own->handle != pool->handle || own->unpinned != last_unpin(pool) || !pool->pins)
		*own = (struct own_pins){ pool->handle, 0, last_unpin(pool) };
	own->count++;
	pool->pins++;
}

static void drop_pin(struct pool *pool)
{
	for (struct own_pins *own = own_pins; own < own_pins + ARRAY_SIZE(own_pins); own++)
		own->count -= own->handle == pool->handle && own->count;
	if (!--pool->pins)
		room_note_unpin(pool);
}

/* Whether this thread holds a pin. *@bytes gets its share of what is pinned under @key. */
static bool holds_pins(struct budget_key key, uint64_t *bytes)
{
	bool any = false;

	*bytes = 0;
	for (struct own_pins *own = own_pins; own < own_pins + ARRAY_SIZE(own_pins); own++) {
		struct pool *pool;

		if (!own->count || pool_enter(own->handle, &pool))
			continue;
		own->count =
			own->unpinned == last_unpin(pool) ? min_size(own->count, pool->pins) : 0;
		if (own->count)
			*bytes += budget_held_by(&pool->payer, key) / pool->pins * own->count;
		any |= own->count;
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

static int pin(struct berth_pool *handle)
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
	return pin(handle);
}

/* The most that @key's pools could ever hold together. */
static uint64_t capacity_of(struct budget_key key)
{
	const struct backend *backend = backend_of_node(key.node);
	uint64_t limit = budget_room(key, UINT64_MAX), unused, total;

	if (key.host || !backend->available || backend->available(key.node, &unused, &total))
		return limit;
	return min_size(limit, total);
}

/* What a waiter needs to know of its pool. */
struct demand {
	struct budget_key key;
	uint64_t bytes;	  /* That it holds under @key once it is restored. */
	uint64_t lacking; /* The part of those that it does not hold now. */
	bool over_limit;  /* Its own limit is too low, which no waiting mends. */
	char name[48];
};

static int measure(struct berth_pool *handle, struct demand *demand)
{
	const struct chunk *chunk;
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	*demand = (struct demand){ home_budget(&pool->home) };
	list_for_each_entry(chunk, &pool->chunks, link) {
		if (!budget_key_equal(demand->key, home_budget(&chunk->home)))
			continue;
		demand->bytes += chunk->map.size;
		demand->lacking += chunk->map.buffer ? 0 : chunk->map.size;
	}
	demand->over_limit = pool->limit && demand->bytes > pool->limit;
	snprintf(demand->name, sizeof(demand->name), "%.47s", pool->name);
	pool_unlock(pool);
	return 0;
}

/* Of waiters that have pinned so much that none of them can fit, the last to come gives up. */
static bool must_give_up(const struct queue_place *place, const struct queue_summary *queue)
{
	return queue->pinners > 1 && queue->last_pinner == place->ticket &&
	       queue->pinned + queue->least_needed > capacity_of(place->key);
}

/* Returns 1 if waiting longer makes sense, with the last error saying for what. */
static int try_in_queue(struct berth_pool *handle, struct queue_place *place, bool out_of_turn)
{
	struct queue_summary queue = queue_look(place->key);
	struct demand demand;
	int ret = measure(handle, &demand);

	if (ret)
		return ret;
	if (queue.first && queue.first < place->ticket && !out_of_turn)
		return fail(1, "pool \"%s\" is behind others that wait for room on %s", demand.name,
			    node_text(place->key.node).s);
	ret = pin(handle);
	if (ret != -ENOMEM)
		return ret;
	/* The restore has dropped the chunks that hold no block. */
	ret = measure(handle, &demand);
	if (ret)
		return ret;
	if (demand.over_limit || demand.bytes > capacity_of(place->key))
		return -ENOMEM;
	if (must_give_up(place, &queue))
		return fail_in(-EDEADLK,
			       "its waiters have pinned the room that they need, so unpin first");
	return 1;
}

DEFINE_CALL(berth_pool_pin_wait, struct berth_pool *, handle, int, timeout_ms)
{
	uint64_t deadline = timeout_ms < 0 ? UINT64_MAX : clock_ns() + timeout_ms * NS_PER_MS;
	struct queue_place place = { .ticket = queue_stamp() };
	struct demand demand;
	uint64_t pinned;
	bool out_of_turn, queued = false;
	int ret;

	if (timeout_ms < -1)
		return fail(-EINVAL, "the timeout is %d ms; give 0 or more, or -1 for none",
			    timeout_ms);
	ret = measure(handle, &demand);
	if (ret)
		return ret;
	place.key = demand.key;
	/* Those ahead of a thread that holds pins may be waiting for just those pins to end. */
	out_of_turn = holds_pins(place.key, &pinned);
	if (timeout_ms < 0 && demand.lacking) {
		place.pinned = pinned;
		place.needed = demand.lacking;
	}
	for (;;) {
		uint32_t mark = news_mark();
		uint64_t now;

		ret = try_in_queue(handle, &place, out_of_turn);
		now = clock_ns();
		if (ret <= 0 || now >= deadline)
			break;
		/* Only a thread that has to wait holds others up. */
		if (!queued)
			queue_enter(&place);
		queued = true;
		news_wait(mark, min_size(deadline - now, LOOK_NS));
	}
	if (queued)
		queue_leave(&place);
	return ret > 0 ? fail_in(-ETIMEDOUT, "no room came in %d ms", timeout_ms) : ret;
}

DEFINE_CALL(berth_pool_pin_lazy, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	if (pool->health == POOL_SOUND) {
		turn_cancel_automatic(pool);
		add_pin(pool);
	} else {
		ret = pool_refuse_health(pool);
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
		int ret = check_in_block(pool, range);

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
	if (load_relaxed(&pool->health) != POOL_SOUND)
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
