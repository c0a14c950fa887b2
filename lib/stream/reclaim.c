// SPDX-License-Identifier: MIT
/*
 * Asking fences, and giving their blocks back. A fence is called without the
 * lock, by the thread that holds its batch. A batch that is held stays, and
 * so its lane and the pool's state do.
 */
#include "lib/base/error.h"
#include "lib/base/fork.h"
#include "lib/pool/events.h"
#include "lib/stream/stream.h"

/* The pending fences of callers, and the busy streams, that one allocation asks at most. */
#define ALLOC_PATIENCE 8
/* Once all fences were asked, this share of them must finish before all are asked again. */
#define SWEEP_SHARE 16

enum wait_result {
	NOTHING_LEFT,
	PROGRESS,
};

/* A fence that this thread is in. They nest, since a fence may call the library. */
struct fence_call {
	const struct pool *pool;
	bool finished; /* only its release is left */
	struct fence_call *outer;
};

static __thread struct fence_call *innermost;

static bool in_fence(const struct pool *pool, bool only_pending)
{
	for (const struct fence_call *call = innermost; call; call = call->outer)
		if (call->pool == pool && !(only_pending && call->finished))
			return true;
	return false;
}

static bool stream_in_fence(const struct pool *pool)
{
	return in_fence(pool, false);
}

/* A parent's work cannot reach a child's memory, and its fences are not the child's to call. */
static bool inherited(const struct batch *batch)
{
	return batch->epoch != process_epoch();
}

static bool is_in_call(const struct batch *batch)
{
	return batch->in_call.holder && !inherited(batch);
}

/* 1: finished and released; 0: pending; or an errno. */
static int call_fence(const struct pool *pool, const struct berth_fence *fence, bool wait)
{
	struct fence_call call = { .pool = pool, .outer = innermost };
	int ret;

	innermost = &call;
	callback_enter();
	ret = wait ? fence->wait(fence->data) : fence->poll(fence->data);
	call.finished = ret > 0 || (!ret && wait);
	if (call.finished && fence->release)
		fence->release(fence->data);
	callback_leave();
	innermost = call.outer;
	return call.finished ? 1 : ret;
}

/* As call_fence(). A finished batch is gone. */
static int consult(struct pool *pool, struct batch *batch, bool wait)
{
	int ret = 1;

	if (!inherited(batch)) {
		holding_take(&batch->in_call, waiter_self());
		pool_unlock(pool);
		ret = call_fence(pool, &batch->fence, wait);
		pool_lock(pool);
		holding_drop(&batch->in_call);
		pthread_cond_broadcast(&pool->changed);
	}
	if (ret == 1) {
		stream_deferred_release(pool, &batch->blocks);
		stream_batch_free(pool->stream, batch);
	}
	return ret;
}

static struct batch *first_uncalled(struct stream_lane *lane)
{
	struct batch *batch;

	list_for_each_entry(batch, &lane->batches, link)
		if (!is_in_call(batch))
			return batch;
	return NULL;
}

bool stream_lane_poll(struct pool *pool, struct stream_lane *lane, size_t patience)
{
	bool came_back = false;

	for (size_t left = lane->nr_batches; left && patience; left--) {
		struct batch *batch = first_uncalled(lane);

		if (!batch)
			break;
		if (consult(pool, batch, false) == 1) {
			came_back = true;
			continue;
		}
		if (lane->stream.id)
			break;
		/* With no order among them, each gets its turn. */
		list_del(&batch->link);
		list_add_tail(&batch->link, &lane->batches);
		patience--;
	}
	return came_back;
}

static bool poll_lanes(struct pool *pool, size_t patience)
{
	struct stream_state *state = pool->stream;
	bool came_back = stream_lane_poll(pool, &state->unordered, patience);
	size_t busy = 0;

	for (size_t left = state->nr_lanes; left && state->nr_lanes && busy < patience; left--) {
		struct stream_lane *lane =
			list_first_entry(&state->lanes, struct stream_lane, link);

		list_move_tail(&lane->link, &state->lanes);
		came_back |= stream_lane_poll(pool, lane, patience);
		busy += lane->nr_batches > 0;
		stream_lane_tidy(state, lane);
	}
	return came_back;
}

/* Of the batches in no call, the one with the lowest serial, if that is at most @serial. */
static struct batch *oldest_until(struct stream_state *state, uint64_t serial)
{
	struct batch *batch;

	list_for_each_entry(batch, &state->batches, age)
		if (!is_in_call(batch))
			return batch->serial <= serial ? batch : NULL;
	return NULL;
}

/* Passes over fences that fail, and returns the last such error if all did. */
static int wait_for_oldest(struct pool *pool)
{
	struct stream_state *state = pool->stream;
	uint64_t newest = state->serial;
	struct batch *batch;
	int ret = NOTHING_LEFT;

	while ((batch = oldest_until(state, newest))) {
		ret = consult(pool, batch, true);
		if (ret > 0)
			break;
		if (batch->lane == &state->unordered)
			error_set(
				"a fence on freed memory of pool \"%s\" failed: %s; the memory is kept until it finishes",
				pool->name, errno_text(ret).s);
		/* It goes last, so that it is not asked again before each of the others. */
		batch->serial = ++state->serial;
		list_move_tail(&batch->age, &state->batches);
	}
	return ret;
}

