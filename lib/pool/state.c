// SPDX-License-Identifier: MIT
/* Who may use a pool or its bytes, and who has to wait. */
#include "lib/pool/cache.h"
#include "lib/pool/change.h"
#include "lib/pool/events.h"

static __cold int refuse_evicted(const struct pool *pool)
{
	if (pool->asleep)
		return fail(-EBUSY, "pool \"%s\" is evicted; call berth_pool_restore() first",
			    pool->name);
	return fail(
		-EBUSY,
		"part of pool \"%s\" is evicted; call berth_pool_restore() or berth_await() first",
		pool->name);
}

static __cold int refuse_changing(const struct pool *pool, const struct change *change)
{
	switch (change->kind) {
	case CHANGE_EVICT:
		return fail(-EBUSY, "pool \"%s\" is being evicted; wait for that, then restore it",
			    pool->name);
	case CHANGE_RESTORE:
		return fail(-EBUSY, "pool \"%s\" is being restored; wait for that", pool->name);
	default:
		return fail(-EBUSY,
			    "pool \"%s\" is being moved; do this after the callback returns",
			    pool->name);
	}
}

void pool_wait(struct pool *pool)
{
	pool_assert_locked(pool);
	call_hold_cancel();
	pool_note_locker(pool, false);
	pthread_cond_wait(&pool->changed, &pool->lock);
	pool_note_locker(pool, true);
}

int pool_wait_for_turn(struct pool *pool)
{
	/* A change waits for the pool's fences, so a fence must not wait for a change. */
	if (events_in_fence(pool) || holding_is_ours(&pool->turn_holder))
		return fail(
			-EDEADLK,
			"a callback of pool \"%s\" cannot wait for that pool or destroy it; call this after it",
			pool->name);
	if (!wait_begin(waiter_self(), &pool->turn_holder))
		return fail(
			-EDEADLK,
			"the thread that is changing pool \"%s\" waits for this one; call this after the callback has returned",
			pool->name);
	pool_wait(pool);
	wait_end(waiter_self());
	return 0;
}

bool pool_may_wait_for_turn(struct pool *pool)
{
	bool allowed = !events_in_fence(pool) && wait_begin(waiter_self(), &pool->turn_holder);

	wait_end(waiter_self());
	return allowed;
}

void pool_refresh(struct pool *pool)
{
	pool_assert_locked(pool);
	store_release(&pool->open, pool->health == POOL_SOUND && !pool->change && !pool->asleep &&
					   !pool->nr_absent && !pool->unready);
	store_release(&pool->migrating, pool->change && pool->change->kind == CHANGE_MIGRATE);
	growth_refresh(&pool->growth);
	caches_resume(pool);
}

/* Waits for news of the pool's change. The pool may have gone meanwhile, and its record be reused. */
static int wait_for_change(struct pool *pool)
{
	struct berth_pool *handle = pool->handle;

	if (pool->change->whole || pool_wait_for_turn(pool))
		return refuse_changing(pool, pool->change);
	return pool->handle == handle ? 0 : pool_refuse_handle(handle);
}

int pool_wait_for_migration(struct pool *pool)
{
	int ret = 0;

	while (!ret && pool->migrating)
		ret = wait_for_change(pool);
	return ret;
}

int pool_check_at_rest(struct pool *pool)
{
	pool_assert_locked(pool);
	while (pool->change) {
		int ret = wait_for_change(pool);

		if (ret)
			return ret;
	}
	return pool->health == POOL_SOUND ? 0 : pool_refuse_health(pool);
}

int pool_check_awake(const struct pool *pool)
{
	return pool->asleep ? refuse_evicted(pool) : 0;
}

int pool_check_usable(struct pool *pool)
{
	return pool_check_at_rest(pool) ?: pool_check_awake(pool);
}

int pool_check_present(struct pool *pool)
{
	int ret = pool_check_usable(pool);

	return !ret && pool->nr_absent ? refuse_evicted(pool) : ret;
}

/* Returns 0, an errno, or 1 if a change that leaves the bytes present has to end first. */
static int examine_bytes(struct pool *pool, uintptr_t at, uintptr_t end, bool holes)
{
	if (pool->migrating)
		return 1;
	if (pool->health != POOL_SOUND)
		return pool_refuse_health(pool);
	for_each_chunk(chunk, at, end) {
		if (chunk_start(chunk) > at && !holes)
			break;
		if (chunk_is_changing(chunk) && chunk->change->kind >= CHANGE_MIGRATE)
			return 1;
		if (chunk_is_changing(chunk) && chunk->change->kind != CHANGE_SAVE)
			return refuse_changing(pool, chunk->change);
		if (chunk->state != CHUNK_PRESENT)
			return refuse_evicted(pool);
		at = chunk_end(chunk);
	}
	if (at < end && !holes)
		return fail(-EFAULT, "%p is not committed; call berth_commit() first", (void *)at);
	return 0;
}

bool pool_bytes_are_busy(struct pool *pool, uintptr_t addr, size_t size)
{
	return pool->change && examine_bytes(pool, addr, addr + size, false) > 0;
}

int pool_check_bytes(struct pool *pool, uintptr_t addr, size_t size, bool holes)
{
	int ret;

	pool_assert_locked(pool);
	while ((ret = examine_bytes(pool, addr, addr + size, holes)) > 0) {
		ret = wait_for_change(pool);
		if (ret)
			break;
	}
	return ret;
}

void pool_hold(struct pool *pool, uintptr_t addr, size_t size)
{
	pool_assert_locked(pool);
	for_each_chunk(chunk, addr, addr + size) {
		debug_assert(chunk->state == CHUNK_PRESENT && !chunk_is_changing(chunk));
		chunk->users++;
	}
}

void pool_unhold(struct pool *pool, uintptr_t addr, size_t size)
{
	pool_assert_locked(pool);
	for_each_chunk(chunk, addr, addr + size) {
		debug_assert(chunk->users);
		if (!--chunk->users && chunk->change)
			pthread_cond_broadcast(&pool->changed);
	}
}

void pool_set_home(struct pool *pool, const struct home *home)
{
	struct home old = pool->home;

	home_copy(&pool->home, home);
	home_exit(&old);
	store_release(&pool->where, home_where(home));
	/* A pool that has been on a GPU keeps the GPU's alignment. */
	pool->align_mask |= node_is_cpu(home->spec.node) ? 64 - 1 : 256 - 1;
}

void pool_lose(struct pool *pool)
{
	store_relaxed(&pool->health, POOL_LOST);
	pool_refresh(pool);
	caches_stop(pool);
	pthread_cond_broadcast(&pool->changed);
}
