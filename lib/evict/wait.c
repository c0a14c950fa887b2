// SPDX-License-Identifier: MIT
/* Waiting for room. Waiters queue for their pool's budget, and only the first tries to pin. */
#include <stdio.h>

#include "lib/base/thread.h"
#include "lib/budget/queue.h"
#include "lib/evict/pin.h"
#include "lib/pool/pool.h"

/* A waiter looks this often for what nobody announces, such as another program's exit. */
#define LOOK_NS (100 * NS_PER_MS)
/* How long a thread keeps its place while it holds pins on other devices. */
#define COURTESY_NS (1000 * NS_PER_MS)

#define KEEP_WAITING 1

/* What a waiter needs to know of its pool. */
struct demand {
	struct budget_key key;
	uint64_t bytes;	  /* What it holds under @key once it is restored. */
	uint64_t lacking; /* The part of that which it does not hold now. */
	bool over_limit;  /* Its own limit is too low, which no waiting mends. */
	char name[48];
};

struct room_waiter {
	struct berth_pool *handle;
	struct demand demand;
	struct queue_place place;
	uint64_t out_of_turn_ns; /* From this time on, it tries even if others are ahead. */
};

/* The most that @key's pools could ever hold together. */
static uint64_t capacity_of(struct budget_key key)
{
	const struct backend *backend = backend_of_node(key.node);
	uint64_t limit = budget_room(key, UINT64_MAX), unused, total;

	if (key.host || !backend->available || backend->available(key.node, &unused, &total))
		return limit;
	return min_size(limit, total);
}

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

static int waiter_init(struct room_waiter *waiter, struct berth_pool *handle, bool for_ever)
{
	uint64_t pinned;
	int ret;

	*waiter = (struct room_waiter){ handle, .place.ticket = queue_stamp(),
					.out_of_turn_ns = UINT64_MAX };
	ret = measure(handle, &waiter->demand);
	if (ret)
		return ret;
	waiter->place.key = waiter->demand.key;
	/*
	 * Those ahead may be waiting for this thread's pins to end. Pins on other devices hold
	 * them up only by way of further waiters, which is rare, so the thread first waits a while.
	 */
	if (thread_holds_pins(waiter->place.key, &pinned))
		waiter->out_of_turn_ns = pinned ? 0 : clock_ns() + COURTESY_NS;
	if (for_ever && waiter->demand.lacking) {
		waiter->place.pinned = pinned;
		waiter->place.needed = waiter->demand.lacking;
	}
	return 0;
}

/* Says what follows from a pin that found no room. The last error stays that of the pin. */
static int judge_refusal(struct room_waiter *waiter, const struct queue_summary *queue)
{
	struct queue_place *place = &waiter->place;
	uint64_t capacity = capacity_of(place->key);
	/* The restore has dropped the chunks that hold no block. */
	int ret = measure(waiter->handle, &waiter->demand);

	if (ret)
		return ret;
	if (waiter->demand.over_limit || waiter->demand.bytes > capacity)
		return -ENOMEM;
	/* Of waiters that have pinned so much that none can fit, the last to come gives up. */
	if (queue->pinners > 1 && queue->last_pinner == place->ticket &&
	    queue->pinned + queue->least_needed > capacity)
		return fail_in(-EDEADLK,
			       "its waiters have pinned the room that they need, so unpin first");
	/* Else a stopped process would hold up the whole queue, through its first waiter. */
	store_relaxed(&place->aside,
		      budget_held_by_silent(place->key) > capacity - waiter->demand.bytes);
	return KEEP_WAITING;
}

/* With KEEP_WAITING, the last error says for what. */
static int try_in_turn(struct room_waiter *waiter)
{
	struct queue_place *place = &waiter->place;
	struct queue_summary queue = queue_look(place->key);
	int ret;

	if (!queue.first || queue.first >= place->ticket || clock_ns() >= waiter->out_of_turn_ns) {
		ret = pin_now(waiter->handle);
		return ret == -ENOMEM ? judge_refusal(waiter, &queue) : ret;
	}
	/* This notices a pool that was destroyed meanwhile. */
	ret = measure(waiter->handle, &waiter->demand);
	if (ret)
		return ret;
	return fail(KEEP_WAITING, "pool \"%s\" is behind others that wait for room on %s",
		    waiter->demand.name, node_text(place->key.node).s);
}

/* Only a thread that has to wait enters the queue, and so holds others up. */
static int wait_until(struct room_waiter *waiter, uint64_t deadline)
{
	bool queued = false;
	int ret;

	for (;;) {
		uint32_t mark = news_mark();
		uint64_t now;

		ret = try_in_turn(waiter);
		now = clock_ns();
		if (ret != KEEP_WAITING || now >= deadline)
			break;
		if (!queued)
			queue_enter(&waiter->place);
		queued = true;
		news_wait(mark, min_size(deadline - now, LOOK_NS));
	}
	if (queued)
		queue_leave(&waiter->place);
	return ret;
}

DEFINE_CALL(berth_pool_pin_wait, struct berth_pool *, handle, int, timeout_ms)
{
	uint64_t deadline = timeout_ms < 0 ? UINT64_MAX : clock_ns() + timeout_ms * NS_PER_MS;
	struct room_waiter waiter;
	int ret;

	if (timeout_ms < -1)
		return fail(-EINVAL, "the timeout is %d ms; give 0 or more, or -1 for none",
			    timeout_ms);
	ret = waiter_init(&waiter, handle, timeout_ms < 0);
	if (ret)
		return ret;
	ret = wait_until(&waiter, deadline);
	if (ret != KEEP_WAITING)
		return ret;
	budget_name_silent(waiter.place.key);
	return fail_in(-ETIMEDOUT, "no room came in %d ms", timeout_ms);
}
