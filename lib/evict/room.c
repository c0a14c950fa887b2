// SPDX-License-Identifier: MIT
#include "lib/base/fork.h"
#include "lib/budget/partner.h"
#include "lib/evict/room.h"
#include "lib/pool/cache.h"

/* How often to look again while other threads keep changing which pools are pinned. */
#define LOOKS_MAX 32
/* Others may take the room that was made, but not for ever. */
#define TRIES_MAX 64

/* One look at the other pools. */
struct survey {
	struct room_search *search;
	struct budget_key key;
	size_t huge_size;	/* If only pages of this size will do. */
	struct room_rank after; /* The pools up to here have been tried. */
	bool cannot_wait;	/* Waiting for another thread's eviction would deadlock. */

	uint64_t evictable; /* The bytes of all candidates, and of the pools that are leaving. */
	struct berth_pool *best;
	struct room_rank best_rank;
	struct berth_pool *leaving; /* A pool that another thread is evicting. */
};

static uint64_t unpins, searches;
/* Evictions so far, and how many of them this thread has taken into account. */
static uint64_t evictions;
static __thread uint64_t evictions_seen;

/* The searches that are at the front of the queue for some budget. */
static DEFINE_LIST(fronts);
static pthread_cond_t front_freed = PTHREAD_COND_INITIALIZER;

static void in_child(void)
{
	list_init(&fronts);
	pthread_cond_init(&front_freed, NULL);
}

/* It nests inside a pool's lock, and the graph of waits inside it. */
DEFINE_GLOBAL_LOCK(fronts_lock, RANK_BACKEND, .child = in_child);

void room_note_unpin(struct pool *pool)
{
	if (!pool->evict)
		return;
	pool->evict->unpinned = queue_stamp();
	__atomic_add_fetch(&unpins, 1, __ATOMIC_RELAXED);
	news_announce();
}

void room_note_eviction(void)
{
	__atomic_add_fetch(&evictions, 1, __ATOMIC_RELAXED);
}

static bool opted_in(const struct pool *pool)
{
	return pool->evict_opts.flags & BERTH_EVICT_AUTO;
}

static struct room_search *front_of(struct budget_key key)
{
	struct room_search *search;

	list_for_each_entry(search, &fronts, link)
		if (budget_key_equal(search->key, key))
			return search;
	return NULL;
}

/* The needy pool is in its own turn, so its options and its home do not change. */
void room_search_queue(struct room_search *search)
{
	const struct budget_partner *partner = budget_partner();
	struct room_search *front;

	if (!search->serial)
		search->serial = __atomic_add_fetch(&searches, 1, __ATOMIC_RELAXED);
	if (!opted_in(search->needy))
		return;
	search->key = home_budget(&search->needy->home);
	pthread_mutex_lock(&fronts_lock);
	while ((front = front_of(search->key)) && wait_begin(waiter_self(), &front->front)) {
		pthread_cond_wait(&front_freed, &fronts_lock);
		wait_end(waiter_self());
	}
	/* A search for which the one at the front is waiting goes on out of turn. */
	if (!front) {
		holding_init(&search->front);
		holding_take(&search->front, waiter_self());
		list_add(&search->link, &fronts);
	}
	pthread_mutex_unlock(&fronts_lock);
	if (!front && partner)
		partner->take_front(search->key);
}

void room_search_give_way(struct room_search *search)
{
	const struct budget_partner *partner = budget_partner();

	if (!holding_is_ours(&search->front))
		return;
	if (partner)
		partner->drop_front(search->key);
	pthread_mutex_lock(&fronts_lock);
	list_del(&search->link);
	holding_drop(&search->front);
	pthread_cond_broadcast(&front_freed);
	pthread_mutex_unlock(&fronts_lock);
}

/* Calls @visit, with its lock, for each other sound pool that holds such memory. */
static bool visit_others(struct survey *survey,
			 bool (*visit)(struct survey *survey, struct pool *pool))
{
	bool any = false;

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		if (pool == survey->search->needy)
			continue;
		pool_lock(pool);
		if (pool->health == POOL_SOUND && budget_held_by(&pool->payer, survey->key))
			any |= visit(survey, pool);
		pool_unlock(pool);
	}
	return any;
}

