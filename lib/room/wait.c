// SPDX-License-Identifier: MIT
/*
 * Waiting for room. At each wake-up a request measures its demand, and looks whether an earlier
 * one holds it up. If not, it surveys the room, and either makes its attempt or shows the queue and
 * the holders what it is waiting for. It holds nothing while it sleeps, but the caller's own pins.
 */
#include <string.h>
#include <sys/sysinfo.h>

#include "lib/base/thread.h"
#include "lib/evict/pinners.h"
#include "lib/group/ledger.h"
#include "lib/room/room.h"

/* A waiter looks this often for what nobody announces, such as another program's exit. */
#define LOOK_NS (100 * NS_PER_MS)
/*
 * A driver's figures are estimates, so a waiter makes an attempt this often whatever they say. It
 * is rare, because a restore that fails has held all the free memory for a moment.
 */
#define RETRY_NS (10000 * NS_PER_MS)
/* How long a thread keeps its place while it holds pins on other devices. */
#define COURTESY_NS (1000 * NS_PER_MS)

#define KEEP_WAITING 1

static int measure(struct room_request *request)
{
	struct demand *demand = &request->demand;
	struct pool *pool;
	uint64_t absent;
	int ret;

	*demand = (struct demand){ .lacking = request->extra };
	if (!request->pool)
		return 0;
	ret = pool_enter(request->pool, &pool);
	if (ret)
		return ret;
	if (!request->entry.ticket) {
		request->key = home_budget(&pool->home);
		memcpy(request->entry.name, pool->name, sizeof(pool->name));
	}
	/* A chunk whose blocks were all freed is not needed again. */
	if (pool->nr_absent && !pool->change && pool->health == POOL_SOUND)
		pool_release_idle(pool, SIZE_MAX);
	absent = request->absent(request, pool);
	/* A restore that is under way is getting that room already. */
	demand->restoring =
		pool->change && pool->change->kind == CHANGE_RESTORE && pool->change->whole;
	if (demand->restoring)
		absent = 0;
	demand->lacking = absent + request->extra;
	demand->held = budget_held_by(&pool->payer, request->key);
	demand->priority = pool->evict_opts.priority;
	demand->automatic = pool_is_automatic(pool);
	demand->pinned = pool->pins;
	demand->sleep_asked = pool->sleeps_asked;
	request->hopeless = absent && pool->limit && pool->held + absent > pool->limit;
	pool_unlock(pool);
	return 0;
}

/* Those ahead may be waiting for pins that end only once this request is served. */
static uint64_t place_of(const struct room_request *request)
{
	if ((request->demand.pinned && request->demand.lacking) ||
	    (request->jump_ns != UINT64_MAX && clock_ns() >= request->jump_ns))
		return TICKET_FIRST;
	return request->entry.ticket;
}

/* The first waiter holds up only those who would take or keep the room that it needs. */
static bool is_held_up(const struct room_request *request, const struct queue_state *queue)
{
	const struct demand *demand = &request->demand;
	uint64_t place = place_of(request);

	if (demand->sleep_asked && request->pins && place != TICKET_FIRST)
		return true;
	if (!queue->first || queue->first >= place)
		return false;
	if (!demand->lacking)
		return request->pins && demand->automatic &&
		       demand->held >= max_size(queue->wanted_from, 1);
	return queue->wanted_from == WANTS_NO_POOL ||
	       demand->held + demand->lacking >= queue->wanted_from;
}

/* Shows the request in the queue. With a @place of 0 it holds nobody up. */
static void stand(struct room_request *request, uint64_t place, uint64_t wanted_from)
{
	const struct demand *demand = &request->demand;
	uint64_t unpinned = demand->automatic || demand->pinned ? 0 : demand->held;
	struct queue_state state = { place, wanted_from };

	if (request->timeout_ms < 0 && demand->lacking && request->own_pins + unpinned) {
		state.blockers = 1;
		state.blocked = request->own_pins;
		state.least_lacking = demand->lacking;
		state.last_blocker = request->entry.ticket;
	}
	queue_update(&request->entry, &state, demand->lacking, state.blockers ? unpinned : 0);
	request->had_to_queue = true;
}

/*
 * The size of the smallest pool whose pins the request wants to end, or 0 if it could not fit even
 * once all have. Smaller ones may be pinned again, since together they fit beside it, and none of
 * them alone would give it its room.
 */
static uint64_t smallest_wanted(const struct room_request *request, uint64_t needed)
{
	const struct room_survey *survey = &request->survey;
	const struct room_offer *own = &survey->pools.offer, *theirs = &survey->members.offer;
	/* The survey leaves out the request's pool, but not the others that this thread pins. */
	uint64_t kept = request->own_pins -
			min_size(request->own_pins, request->demand.held * request->demand.pinned);
	uint64_t busy = own->busy - min_size(own->busy, kept);
	uint64_t at_best = survey_room(survey, own->idle + busy, theirs->idle + theirs->busy);
	uint64_t others = max_size(own->pools + theirs->pools, 2) - 1;

	if (needed > at_best)
		return 0;
	return min_size(survey_shortfall(survey, needed), (at_best - needed) / others + 1);
}

