// SPDX-License-Identifier: MIT
/* Finding room for one pool in the others: first what they do not use, then those that opted in. */
#include "lib/cache.h"
#include "lib/evict/state.h"
#include "lib/node.h"

/* A pool's place in the order of automatic eviction. */
struct rank {
	int priority;
	uint64_t unpinned; /* 0: before all pools */
};

struct survey {
	struct berth_pool *needy;
	struct budget_key key;
	struct rank after; /* those up to here have been tried */

	uint64_t evictable; /* bytes, over all candidates */
	uint64_t best_id;
	struct rank best;
	uint64_t leaving_id; /* a pool that another thread is evicting */
};

/* Automatic evictions so far, and how many of them this thread has taken into account. */
static uint64_t evictions;
static __thread uint64_t evictions_seen;

static bool ranks_before(struct rank a, struct rank b)
{
	if (!a.unpinned || a.priority == b.priority)
		return a.unpinned < b.unpinned;
	return a.priority < b.priority;
}

/* Calls @visit, with its lock, for each other pool that holds such memory. */
static bool visit_others(struct survey *survey,
			 bool (*visit)(struct survey *survey, struct berth_pool *pool, uint64_t id))
{
	struct berth_pool *pool;
	bool any = false;

	for (uint64_t id = 0; (pool = pool_get_after(id)); pool_put(pool)) {
		/* One that was destroyed just now has lost its id, and is not listed again. */
		uint64_t own_id = load_acquire(&pool->id);

		id = max_size(id, own_id);
		if (pool == survey->needy || !budget_held_by(pool, survey->key))
			continue;
		pool_lock(pool);
		any |= visit(survey, pool, own_id);
		pool_unlock(pool);
	}
	return any;
}

static bool trim_pool(struct survey *survey, struct berth_pool *pool, uint64_t id __maybe_unused)
{
	uint64_t held = budget_held_by(pool, survey->key);

	if (pool->state == POOL_RESIDENT && pool->stream) {
		pool_unlock(pool);
		stream_reclaim(pool, false);
		pool_lock(pool);
	}
	if (pool->state == POOL_EVICTED)
		evict_unback(pool);
	if (pool->state == POOL_RESIDENT) {
		caches_stop(pool);
		caches_drain(pool);
		caches_resume(pool);
		heap_release_idle(pool, SIZE_MAX);
		backing_retry(pool);
	}
	return budget_held_by(pool, survey->key) < held;
}

static bool opted_in(struct berth_pool *pool)
{
	return pool->evict && pool->evict->opts.flags & BERTH_EVICT_AUTO && !pool->evict->dying;
}

static bool is_candidate(struct berth_pool *pool)
{
	return pool->state == POOL_RESIDENT && opted_in(pool) && !pool->evict->info.pins &&
	       !pool->exports && !turn_current(pool);
}

static bool is_leaving(struct berth_pool *pool)
{
	const struct turn *turn = turn_current(pool);

	return turn && turn->kind == TURN_EVICT && opted_in(pool) && pool->state != POOL_EVICTED &&
	       pool->state != POOL_FORKED;
}

static bool consider(struct survey *survey, struct berth_pool *pool, uint64_t id)
{
	struct rank rank;

	if (is_leaving(pool))
		survey->leaving_id = id;
	if (!is_candidate(pool))
		return false;
	rank = (struct rank){ pool->evict->opts.priority, pool->evict->unpinned };
	if (!ranks_before(survey->after, rank))
		return false;
	survey->evictable += budget_held_by(pool, survey->key);
	if (!survey->best_id || ranks_before(rank, survey->best)) {
		survey->best_id = id;
		survey->best = rank;
	}
	return true;
}

/* The pool with @id, locked and referenced, or NULL. */
static struct berth_pool *get_locked(uint64_t id)
{
	struct berth_pool *pool = pool_get_after(id - 1);

	if (pool && load_acquire(&pool->id) != id) {
		pool_put(pool);
		return NULL;
	}
	if (pool)
		pool_lock(pool);
	return pool;
}

static void put_locked(struct berth_pool *pool)
{
	pool_unlock(pool);
	pool_put(pool);
}

static void wait_until_left(uint64_t id)
{
	struct berth_pool *pool = get_locked(id);

	if (!pool)
		return;
	while (is_leaving(pool))
		pthread_cond_wait(&pool->changed, &pool->lock);
	put_locked(pool);
}

/* False if it tried and failed. If the pool has changed meanwhile, the caller should look again. */
static bool evict_candidate(const struct survey *survey)
{
	struct turn turn = { .kind = TURN_EVICT, .automatic = true };
	struct berth_pool *pool = get_locked(survey->best_id);
	int ret = 0;

	if (!pool)
		return true;
	if (is_candidate(pool) && !turn_queue(pool, &turn)) {
		turn.tier = pool->evict->opts.auto_tier;
		/* A backup in RAM would take the very room that is wanted. */
		if (survey->key.host && turn.tier == BERTH_TIER_AUTO)
			turn.tier = BERTH_TIER_DISK;
		ret = turn_wait(&turn);
		if (!ret)
			ret = evict_in_turn(&turn);
		if (!ret)
			evictions_seen = __atomic_add_fetch(&evictions, 1, __ATOMIC_RELAXED);
		turn_end(&turn);
	}
	put_locked(pool);
	return !ret;
}

/* Nobody is evicted for a request that could not be met even if everybody were. */
static bool could_fit(const struct survey *survey, uint64_t needed)
{
	const struct backend *backend = backend_of_kind(BERTH_NODE_KIND(survey->key.node));
	uint64_t free_bytes, total;

	if (needed > budget_room(survey->key, survey->evictable))
		return false;
	if (survey->key.host || !backend->available ||
	    backend->available(survey->key.node, &free_bytes, &total))
		return true;
	return needed <= survey->evictable || needed - survey->evictable <= free_bytes;
}

/* Whether another thread has evicted a pool, perhaps after this one was refused. */
static bool others_made_room(void)
{
	uint64_t seen = evictions_seen;

	evictions_seen = load_relaxed(&evictions);
	return seen != evictions_seen;
}

bool evict_find_room(struct berth_pool *pool, struct budget_key key, uint64_t needed)
{
	struct survey survey = { pool, key };

	if (visit_others(&survey, trim_pool))
		return true;
	for (;;) {
		visit_others(&survey, consider);
		if (others_made_room())
			return true;
		/* From a callback this could wait for a thread that waits for this one. */
		if (survey.leaving_id && !in_evict_callback()) {
			wait_until_left(survey.leaving_id);
			return true;
		}
		if (!survey.best_id || !could_fit(&survey, needed))
			return false;
		if (evict_candidate(&survey))
			return true;
		survey = (struct survey){ pool, key, .after = survey.best };
	}
}

bool evict_make_room(struct berth_pool *pool, size_t size)
{
	struct budget_key key;
	size_t unused;

	pool_lock(pool);
	key = budget_key_of(&pool->home);
	unused = pool->held - min_size(pool->held, pool->live > 0 ? pool->live : 0);
	pool_unlock(pool);
	return evict_find_room(pool, key, size - min_size(size, unused));
}