static bool trim_pool(struct survey *survey, struct pool *pool)
{
	uint64_t held = budget_held_by(&pool->payer, survey->key);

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
	return budget_held_by(&pool->payer, survey->key) < held;
}

static bool is_candidate(struct pool *pool)
{
	return pool->health == POOL_SOUND && opted_in(pool) && !pool->asleep && !pool->pins &&
	       !pool->exports && !turn_current(pool);
}

static bool is_leaving(struct pool *pool)
{
	const struct turn *turn = turn_current(pool);

	return turn && turn->frees_room && opted_in(pool) && !pool->asleep;
}

static bool has_pages_of(struct pool *pool, size_t huge_size)
{
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (placement_huge_size(chunk->home.spec.placement) == huge_size)
			return true;
	return false;
}

static bool consider(struct survey *survey, struct pool *pool)
{
	struct room_rank rank;

	if (survey->huge_size && !has_pages_of(pool, survey->huge_size))
		return false;
	if (is_leaving(pool) && !survey->cannot_wait) {
		survey->leaving = pool->handle;
		survey->evictable += budget_held_by(&pool->payer, survey->key);
	}
	if (!is_candidate(pool) ||
	    (survey->search->serial && pool->evict->failed_for == survey->search->serial))
		return false;
	rank = (struct room_rank){ pool->evict_opts.priority, pool->evict->unpinned };
	if (!ranks_before(survey->after, rank))
		return false;
	survey->evictable += budget_held_by(&pool->payer, survey->key);
	if (!survey->best || ranks_before(rank, survey->best_rank)) {
		survey->best = pool->handle;
		survey->best_rank = rank;
	}
	return true;
}

/* Returns whether it waited, which it does not where that would deadlock. */
static bool wait_if_leaving(struct survey *survey __maybe_unused, struct pool *pool)
{
	return is_leaving(pool) && !pool_wait_for_turn(pool);
}

/* False if that would deadlock. */
static bool wait_until_left(struct berth_pool *handle)
{
	struct pool *pool;
	int ret = 0;

	if (pool_enter(handle, &pool))
		return true;
	while (!ret && pool->handle == handle && is_leaving(pool))
		ret = pool_wait_for_turn(pool);
	pool_unlock(pool);
	return !ret;
}

/* Locked, in the turn of the victim. */
static int start_eviction(struct room_search *search, struct pool *pool)
{
	const struct berth_evict_opts *opts = &pool->evict_opts;
	struct operation *op = &search->eviction;
	bool at_front = holding_is_ours(&search->front);
	int ret;

	op->tier = opts->auto_tier;
	/* A backup in RAM would take the very room that is wanted. */
	if (pool->home.traits.counts_as_host && op->tier == BERTH_TIER_AUTO)
		op->tier = BERTH_TIER_DISK;
	/* A callback may wait, in ways that Berth cannot see, for a restore that is queued behind. */
	if (!at_front || (!opts->quiesce && !opts->before_remap))
		return evict_start(op);
	room_search_give_way(search);
	ret = evict_start(op);
	pool_unlock(pool);
	room_search_queue(search);
	pool_lock(pool);
	return ret;
}

/* False if it tried and failed. If the pool has changed meanwhile, the caller should look again. */
static bool evict_candidate(struct room_search *search, struct berth_pool *handle, bool overlap)
{
	struct operation *op = &search->eviction;
	struct pool *pool;
	int ret = 0;

	if (pool_enter(handle, &pool))
		return true;
	*op = (struct operation){ .change = { { .automatic = true, .frees_room = true },
					      CHANGE_EVICT,
					      .whole = true },
				  .releases_early = overlap };
	if (!is_candidate(pool) || turn_take(pool, &op->change.turn))
		goto out;
	ret = start_eviction(search, pool);
	if (ret > 0 && !overlap)
		ret = evict_finish(op);
	search->evicting = ret > 0;
	if (!search->evicting)
		turn_end(&op->change.turn);
out:
	pool_unlock(pool);
	return ret >= 0;
}

/* Waits for one more chunk of the loan, or for @all. False if the eviction failed. */
static bool advance_loan(struct room_search *search, bool all)
{
	int ret;

	do
		ret = events_follow_loan(&search->abroad, &search->loan);
	while (ret > 0 && all);
	search->evicting = search->borrowing = ret > 0;
	if (ret < 0 && !search->loan.offer.leaving)
		search->abroad.after = search->loan.offer.best;
	return ret >= 0;
}

