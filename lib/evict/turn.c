// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/error.h"
#include "lib/evict/state.h"

static __thread unsigned int callback_depth;

bool in_evict_callback(void)
{
	return callback_depth || stream_in_fence(NULL);
}

struct turn *turn_current(struct berth_pool *pool)
{
	struct evict_state *state = evict_state_peek(pool);

	if (!state || list_empty(&state->turns))
		return NULL;
	return list_first_entry(&state->turns, struct turn, link);
}

bool turn_is_ours(struct berth_pool *pool)
{
	const struct turn *turn = turn_current(pool);

	return turn && turn->running && pthread_equal(turn->thread, pthread_self());
}

bool turn_waits_for_us(struct berth_pool *pool)
{
	return turn_is_ours(pool) || (turn_current(pool) && stream_in_fence(pool));
}

void turn_cancel_automatic(struct berth_pool *pool)
{
	struct turn *turn = turn_current(pool);

	if (turn && turn->automatic)
		store_relaxed(&turn->cancelled, true);
}

int turn_queue(struct berth_pool *pool, struct turn *turn)
{
	if (!turn->background && turn_waits_for_us(pool))
		return fail(
			-EDEADLK,
			"a callback of pool \"%s\" cannot wait for that pool; call this after it",
			pool->name);
	turn->state = evict_state_get(pool);
	if (!turn->state)
		return fail_no_metadata();
	turn->pool = pool;
	list_add_tail(&turn->link, &turn->state->turns);
	return 0;
}

static int check_alive(const struct turn *turn)
{
	if (turn->state->orphaned)
		return fail(-EINVAL, "another thread destroyed the pool during this call");
	return 0;
}

int turn_wait(struct turn *turn)
{
	int ret;

	while (turn->state->turns.next != &turn->link && !load_relaxed(&turn->cancelled))
		pthread_cond_wait(&turn->pool->changed, &turn->pool->lock);
	ret = turn_advance(turn, 0);
	if (ret)
		return ret;
	turn->thread = pthread_self();
	turn->running = true;
	return check_alive(turn);
}

void turn_end(struct turn *turn)
{
	struct evict_state *state = turn->state;

	list_del(&turn->link);
	if (state->orphaned && list_empty(&state->turns))
		free(state);
	pthread_cond_broadcast(&turn->pool->changed);
}

int turn_relock(struct turn *turn)
{
	pool_lock(turn->pool);
	return check_alive(turn);
}

int turn_take(struct berth_pool *pool, struct turn *turn)
{
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	ret = turn_queue(pool, turn);
	if (!ret) {
		ret = turn_wait(turn);
		if (ret)
			turn_end(turn);
	}
	if (ret)
		pool_unlock(pool);
	return ret;
}

int turn_advance(struct turn *turn, uint64_t bytes)
{
	store_relaxed(&turn->done, turn->done + bytes);
	if (load_relaxed(&turn->cancelled))
		return fail(-ECANCELED, "it was cancelled");
	return 0;
}

int turn_quiesce(struct turn *turn)
{
	const struct berth_evict_opts *opts = &turn->state->opts;
	int ret;

	if (!opts->quiesce)
		return 0;
	callback_depth++;
	ret = opts->quiesce(turn->pool, opts->data);
	callback_depth--;
	if (ret)
		return fail(ret < 0 ? ret : -EBUSY, "its quiesce callback returned %d", ret);
	return 0;
}

static void call_back(struct turn *turn, void (*callback)(struct berth_pool *pool, void *data))
{
	struct saved_error cause;

	if (!callback)
		return;
	error_save(&cause);
	callback_depth++;
	callback(turn->pool, turn->state->opts.data);
	callback_depth--;
	error_restore(&cause);
}

void turn_before_remap(struct turn *turn)
{
	call_back(turn, turn->state->opts.before_remap);
}

void turn_after_remap(struct turn *turn)
{
	call_back(turn, turn->state->opts.after_remap);
}
