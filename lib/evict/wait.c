// SPDX-License-Identifier: MIT
/* The calls that wait for room, each as a request to lib/room: pins, allocations and restores. */
#include "lib/evict/pin.h"
#include "lib/evict/pinners.h"
#include "lib/pool/shortage.h"
#include "lib/room/room.h"

static uint64_t missing_from(const struct chunk *chunk, struct budget_key key)
{
	return chunk->map.buffer || !budget_key_equal(key, home_budget(&chunk->home)) ?
		       0 :
		       chunk->map.size;
}

static uint64_t all_absent(struct room_request *request, struct pool *pool)
{
	const struct chunk *chunk;
	uint64_t bytes = 0;

	if (pool->nr_absent)
		list_for_each_entry(chunk, &pool->chunks, link)
			bytes += missing_from(chunk, request->key);
	return bytes;
}

static int check_timeout(int timeout_ms)
{
	if (timeout_ms >= -1)
		return 0;
	return fail(-EINVAL, "the timeout is %d ms; give 0 or more, or -1 for none", timeout_ms);
}

/* Evicts idle pools until the request's extra bytes fit, by the figures. */
static int free_extra(struct room_request *request)
{
	struct reclaim reclaim = { request->pool, &request->survey };
	bool again = true;

	while (request->extra && !survey_fits_now(&request->survey, request->extra)) {
		if (!again)
			return room_refuse(request);
		again = reclaim_now(&reclaim, request->key, request->extra);
	}
	/* Else the member that has just given way would take the room back at once. */
	if (request->extra && request->had_to_queue && request->timeout_ms)
		queue_reserve(request->key, request->extra);
	return 0;
}

static int pin_for(struct room_request *request)
{
	struct pool *pool;
	int ret = pool_enter(request->pool, &pool);

	if (ret)
		return ret;
	ret = pin_now(pool, &request->survey);
	pool_unlock(pool);
	return ret;
}

static int try_pin(struct room_request *request)
{
	int ret = pin_for(request);

	if (ret)
		return ret;
	ret = free_extra(request);
	if (ret)
		berth_pool_unpin(request->pool);
	return ret;
}

static int pin_in_queue(struct berth_pool *handle, size_t extra, int timeout_ms)
{
	struct room_request request = {
		handle,	      .timeout_ms = timeout_ms, .extra = min_size(extra, BLOCK_MAX),
		.pins = true, .absent = all_absent,	.attempt = try_pin
	};
	int ret = check_timeout(timeout_ms) ?: room_wait(&request);

	if (ret == -ETIMEDOUT || ret == -EDEADLK || ret == -ENOMEM)
		error_prefix("cannot pin pool \"%s\"", request.entry.name);
	return ret;
}

DEFINE_CALL(berth_pool_pin, struct berth_pool *, handle)
{
	struct pool *pool;
	int wait_ms, ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	wait_ms = pool_waits(pool) ? pool->wait_ms : 0;
	if (!wait_ms)
		ret = pin_now(pool, NULL);
	pool_unlock(pool);
	return wait_ms ? pin_in_queue(handle, 0, wait_ms) : ret;
}

DEFINE_CALL(berth_pool_pin_wait, struct berth_pool *, handle, int, timeout_ms)
{
	return pin_in_queue(handle, 0, timeout_ms);
}

DEFINE_CALL(berth_pool_pin_with_room, struct berth_pool *, handle, size_t, bytes, int, timeout_ms)
{
	return pin_in_queue(handle, bytes, timeout_ms);
}

DEFINE_CALL(berth_node_make_room, int, node, size_t, bytes, int, timeout_ms)
{
	struct room_request request = { .timeout_ms = timeout_ms,
					.extra = min_size(bytes, BLOCK_MAX),
					.attempt = free_extra,
					.entry.name = "-",
					.survey.ignores_limits = true };
	int ret = check_timeout(timeout_ms) ?: events_prepare_create();

	ret = ret ?: budget_parse_key(node, BERTH_MEMORY_DEVICE, &request.key);
	if (ret)
		return ret;
	request.survey.assumed_total = max_size(request.extra, budget_held_by_all(request.key));
	survey_reset(&request.survey, NULL, request.key);
	if (survey_fits_now(&request.survey, request.extra))
		return 0;
	ret = room_wait(&request);
	if (!ret)
		return 0;
	return fail_in(ret, "cannot make room for %s on %s", size_text(bytes).s, node_text(node).s);
}

