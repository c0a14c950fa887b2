// SPDX-License-Identifier: MIT
/* This process's pools as a provider: first what they do not use, then cached backups, then those that opted in. */
#include "lib/pool/cache.h"
#include "lib/room/queue.h"
#include "lib/room/survey.h"

/* What one walk over the pools has found. */
struct finding {
	struct room_offer offer;
	struct berth_pool *victim, *leaving;
};

static void trim(struct pool *pool)
{
	if (!pool->change && pool->stream) {
		pool_unlock(pool);
		events_reclaim(pool, false);
		pool_lock(pool);
	}
	if (!pool->change && pool->health == POOL_SOUND) {
		caches_empty(pool);
		pool_release_idle(pool, SIZE_MAX);
		evict_retry_refused(pool);
	}
}

static bool has_pages_of(struct pool *pool, size_t huge_size)
{
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (placement_huge_size(chunk->home.spec.placement) == huge_size)
			return true;
	return false;
}

/* Whether the pool gives way, now or once its pins and its turn have ended. */
static bool gives_way(struct pool *pool, const struct room_query *query)
{
	return pool->health == POOL_SOUND && pool_is_automatic(pool) && !pool->asleep &&
	       (!pool->exports || pool->evict_opts.flags & BERTH_EVICT_PARTIAL) &&
	       (!query->huge_size || has_pages_of(pool, query->huge_size));
}

static bool is_idle(struct pool *pool)
{
	return !pool->pins && turn_is_free(pool);
}

/* Whether another thread is evicting or destroying the pool. */
static bool is_leaving(struct pool *pool)
{
	const struct turn *turn = turn_current(pool);

	return turn && turn->frees_room && !pool->asleep;
}

void pool_tell_wanted(struct pool *pool, const struct berth_want *want)
{
	/* The turn keeps the options and the pool from changing under the callback. */
	struct turn turn = { .overtakes = true };

	if (!pool->pins || !pool->evict_opts.wanted || !turn_is_free(pool) ||
	    turn_take(pool, &turn))
		return;
	pool_unlock(pool);
	callback_enter();
	pool->evict_opts.wanted(turn.handle, want, pool->evict_opts.data);
	callback_leave();
	pool_lock(pool);
	turn_end(&turn);
	/* Whoever the unpin has woken may have found the turn still taken. */
	if (!pool->pins)
		wakeup_post();
}

static void count_pool(struct finding *found, const struct room_provider *provider,
		       struct pool *pool)
{
	struct room_rank rank = { pool->evict_opts.priority, pool->evict->unpinned };
	uint64_t held = budget_held_by(&pool->payer, provider->key);
	struct room_offer part = { .pools = 1 };

	held -= min_size(held, pool_exported_bytes(pool));
	if (is_idle(pool)) {
		if (!ranks_before(provider->query.after, rank))
			return;
		part.idle = held;
		part.victim = rank;
	} else if (is_leaving(pool) && pool_may_wait_for_turn(pool)) {
		part.idle = held;
		part.leaving = true;
		found->leaving = pool->handle;
	} else {
		part.busy = held;
		part.listeners = !!pool->evict_opts.wanted;
	}
	if (held && offer_add(&found->offer, &part) && !part.leaving)
		found->victim = pool->handle;
}

static struct finding look_at_pools(const struct room_provider *provider, bool prepare)
{
	const struct room_query *query = &provider->query;
	BERTH_OPTS(berth_want, want, .bytes = query->shortfall, .priority = (int)query->priority);
	struct finding found = { 0 };

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		uint64_t held = 0;

		pool_lock(pool);
		if (pool->handle != provider->needy && pool->health == POOL_SOUND)
			held = budget_held_by(&pool->payer, provider->key);
		if (held && prepare) {
			trim(pool);
			found.offer.changed |= budget_held_by(&pool->payer, provider->key) < held;
			if (query->wanted_from && held >= query->wanted_from &&
			    gives_way(pool, query))
				pool_tell_wanted(pool, &want);
		}
		if (held && gives_way(pool, query))
			count_pool(&found, provider, pool);
		pool_unlock(pool);
	}
	return found;
}