/*
 * Waits for a fence that another thread is in. A thread that is in a fence itself does not,
 * and nor does one for which that other thread is waiting. Returns whether it waited.
 */
static bool wait_for_others(struct pool *pool)
{
	struct batch *batch, *other = NULL;

	list_for_each_entry(batch, &pool->stream->batches, age) {
		if (!is_in_call(batch))
			continue;
		if (holding_is_ours(&batch->in_call))
			return false;
		other = batch;
	}
	if (!other || !wait_begin(waiter_self(), &other->in_call))
		return false;
	pool_wait(pool);
	wait_end(waiter_self());
	return true;
}

static int never_known(void *data __maybe_unused)
{
	return 0;
}

static int drain_gpu(void *data)
{
	return berth_node_drain((int)(uintptr_t)data);
}

/* Takes the loose blocks of those @lanes that are on *@node, which it chooses if that is 0. */
static void gather_loose(struct list *lanes, int *node, struct list *blocks)
{
	struct deferred *deferred;
	struct stream_lane *lane;

	list_for_each_entry(lane, lanes, link) {
		if (list_empty(&lane->loose) || (*node && *node != lane->stream.node))
			continue;
		*node = lane->stream.node;
		list_for_each_entry(deferred, &lane->loose, link)
			list_del(&deferred->bin);
		list_splice_tail(&lane->loose, blocks);
		lane->loose_bytes = 0;
	}
}

static bool has_loose(struct list *lanes)
{
	struct stream_lane *lane;

	list_for_each_entry(lane, lanes, link)
		if (!list_empty(&lane->loose))
			return true;
	return false;
}

/* Takes one GPU's loose blocks, and waits for them in the only way that is left. */
static int wait_for_loose(struct pool *pool)
{
	struct stream_state *state = pool->stream;
	struct batch *batch;
	DEFINE_LIST(blocks);
	int node = 0;

	stream_lanes_prune(state);
	if (!has_loose(&state->resting) && !has_loose(&state->lanes))
		return NOTHING_LEFT;
	batch = stream_batch_get();
	if (!batch)
		return fail_no_metadata();
	gather_loose(&state->resting, &node, &blocks);
	gather_loose(&state->lanes, &node, &blocks);
	batch->fence = (struct berth_fence){ .data = (void *)(uintptr_t)node,
					     .poll = never_known,
					     .wait = drain_gpu };
	stream_batch_queue(state, batch, &state->unordered, &blocks);
	return consult(pool, batch, true);
}

/* An enum wait_result, or an errno. */
static int wait_for_some(struct pool *pool)
{
	struct stream_state *state = pool->stream;
	int ret, loose;

	/* Asking all fences before each wait would make n waits cost n * n polls. */
	if (!state->sweep_after) {
		bool came_back = poll_lanes(pool, SIZE_MAX);

		state->sweep_after = state->nr_batches / SWEEP_SHARE;
		if (came_back)
			return PROGRESS;
	}
	ret = wait_for_oldest(pool);
	if (ret == PROGRESS)
		return ret;
	if (wait_for_others(pool))
		return PROGRESS;
	loose = wait_for_loose(pool);
	return loose ? loose : ret;
}

static bool stream_reclaim(struct pool *pool, bool wait)
{
	bool came_back = false;

	pool_lock(pool);
	if (pool->stream)
		came_back =
			wait ? wait_for_some(pool) == PROGRESS : poll_lanes(pool, ALLOC_PATIENCE);
	pool_unlock(pool);
	return came_back;
}

/* After settle(): whether any batch is left but one that this thread is releasing. */
static bool has_pending(struct pool *pool)
{
	struct batch *batch;

	list_for_each_entry(batch, &pool->stream->batches, age)
		if (!holding_is_ours(&batch->in_call))
			return true;
	return in_fence(pool, true);
}

/* With nothing left to wait for, any batch is one whose fence this thread is in. */
static int finish(struct pool *pool)
{
	if (pool->stream->unordered.nr_batches || has_pending(pool))
		return fail(-EDEADLK,
			    "a fence of pool \"%s\" cannot destroy it; do that afterwards",
			    pool->name);
	stream_release_captured(pool);
	stream_state_free(pool);
	return 0;
}

static int settle(struct pool *pool)
{
	int ret = PROGRESS;

	while (pool->stream && ret == PROGRESS)
		ret = wait_for_some(pool);
	return ret < 0 ? ret : 0;
}

static int stream_settle(struct pool *pool)
{
	int ret;

	pool_lock(pool);
	ret = settle(pool);
	/* From a fence it waits neither for that one nor for those that other threads are in. */
	if (!ret && pool->stream && has_pending(pool))
		ret = fail(
			-EDEADLK,
			"a fence of pool \"%s\" cannot wait for the pool's fences; do this afterwards",
			pool->name);
	pool_unlock(pool);
	return ret;
}

static int stream_destroy(struct pool *pool)
{
	int ret;

	pool_lock(pool);
	ret = settle(pool);
	if (!ret && pool->stream)
		ret = finish(pool);
	pool_unlock(pool);
	return ret;
}

DEFINE_POOL_EVENTS(attach_streams, .keep_captured = stream_keep_captured, .reclaim = stream_reclaim,
		   .settle = stream_settle, .in_fence = stream_in_fence,
		   .prepare_destroy = stream_destroy);
