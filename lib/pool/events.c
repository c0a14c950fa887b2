// SPDX-License-Identifier: MIT
#include "lib/pool/events.h"

DECLARE_REGISTRY(features, struct pool_events);

/* A feature may do anything, so cancellation is held off even for a warm call. */
#define for_each_handler(events, event)                                                           \
	for (const struct pool_events *const *at = (call_hold_cancel(), features_first), *events; \
	     at != features_end && (events = *at); at++)                                          \
		if (events->event)

#define TELL(event, ...)                \
	for_each_handler(events, event) \
	events->event(__VA_ARGS__)

#define ASK(event, ...)                                                \
	({                                                             \
		int answer = 0;                                        \
		for_each_handler(events, event)                        \
			answer = answer ?: events->event(__VA_ARGS__); \
		answer;                                                \
	})

int events_prepare_create(void)
{
	return ASK(prepare_create, );
}

void events_block_freed(struct pool *pool, uintptr_t addr, size_t size)
{
	TELL(block_freed, pool, addr, size);
}

void events_unsealed(struct pool *pool, uintptr_t addr, size_t size)
{
	TELL(unsealed, pool, addr, size);
}

void events_keep_captured(struct block *block)
{
	TELL(keep_captured, block);
}

void events_chunk_gone(struct chunk *chunk)
{
	TELL(chunk_gone, chunk);
}

bool events_reclaim(struct pool *pool, bool wait)
{
	pool_assert_unlocked(pool);
	return ASK(reclaim, pool, wait);
}

int events_settle(struct pool *pool)
{
	pool_assert_unlocked(pool);
	return ASK(settle, pool);
}

bool events_in_fence(const struct pool *pool)
{
	return ASK(in_fence, pool);
}

bool events_make_room(struct pool *pool, struct budget_key key, uint64_t needed)
{
	pool_assert_unlocked(pool);
	return ASK(make_room, pool, key, needed);
}

int events_wait_for_room(struct shortage *shortage)
{
	return ASK(wait_for_room, shortage);
}

void events_drop_caches_elsewhere(int node, uint64_t bytes)
{
	TELL(drop_caches_elsewhere, node, bytes);
}

int events_prepare_destroy(struct pool *pool)
{
	pool_assert_unlocked(pool);
	return ASK(prepare_destroy, pool);
}

void events_destroy(struct pool *pool)
{
	TELL(destroy, pool);
}

bool events_lost_at_fork(struct pool *pool)
{
	return ASK(lost_at_fork, pool);
}

void events_trim(void)
{
	TELL(trim, );
}

int events_validate(struct pool *pool)
{
	return ASK(validate, pool);
}

int events_locate(struct endpoint *end, bool write, const struct pool_events **owner)
{
	*owner = NULL;
	for_each_handler(events, locate) {
		int ret = events->locate(end, write);

		if (ret > 0)
			*owner = events;
		if (ret)
			return ret < 0 ? ret : 0;
	}
	return 0;
}