void pools_offer(struct room_provider *provider)
{
	const struct room_query *query = &provider->query;

	provider->offer = look_at_pools(provider, true).offer;
	if (query->cached && !provider->offer.changed)
		provider->offer.changed = !!backups_drop_cached(
			query->any_node ? 0 : provider->key.node, query->cached);
}

static void wait_until_left(struct berth_pool *handle)
{
	struct pool *pool;

	if (pool_enter(handle, &pool))
		return;
	while (pool->handle == handle && is_leaving(pool) && !pool_wait_for_turn(pool))
		;
	pool_unlock(pool);
}

/* Locked, in the turn of the victim. */
static int start_eviction(struct handover *handover, struct pool *pool)
{
	const struct berth_evict_opts *opts = &pool->evict_opts;
	struct operation *op = &handover->eviction;
	struct queue_entry *taker = handover->taker;
	int ret;

	op->tier = opts->auto_tier;
	/* A backup in RAM would take the very room that is wanted. */
	if (pool->home.traits.counts_as_host && op->tier == BERTH_TIER_AUTO)
		op->tier = BERTH_TIER_DISK;
	if (!taker || !taker->queued || (!opts->quiesce && !opts->before_remap))
		return evict_start(op);
	/* A callback may wait, in ways that Berth cannot see, for a restore that is queued behind. */
	queue_leave(taker);
	ret = evict_start(op);
	pool_unlock(pool);
	queue_take(taker);
	pool_lock(pool);
	return ret;
}

/* Ends the victim's turn. A pin cancels an eviction, and the pool gives way again after its unpin. */
static int end_eviction(struct operation *op, int ret)
{
	const struct pool *pool = operation_pool(op);
	bool pinned = pool->pins || load_relaxed(&op->change.turn.cancelled);

	turn_end(&op->change.turn);
	if (ret && pinned)
		return -EAGAIN;
	/* A victim that had nothing to give would otherwise be chosen again for ever. */
	if (ret == -EAGAIN || (!ret && pool->held >= op->held_before))
		return -EBUSY;
	return ret;
}

int pools_begin(struct room_provider *provider, struct handover *handover)
{
	struct finding found = look_at_pools(provider, false);
	struct operation *op = &handover->eviction;
	uint64_t shortfall = max_size(provider->query.shortfall, 1);
	struct pool *pool;
	int ret = -EAGAIN;

	if (found.leaving)
		wait_until_left(found.leaving);
	if (found.leaving || provider->offer.leaving || !found.victim ||
	    found.offer.victim.unpinned != provider->offer.victim.unpinned ||
	    pool_enter(found.victim, &pool))
		return -EAGAIN;
	*op = (struct operation){
		.change = { { .automatic = true, .frees_room = true, .overtakes = true },
			    CHANGE_EVICT,
			    .whole = true },
		.releases_early = handover->overlaps,
	};
	if (gives_way(pool, &provider->query) && is_idle(pool) &&
	    !turn_take(pool, &op->change.turn)) {
		if (pool->evict_opts.flags & BERTH_EVICT_PARTIAL &&
		    (pool->exports ||
		     shortfall + pool->refused < budget_held_by(&pool->payer, provider->key))) {
			op->change.whole = false;
			op->enough = shortfall;
			op->key = provider->key;
		}
		ret = start_eviction(handover, pool);
		ret = ret > 0 ? HANDOVER_RUNS : end_eviction(op, ret);
	}
	pool_unlock(pool);
	return ret;
}

int pools_advance(struct handover *handover, bool all)
{
	bool lacks_pages = handover->wants_pages && !handover->used.size;
	struct operation *op = &handover->eviction;
	struct pool *pool = operation_pool(op);
	int ret = HANDOVER_RUNS;

	pool_lock(pool);
	if (all || !evict_step(op, lacks_pages ? &handover->used : NULL))
		ret = end_eviction(op, evict_finish(op));
	pool_unlock(pool);
	return ret;
}
