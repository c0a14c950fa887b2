// SPDX-License-Identifier: MIT
/* A pool's states, and who may use it in each. */
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/base/error.h"
#include "lib/pool/hooks.h"

static __cold int fail_state(const struct berth_pool *pool)
{
	switch (pool->state) {
	case POOL_DEAD:
		return fail(-EINVAL, "that pool has been destroyed; create a new one");
	case POOL_EVICTED:
		return fail(-EBUSY, "pool \"%s\" is evicted; call berth_pool_restore() first",
			    pool->name);
	case POOL_FORKED:
		return fail(
			-ENODEV,
			"pool \"%s\" stayed with the parent at fork(); create pools in the child, or exec",
			pool->name);
	case POOL_BROKEN:
		return fail(
			-EIO,
			"a device failed or timed out on pool \"%s\" and may still write to it; restart the process",
			pool->name);
	case POOL_STRANDED:
		return fail(
			-EIO,
			"a migration of pool \"%s\" was cut short, and part of it is kept in host memory; repeat the migration",
			pool->name);
	case POOL_EVICTING:
		return fail(-EBUSY, "pool \"%s\" is being evicted; wait for that, then restore it",
			    pool->name);
	case POOL_RESTORING:
		return fail(-EBUSY, "pool \"%s\" is being restored; wait for that", pool->name);
	default:
		return fail(-EBUSY,
			    "pool \"%s\" is being moved; do this after the callback returns",
			    pool->name);
	}
}

int pool_enter(struct berth_pool *pool)
{
	int ret;

	if (unlikely(!pool))
		return fail(-EINVAL, "the pool is NULL; get one from berth_pool_create()");
	pool_lock(pool);
	if (likely(pool->state != POOL_DEAD && pool->state != POOL_FORKED))
		return 0;
	ret = fail_state(pool);
	pool_unlock(pool);
	return ret;
}

/* A callback runs on the thread that is changing the pool, and must not wait for itself. */
static bool changed_by_another(const struct berth_pool *pool)
{
	return pool_changing(pool) && !pthread_equal(pool->changer, pthread_self());
}

int pool_check_resident(struct berth_pool *pool)
{
	while (pool->state == POOL_MOVING && changed_by_another(pool) && !stream_in_fence(pool))
		pthread_cond_wait(&pool->changed, &pool->lock);
	return pool->state == POOL_RESIDENT ? 0 : fail_state(pool);
}

int pool_hold(struct berth_pool *pool)
{
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	ret = pool_check_resident(pool);
	pool->users += !ret;
	pool_unlock(pool);
	return ret;
}

void pool_unhold(struct berth_pool *pool)
{
	pool_lock(pool);
	if (!--pool->users && pool_changing(pool))
		pthread_cond_broadcast(&pool->changed);
	pool_unlock(pool);
}

static bool hold_at_once(struct berth_pool *pool)
{
	bool resident;

	pool_lock(pool);
	resident = pool->state == POOL_RESIDENT;
	pool->users += resident;
	pool_unlock(pool);
	return resident;
}

int pool_hold_two(struct berth_pool *a, struct berth_pool *b)
{
	if (!a || !b || a == b)
		return a || b ? pool_hold(a ? a : b) : 0;
	/* Waiting for one while holding the other could block the change that we wait for. */
	for (;;) {
		struct berth_pool *held = a;
		int ret = pool_hold(a);

		if (ret || hold_at_once(b))
			return ret;
		pool_unhold(a);
		a = b;
		b = held;
	}
}

static int begin(struct berth_pool *pool, enum pool_state change, bool to_destroy)
{
	enum pool_state was;

	while (changed_by_another(pool))
		pthread_cond_wait(&pool->changed, &pool->lock);
	was = pool->state;
	if (was != POOL_RESIDENT && was != POOL_EVICTED &&
	    !(to_destroy && (was == POOL_BROKEN || was == POOL_STRANDED)))
		return fail_state(pool);
	pool->state = change;
	pool->changer = pthread_self();
	caches_stop(pool);
	caches_drain(pool);
	while (pool->users)
		pthread_cond_wait(&pool->changed, &pool->lock);
	annotate_change_begins(pool);
	return was;
}

int pool_begin_change(struct berth_pool *pool, enum pool_state change)
{
	int was = begin(pool, change, false);

	if (was < 0 || !pool->broken)
		return was;
	/* A copy that we waited for timed out. */
	pool_end_change(pool, was);
	return fail_state(pool);
}

int pool_begin_destroy(struct berth_pool *pool)
{
	return begin(pool, POOL_MOVING, true);
}

void pool_end_change(struct berth_pool *pool, enum pool_state state)
{
	struct saved_error cause;

	pool->state = pool->broken && state != POOL_DEAD ? POOL_BROKEN : state;
	if (pool->dedicated && state != POOL_STRANDED) {
		/* The buffers of blocks that were freed meanwhile. */
		error_save(&cause);
		heap_release_idle(pool, SIZE_MAX);
		error_restore(&cause);
	}
	annotate_change_ends(pool);
	caches_resume(pool);
	pthread_cond_broadcast(&pool->changed);
}

void pool_break(struct berth_pool *pool)
{
	pool->broken = true;
	if (pool_changing(pool))
		return;
	pool->state = POOL_BROKEN;
	caches_stop(pool);
}