/* Has another process make the room that it offered. Returns whether it did, or is doing so. */
static bool borrow(struct room_search *search, bool overlap)
{
	if (events_start_loan(&search->abroad, &search->loan) <= 0)
		return false;
	search->evicting = search->borrowing = true;
	return overlap || advance_loan(search, true);
}

static bool lacks_pages(const struct room_search *search)
{
	return search->wants_pages && !search->used.size;
}

/* Waits for one more chunk of the running eviction, or for @all, and ends it after the last. */
static void advance_eviction(struct room_search *search, bool all)
{
	struct operation *op = &search->eviction;
	struct pool *pool = operation_pool(op);

	if (search->borrowing) {
		advance_loan(search, all);
		return;
	}
	pool_lock(pool);
	if (all || !evict_step(op, lacks_pages(search) ? &search->used : NULL)) {
		int ret = evict_finish(op);

		/* A pin cancels the eviction, and the pool is a candidate again after its unpin. */
		if (ret && turn_check(&op->change.turn))
			search->tries++;
		else if (ret)
			pool->evict->failed_for = search->serial;
		turn_end(&op->change.turn);
		search->evicting = false;
	}
	pool_unlock(pool);
}

/*
 * Whether @needed bytes can be had once this process has given back @own bytes, and others
 * @borrowed, as far as anyone can tell.
 */