/* An allocation from a pool that waits. */
struct block_request {
	struct room_request request;
	struct shortage *shortage;
};

/* An automatic pool may be evicted while it waits, and then has to come back with its new block. */
static uint64_t absent_for_block(struct room_request *request, struct pool *pool)
{
	request->pins = pool_is_automatic(pool) && (!pool->pins || pool->asleep);
	return request->pins ? all_absent(request, pool) : 0;
}

static int try_block(struct room_request *request)
{
	struct shortage *shortage = container_of(request, struct block_request, request)->shortage;
	struct reclaim reclaim = { request->pool, &request->survey };
	int ret = request->pins ? pin_for(request) : 0;

	if (ret)
		return ret;
	do {
		ret = shortage_retry(shortage);
		request->extra = shortage->lacking;
		request->hopeless = shortage->hopeless;
	} while (ret == -ENOMEM && !request->hopeless &&
		 reclaim_now(&reclaim, request->key, request->extra));
	if (request->pins)
		berth_pool_unpin(request->pool);
	return ret;
}

static int wait_for_block(struct shortage *shortage)
{
	struct block_request block = { { shortage->pool, .timeout_ms = shortage->wait_ms,
					 .extra = shortage->lacking, .absent = absent_for_block,
					 .attempt = try_block },
				       shortage };

	return room_wait(&block.request);
}

static bool reclaim_for_block(struct pool *pool, struct budget_key key, uint64_t needed)
{
	struct reclaim reclaim = { load_relaxed(&pool->handle) };

	return reclaim_now(&reclaim, key, needed);
}

DEFINE_POOL_EVENTS(attach_room, .make_room = reclaim_for_block, .wait_for_room = wait_for_block);

/* A restore or a load of a pool that waits. Its turn is parked between its attempts. */
struct restore_request {
	struct room_request request;
	struct operation *op;
	uint64_t stamp, absent; /* Of the count that is under way. */
};

static struct restore_request *restore_of(struct room_request *request)
{
	return container_of(request, struct restore_request, request);
}

/* Ranges may overlap each other, or lie in one chunk. */
static int count_absent(struct operation *op, struct chunk *chunk)
{
	struct restore_request *restore =
		container_of(op->survey, struct restore_request, request.survey);

	if (chunk->counted != restore->stamp)
		restore->absent += missing_from(chunk, restore->request.key);
	chunk->counted = restore->stamp;
	return 0;
}

static uint64_t absent_in_ranges(struct room_request *request, struct pool *pool)
{
	struct restore_request *restore = restore_of(request);

	if (!restore->op->ranges)
		return all_absent(request, pool);
	restore->stamp = next_stamp();
	restore->absent = 0;
	operation_visit(restore->op, count_absent);
	return restore->absent;
}

static int try_restore(struct room_request *request)
{
	struct operation *op = restore_of(request)->op;
	struct pool *pool = operation_pool(op);
	int ret;

	pool_lock(pool);
	turn_resume(&op->change.turn);
	/* An attempt that fails early must not stop the last one's work again. */
	op->source = (struct ram_source){ 0 };
	op->plan = (struct plan){ 0 };
	op->pipeline = (struct pipeline){ 0 };
	ret = restore_now(op);
	turn_park(&op->change.turn);
	pool_unlock(pool);
	return ret;
}

int restore_run(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	struct restore_request restore = {
		{ pool->handle, .timeout_ms = pool->wait_ms, .jumps_queue = op->for_pinner,
		  .parked = &op->change.turn, .absent = absent_in_ranges, .attempt = try_restore },
		op
	};
	int ret;

	if (!pool_waits(pool) || !pool->nr_absent)
		return restore_now(op);
	op->survey = &restore.request.survey;
	turn_park(&op->change.turn);
	pool_unlock(pool);
	ret = room_wait(&restore.request);
	pool_lock(pool);
	turn_resume(&op->change.turn);
	op->survey = NULL;
	if (ret == -ETIMEDOUT || ret == -EDEADLK)
		error_prefix("cannot restore pool \"%s\"", pool->name);
	return ret;
}
