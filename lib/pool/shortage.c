// SPDX-License-Identifier: MIT
#include "lib/pool/cache.h"
#include "lib/pool/change.h"
#include "lib/pool/events.h"

/* Pools that evict each other could otherwise go round for ever. */
#define ROOM_TRIES 64

/* What the pool can free by itself. Under its own limit, idle chunks go only as needed. */
static void give_up_slack(struct pool *pool)
{
	caches_empty(pool);
	if (pool->starved) {
		pool_release_all(pool);
	} else if (!pool->limit_hit) {
		pool_release_idle(pool, SIZE_MAX);
		backing_retry(pool);
	}
}

/* Addresses, mappings and descriptors are the process's, so a pool on any node may have some. */
static void release_all_pools(void)
{
	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		pool_lock(pool);
		if (pool->health == POOL_SOUND && !pool->change) {
			caches_empty(pool);
			pool_release_all(pool);
		}
		pool_unlock(pool);
	}
	events_trim();
	backends_trim();
}

bool pool_find_room(struct pool *pool, size_t size, unsigned int *tries)
{
	bool deferred = pool->stream, own_limit = pool->limit_hit, starved = pool->starved;
	/* An evicted pool keeps its addresses, so a starved one evicts nobody. */
	bool may_evict = !own_limit && !starved && !pool_waits(pool);
	struct budget_key key = home_budget(&pool->home);
	size_t lacking = max_size(size, pool->lacking);
	struct berth_pool *handle = pool->handle;
	struct saved_error cause;
	bool found = true;

	error_save(&cause);
	if (!*tries) {
		*tries = 1;
	} else {
		pool_unlock(pool);
		if (starved && *tries == 1) {
			*tries = 2;
			release_all_pools();
		} else {
			found = deferred && events_reclaim(pool, true);
			error_restore(&cause);
			found = found || (may_evict && ++*tries <= ROOM_TRIES &&
					  events_make_room(pool, key, lacking));
			error_save(&cause);
		}
		pool_lock(pool);
	}
	if (pool->handle != handle)
		return false;
	if (found && !pool->change && pool->health == POOL_SOUND)
		give_up_slack(pool);
	error_restore(&cause);
	/* Other threads may have allocated meanwhile, and the caller goes by its own refusal. */
	pool->limit_hit = own_limit;
	pool->starved = starved;
	pool->lacking = lacking;
	return found;
}

static bool was_refused_room(const struct pool *pool, int ret)
{
	return ret == -ENOMEM && pool->lacking && !pool->limit_hit && !pool->starved;
}

static bool was_evicted(const struct pool *pool, int ret)
{
	return ret == -EBUSY && pool_wakes_itself(pool) &&
	       (pool->asleep || (pool->change && pool->change->whole));
}

/* The part of @size that would not fit in the pool's chunks if they all came back, at the least. */
static size_t lacking_once_restored(const struct pool *pool, size_t size)
{
	const struct chunk *chunk;
	int64_t unused = -pool->live;

	list_for_each_entry(chunk, &pool->chunks, link)
		unused += (int64_t)chunk->map.size;
	return size - min_size(size, unused > 0 ? unused : 0);
}

int pool_wait_for_room(struct pool *pool, int ret, size_t size,
		       int (*retry)(struct pool *pool, void *data), void *data)
{
	struct shortage shortage = {
		pool->handle, pool->wait_ms, pool->lacking, false, retry, data
	};

	if (!pool->handle || !pool_waits(pool))
		return ret;
	if (was_evicted(pool, ret))
		shortage.lacking = lacking_once_restored(pool, size);
	else if (!was_refused_room(pool, ret))
		return ret;
	pool_unlock(pool);
	ret = events_wait_for_room(&shortage);
	pool_lock(pool);
	return ret;
}

int shortage_retry(struct shortage *shortage)
{
	struct pool *pool;
	int ret = pool_enter(shortage->pool, &pool);

	if (ret)
		return ret;
	ret = shortage->retry(pool, shortage->data);
	if (was_refused_room(pool, ret))
		shortage->lacking = pool->lacking;
	else if (was_evicted(pool, ret))
		ret = -ENOMEM;
	else
		shortage->hopeless = true;
	pool_unlock(pool);
	return ret;
}