static bool would_fit(struct budget_key key, uint64_t needed, uint64_t own, uint64_t borrowed)
{
	const struct backend *backend = backend_of_node(key.node);
	uint64_t returned = own + borrowed, room, total;

	room = min_size(budget_own_room(key, own), budget_shared_room(key, returned));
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

/* Whether any thread or process has evicted a pool, perhaps after this one was refused. */
static bool room_came_back(void)
{
	const struct budget_partner *partner = budget_partner();
	uint64_t seen = evictions_seen;

	evictions_seen = load_relaxed(&evictions) + (partner ? partner->releases() : 0);
	return seen != evictions_seen;
}

/* Unless a limit may have refused it, a strict pool of huge pages is short of just those. */
static size_t huge_size_needed(struct pool *pool, struct budget_key key)
{
	size_t size = 0;

	pool_lock(pool);
	if (pool->home.spec.flags & BERTH_POOL_STRICT &&
	    budget_key_equal(key, home_budget(&pool->home)) && budget_room(key, 0) == UINT64_MAX)
		size = placement_huge_size(pool->home.spec.placement);
	pool_unlock(pool);
	return size;
}

/* Whether the other processes should give before this one. */
static bool prefers_loan(const struct survey *survey, uint64_t needed)
{
	const struct room_offer *offer = &survey->search->loan.offer;

	if (!offer->bytes || !survey->best)
		return offer->bytes;
	/* What they give does not count towards this process's own limit. */
	if (align_up(needed, CHUNK_STEP) > budget_own_room(survey->key, 0))
		return false;
	return offer->leaving || ranks_before(offer->best, survey->best_rank);
}

/* Nobody is evicted for a request that could not be met even if everybody were. */
static bool could_be_met(const struct survey *survey, uint64_t needed)
{
	uint64_t offered = survey->search->loan.offer.bytes;

	return survey->evictable + offered &&
	       would_fit(survey->key, needed, survey->evictable, offered);
}

/* Whether a survey that found too little is worth repeating. It began at @unpins_before. */
static bool may_have_missed_room(struct survey *survey, uint64_t unpins_before)
{
	/*
	 * After one wait would have deadlocked, the survey leaves out all pools that are leaving.
	 * Waiting for another of them may still bring room.
	 */
	if (survey->cannot_wait && visit_others(survey, wait_if_leaving))
		return true;
	/* A pin that passed from pool to pool may have been seen on both. */
	return unpins_before != load_relaxed(&unpins);
}

static bool find_room(struct room_search *search, struct budget_key key, uint64_t needed,
		      bool overlap)
{
	struct survey survey = { search, key, huge_size_needed(search->needy, key) };
	const struct room_offer *offer = &search->loan.offer;
	bool came_back = false;

	search->abroad.key = key;
	search->abroad.huge_size = survey.huge_size;
	if ((key.host && chores_finish()) || visit_others(&survey, trim_pool))
		return true;
	for (int looks = 0; looks < LOOKS_MAX && !search->evicting;) {
		uint64_t unpins_before = load_relaxed(&unpins);

		survey.evictable = 0;
		survey.best = survey.leaving = NULL;
		visit_others(&survey, consider);
		came_back |= room_came_back();
		if (came_back && would_fit(key, needed, 0, 0))
			break;
		search->loan = (struct room_loan){ 0 };
		if (survey.evictable || align_up(needed, CHUNK_STEP) <= budget_own_room(key, 0))
			events_seek_loan(&search->abroad, &search->loan);
		came_back |= room_came_back();
		if (offer->changed || (came_back && would_fit(key, needed, 0, 0)))
			return true;
		if (!could_be_met(&survey, needed)) {
			if (!may_have_missed_room(&survey, unpins_before))
				break;
			looks++;
		} else if (survey.leaving) {
			survey.cannot_wait = !wait_until_left(survey.leaving);
		} else if (prefers_loan(&survey, needed)) {
			if (borrow(search, overlap))
				return true;
			looks++;
		} else if (!evict_candidate(search, survey.best, overlap)) {
			survey.after = survey.best_rank;
		}
	}
	return came_back || search->evicting;
}

static bool search_quietly(struct room_search *search, struct budget_key key, uint64_t needed,
			   bool overlap)
{
	struct saved_error cause;
	bool again = true;

	error_save(&cause);
	if (search->evicting) {
		advance_eviction(search, !overlap);
	} else {
		again = search->tries < TRIES_MAX && find_room(search, key, needed, overlap);
		/* A large pool may have to evict any number of small ones. */
		search->tries += !search->evicting;
	}
	error_restore(&cause);
	if (!again)
		budget_name_silent(key);
	return again;
}

bool room_search_start(struct room_search *search, struct budget_key key, uint64_t needed)
{
	return search_quietly(search, key, needed, true);
}

bool room_search_now(struct room_search *search, struct budget_key key, uint64_t needed)
{
	return search_quietly(search, key, needed, false);
}

void room_search_gather(struct room_search *search)
{
	if (search->evicting && !search->borrowing && lacks_pages(search) &&
	    pipeline_has_next(&search->eviction.pipeline))
		room_search_start(search, search->key, 0);
}

void room_search_end(struct room_search *search)
{
	struct saved_error cause;

	used_pages_close(&search->used);
	room_search_give_way(search);
	if (!search->evicting)
		return;
	error_save(&cause);
	advance_eviction(search, true);
	error_restore(&cause);
}

bool room_make(struct pool *pool, struct budget_key key, uint64_t needed)
{
	struct room_search search = { pool };

	return find_room(&search, key, needed, false);
}

static void offer_room(const struct room_query *query, struct room_offer *offer)
{
	struct room_search search = { 0 };
	struct survey survey = { &search, query->key, query->huge_size, query->after };

	offer->changed = visit_others(&survey, trim_pool);
	visit_others(&survey, consider);
	offer->bytes = survey.evictable;
	offer->best = survey.best_rank;
	offer->leaving = !!survey.leaving;
}

/*
 * Evicts a pool for another process. If the pool that was offered is no longer the first
 * candidate, nothing is evicted, and that process looks again.
 */
static int give_room(const struct room_query *query, const struct room_offer *offer)
{
	struct room_search search = { 0 };
	struct survey survey = { &search, query->key, query->huge_size, query->after };
	struct pool *pool;
	int ret;

	visit_others(&survey, consider);
	if (survey.leaving)
		wait_until_left(survey.leaving);
	if (survey.leaving || offer->leaving || !survey.best ||
	    survey.best_rank.unpinned != offer->best.unpinned)
		return 0;
	if (!evict_candidate(&search, survey.best, true))
		return -EBUSY;
	if (!search.evicting)
		return 0;
	pool = operation_pool(&search.eviction);
	pool_lock(pool);
	ret = evict_finish(&search.eviction);
	turn_end(&search.eviction.change.turn);
	pool_unlock(pool);
	return ret;
}

DEFINE_POOL_EVENTS(attach_room, .offer_room = offer_room, .give_room = give_room);