static bool fits_once_idle_pools_go(const struct room_survey *survey, uint64_t needed)
{
	return needed <= survey_room(survey, survey->pools.offer.idle, survey->members.offer.idle);
}

/* Surveys again, and has the providers run the wanted callbacks of their pinned pools. */
static void tell_holders(struct room_request *request, uint64_t needed, uint64_t wanted_from)
{
	struct room_survey *survey = &request->survey;
	struct room_query *own = &survey->pools.query, *theirs = &survey->members.query;

	own->shortfall = theirs->shortfall = survey_shortfall(survey, needed);
	own->priority = theirs->priority = request->demand.priority;
	own->wanted_from = theirs->wanted_from = wanted_from;
	survey_take(survey, needed);
	own->wanted_from = theirs->wanted_from = 0;
	request->tell_ns = clock_ns() + LOOK_NS / 2;
}

/*
 * A survey misses the chunks that change hands during it, and those that another waiter for the
 * same pool restores. Neither may cost the request its place.
 */
static bool survey_is_stale(struct room_request *request)
{
	uint64_t lacking = request->demand.lacking;

	return measure(request) || request->demand.restoring ||
	       request->demand.lacking != lacking || request->survey.mark != wakeup_mark();
}

/* The room that the next attempt should find. A refusal is void once another has restored the pool. */
static uint64_t room_needed(const struct room_request *request)
{
	const struct demand *demand = &request->demand;

	if (!demand->lacking && !demand->restoring && demand->held > request->held_at_refusal)
		return 0;
	return max_size(demand->lacking, request->refused_at);
}

/* Whether the figures say that an attempt would succeed. If room is short, it joins the queue. */
static bool assess(struct room_request *request)
{
	uint64_t needed = room_needed(request), wanted_from;
	struct room_survey *survey = &request->survey;

	if (!needed)
		return true;
	if (survey_fits_now(survey, needed)) {
		if (request->entry.queued)
			stand(request, place_of(request), WANTS_NO_POOL);
		return true;
	}
	survey_take(survey, needed);
	wanted_from = smallest_wanted(request, needed);
	if (wanted_from || !request->entry.state.first || !survey_is_stale(request))
		stand(request, wanted_from ? place_of(request) : 0, wanted_from);
	if (wanted_from && !fits_once_idle_pools_go(survey, needed) && request->timeout_ms &&
	    survey->pools.offer.listeners + survey->members.offer.listeners &&
	    clock_ns() >= request->tell_ns)
		tell_holders(request, needed, wanted_from);
	survey->pools.offer.changed = survey->members.offer.changed = false;
	return fits_once_idle_pools_go(survey, needed);
}

/* The most that the request's pool could ever hold. */
static uint64_t capacity(const struct room_request *request)
{
	const struct backend *backend = backend_of_node(request->key.node);
	uint64_t limit = request->pool ? budget_room(request->key, UINT64_MAX) : UINT64_MAX;
	uint64_t unused, total;
	struct sysinfo info;

	if (request->key.host && limit == UINT64_MAX && !sysinfo(&info))
		return ((uint64_t)info.totalram + info.totalswap) * info.mem_unit;
	if (request->key.host || !backend->available ||
	    backend->available(request->key.node, &unused, &total))
		return limit;
	return min_size(limit, total);
}

int room_refuse(const struct room_request *request)
{
	struct budget_key key = request->key;
	uint64_t lacking = request->demand.lacking;

	if (request->refused_at > lacking) {
		error_restore(&request->refusal);
		return -ENOMEM;
	}
	if (!request->pool || !budget_check(key, lacking)) {
		error_set("it needs %s more of %s's %s memory, where %s is free and pools hold %s",
			  size_text(lacking).s, node_text(key.node).s, key.host ? "host" : "device",
			  request->survey.unused == UINT64_MAX ?
				  "too little" :
				  size_text(request->survey.unused).s,
			  size_text(budget_held_by_all(key)).s);
		ledger_name_holders(key);
	}
	if (request->survey.failure)
		error_set("%s; %s", berth_last_error(), request->survey.cause.text);
	ledger_name_silent(key);
	return -ENOMEM;
}

/* Of waiters that hold so much that none of them can fit, the last to come gives up. */
static bool is_deadlocked(const struct room_request *request, uint64_t most)
{
	struct queue_state queue = queue_look(request->key, NULL);
	uint64_t reach = survey_room(&request->survey, budget_held_by_all(request->key), 0);
	const struct queue_entry *entry = &request->entry;

	/* What other programs hold may stay, so it counts unless it alone is in the way. */
	if (entry->state.blocked + entry->unpinned + request->demand.lacking <= reach)
		most = min_size(most, reach);
	return entry->state.blockers && queue.blockers > 1 && queue.last_blocker == entry->ticket &&
	       queue.blocked + queue.least_lacking > most;
}

