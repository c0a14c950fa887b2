// SPDX-License-Identifier: MIT
/* Finding room for one pool in the others: first what they do not use, then those that opted in. */
#include "lib/pool/cache.h"
#include "lib/evict/state.h"
#include "lib/driver/node.h"
#include "numa/numa.h"

/* How often to look again while other threads keep changing which pools are pinned. */
#define LOOKS_MAX 32

/* A pool's place in the order of automatic eviction. */
struct rank {
	int priority;
	uint64_t unpinned; /* 0: before all pools */
};

struct survey {
	struct berth_pool *needy;
	struct budget_key key;
	size_t huge_size;  /* if only pages of this size will do */
	struct rank after; /* those up to here have been tried */

	uint64_t evictable; /* bytes, over all candidates and those that are leaving */
	uint64_t best_id;
	struct rank best;
	uint64_t leaving_id; /* a pool that another thread is evicting */
};

static uint64_t unpins;
/* Evictions so far, and how many of them this thread has taken into account. */
static uint64_t evictions;
static __thread uint64_t evictions_seen;

void room_note_unpin(struct evict_state *state)
{
	state->unpinned = __atomic_add_fetch(&unpins, 1, __ATOMIC_RELAXED);
}

void room_note_eviction(void)
{
	__atomic_add_fetch(&evictions, 1, __ATOMIC_RELAXED);
}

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

static bool has_pages_of(struct berth_pool *pool, size_t huge_size)
{
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (placement_huge_size(chunk->home.spec.placement) == huge_size)
			return true;
	return false;
}

static bool consider(struct survey *survey, struct berth_pool *pool, uint64_t id)
{
	struct rank rank;

	if (survey->huge_size && !has_pages_of(pool, survey->huge_size))
		return false;
	/* From a callback, waiting could be for a thread that waits for this one. */
	if (is_leaving(pool) && !in_evict_callback()) {
		survey->leaving_id = id;
		survey->evictable += budget_held_by(pool, survey->key);
	}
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
		if (pool->home.traits.counts_as_host && turn.tier == BERTH_TIER_AUTO)
			turn.tier = BERTH_TIER_DISK;
		ret = turn_wait(&turn);
		if (!ret)
			ret = evict_in_turn(&turn);
		turn_end(&turn);
	}
	put_locked(pool);
	return !ret;
}

/* Whether @needed bytes can be had once @returned are back, as far as anyone can tell. */
static bool would_fit(struct budget_key key, uint64_t needed, uint64_t returned)
{
	const struct backend *backend = backend_of_node(key.node);
	uint64_t room = budget_room(key, returned), total;

	if (needed > room)
		return false;
	if (needed <= returned)
		return true;
	/* Under a limit, host pages that are never touched may well exceed the machine's RAM. */
	if (key.host)
		return room != UINT64_MAX || needed - returned <= host_room();
	return !backend->available || backend->available(key.node, &room, &total) ||
	       needed - returned <= room;
}

/* Whether any thread has evicted a pool, perhaps after this one was refused. */
static bool room_came_back(void)
{
	uint64_t seen = evictions_seen;

	evictions_seen = load_relaxed(&evictions);
	return seen != evictions_seen;
}

/* Unless a limit may have refused it, a strict pool of huge pages is short of just those. */
static size_t huge_size_needed(struct berth_pool *pool, struct budget_key key)
{
	size_t size = 0;

	pool_lock(pool);
	if (pool->home.spec.flags & BERTH_POOL_STRICT &&
	    budget_key_equal(key, budget_key_of(&pool->home)) && budget_room(key, 0) == UINT64_MAX)
		size = placement_huge_size(pool->home.spec.placement);
	pool_unlock(pool);
	return size;
}

bool evict_find_room(struct berth_pool *pool, struct budget_key key, uint64_t needed)
{
	struct survey survey = { pool, key, huge_size_needed(pool, key) };
	bool came_back = false;

	if (visit_others(&survey, trim_pool))
		return true;
	for (int looks = 0; looks < LOOKS_MAX;
	     survey = (struct survey){ pool, key, survey.huge_size, survey.after }) {
		uint64_t unpins_before = load_relaxed(&unpins);

		visit_others(&survey, consider);
		came_back |= room_came_back();
		if (came_back && would_fit(key, needed, 0))
			break;
		/* Nobody is evicted for a request that could not be met even if everybody were. */
		if (!survey.evictable || !would_fit(key, needed, survey.evictable)) {
			/* A pin that passed from pool to pool may have been seen on both. */
			if (unpins_before == load_relaxed(&unpins))
				break;
			looks++;
		} else if (survey.leaving_id) {
			wait_until_left(survey.leaving_id);
		} else if (!evict_candidate(&survey)) {
			survey.after = survey.best;
		}
	}
	return came_back;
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
