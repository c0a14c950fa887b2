// SPDX-License-Identifier: MIT
#include "lib/pool/events.h"
#include "lib/pool/turn.h"

struct turn *turn_current(struct pool *pool)
{
	pool_assert_locked(pool);
	return list_empty(&pool->turns) ? NULL : list_first_entry(&pool->turns, struct turn, link);
}

bool turn_is_free(struct pool *pool)
{
	const struct turn *turn = turn_current(pool);

	return !turn || turn->parked;
}

void turn_cancel_automatic(struct pool *pool)
{
	struct turn *turn = turn_current(pool);

	if (turn && turn->automatic)
		store_relaxed(&turn->cancelled, true);
}

int turn_queue(struct pool *pool, struct turn *turn)
{
	struct list *before = &pool->turns;
	struct turn *other;

	pool_assert_locked(pool);
	turn->pool = pool;
	turn->handle = pool->handle;
	if (!pool->handle)
		return pool_refuse_health(pool);
	list_for_each_entry(other, &pool->turns, link)
		if (turn->overtakes && other->parked)
			before = &other->link;
	list_add_tail(&turn->link, before);
	return 0;
}

int turn_check(const struct turn *turn)
{
	return load_relaxed(&turn->cancelled) ? fail(-ECANCELED, "it was cancelled") : 0;
}

int turn_wait(struct turn *turn)
{
	struct pool *pool = turn->pool;
	int ret;

	while (!(ret = turn_check(turn)) && turn_current(pool) != turn) {
		ret = pool_wait_for_turn(pool);
		if (ret)
			return ret;
	}
	if (ret)
		return ret;
	/* A job is recorded as waiting from its start, even if it never has to. */
	wait_end(waiter_self());
	holding_take(&pool->turn_holder, waiter_self());
	turn->running = true;
	if (pool->handle != turn->handle)
		return fail(-EINVAL, "another thread destroyed the pool during this call");
	return 0;
}

int turn_take(struct pool *pool, struct turn *turn)
{
	int ret = turn_queue(pool, turn);

	if (ret)
		return ret;
	ret = turn_wait(turn);
	if (ret)
		turn_end(turn);
	return ret;
}

void turn_end(struct turn *turn)
{
	struct pool *pool = turn->pool;

	pool_assert_locked(pool);
	list_del(&turn->link);
	if (turn->running) {
		debug_assert(!pool->change);
		holding_drop(&pool->turn_holder);
	}
	turn->running = false;
	pthread_cond_broadcast(&pool->changed);
}

void turn_park(struct turn *turn)
{
	debug_assert(turn->running && !turn->pool->change);
	turn->parked = true;
	holding_drop(&turn->pool->turn_holder);
}

/* Those that have overtaken it never wait for room, so this wait is short. */
void turn_resume(struct turn *turn)
{
	while (turn_current(turn->pool) != turn)
		pool_wait(turn->pool);
	turn->parked = false;
	holding_take(&turn->pool->turn_holder, waiter_self());
}

void turn_hand_over(struct turn *from, struct turn *to)
{
	debug_assert(from->running && !from->pool->change);
	*to = *from;
	list_add(&to->link, &from->link);
	list_del(&from->link);
}

void turns_drop_others(struct pool *pool)
{
	struct turn *ours = holding_is_ours(&pool->turn_holder) ? turn_current(pool) : NULL;

	list_init(&pool->turns);
	holding_init(&pool->turn_holder);
	if (!ours)
		return;
	list_add(&ours->link, &pool->turns);
	holding_take(&pool->turn_holder, waiter_self());
}