/* The request has found no room. Returns KEEP_WAITING, or the reason why no wait would help. */
static int judge(struct room_request *request)
{
	uint64_t most = capacity(request);
	bool deadlocked = is_deadlocked(request, most);

	room_refuse(request);
	if (request->demand.held + request->demand.lacking > most ||
	    (request->survey.failure && !request->entry.state.first))
		return -ENOMEM;
	if (deadlocked)
		return fail_in(-EDEADLK,
			       "its waiters hold the room that they need, so unpin first");
	return KEEP_WAITING;
}

/* For a while, the request counts neither on room that was too little nor on victims that refused. */
static int note_refusal(struct room_request *request)
{
	uint64_t now = clock_ns();
	int ret;

	error_save(&request->refusal);
	request->held_at_refusal = request->demand.held;
	ret = measure(request);
	if (ret)
		return ret;
	survey_measure(&request->survey);
	request->refused_at = min_size(survey_room(&request->survey, 0, 0), INT64_MAX) + 1;
	request->forget_ns = now + LOOK_NS;
	request->retry_ns = now + RETRY_NS;
	assess(request);
	return judge(request);
}

/* Whether an earlier request holds this one up. If so, the last error says which. */
static bool waits_behind(struct room_request *request)
{
	struct short_text first = { "a sleep" };
	struct queue_state queue;

	queue_share_ticket(&request->entry);
	queue = queue_look(request->key, &first);
	if (!is_held_up(request, &queue))
		return false;
	error_set("it is behind others that wait for room on %s, first %s, and pools hold %s",
		  node_text(request->key.node).s, first.s,
		  size_text(budget_held_by_all(request->key)).s);
	ledger_name_holders(request->key);
	ledger_name_silent(request->key);
	return true;
}

/* With KEEP_WAITING, the last error says for what. */
static int try_at_head(struct room_request *request)
{
	/* Restoring the pool would evict others in vain, if the extra bytes then did not fit. */
	bool all_or_none = request->extra && request->extra < request->demand.lacking;
	bool was_queued = request->entry.queued, fits;
	uint64_t now = clock_ns();
	int ret;

	if (now >= request->forget_ns) {
		survey_reset(&request->survey, request->pool, request->key);
		request->refused_at = 0;
	}
	fits = assess(request);
	/* An earlier request may have entered the queue during the survey. */
	if (!was_queued && request->entry.queued && waits_behind(request))
		return KEEP_WAITING;
	if (!fits && (all_or_none || now < request->retry_ns))
		return judge(request);
	ret = request->attempt(request);
	return ret == -ENOMEM && !request->hopeless ? note_refusal(request) : ret;
}

static int try_once(struct room_request *request)
{
	const struct demand *demand = &request->demand;

	if (request->hopeless)
		return request->attempt(request);
	if (!waits_behind(request))
		return try_at_head(request);
	if (demand->lacking && !request->entry.queued &&
	    demand->held + demand->lacking > capacity(request))
		return room_refuse(request);
	if (request->timeout_ms)
		stand(request, place_of(request), 0);
	return KEEP_WAITING;
}

static void begin(struct room_request *request)
{
	request->entry.key = request->key;
	request->entry.pool = request->pool;
	request->entry.shared = request->pins && !request->extra;
	request->entry.ticket = next_stamp();
	request->survey.unused = UINT64_MAX;
	request->jump_ns = request->jumps_queue ? 0 : UINT64_MAX;
	/* Pins on other devices hold others up only by way of further waiters, which is rare. */
	if (thread_holds_pins(request->key, &request->own_pins))
		request->jump_ns = request->own_pins ? 0 : clock_ns() + COURTESY_NS;
}

int room_wait(struct room_request *request)
{
	int timeout_ms = request->timeout_ms, ret;
	uint64_t deadline = timeout_ms < 0 ? UINT64_MAX : clock_ns() + timeout_ms * NS_PER_MS;

	for (;;) {
		uint32_t mark = wakeup_mark();
		uint64_t now;

		ret = (request->parked ? turn_check(request->parked) : 0) ?: measure(request);
		if (!ret && !request->entry.ticket)
			begin(request);
		ret = ret ?: try_once(request);
		if (ret != KEEP_WAITING || (now = clock_ns()) >= deadline)
			break;
		wakeup_wait(mark, min_size(deadline - now, LOOK_NS));
	}
	queue_leave(&request->entry);
	return ret == KEEP_WAITING ? fail_in(-ETIMEDOUT, "no room came in %d ms", timeout_ms) : ret;
}
