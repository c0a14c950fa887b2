// SPDX-License-Identifier: MIT
/* Reclaiming room for a refused call, from the pools that are idle now. It waits for no pin. */
#include "lib/group/ledger.h"
#include "lib/room/room.h"
#include "lib/store/chore.h"

/* Others may take the room that was made, or change the offers, but not for ever. */
#define TRIES_MAX 128

/* Takes note of a step of the handover, whose result is @ret. */
static void settle(struct reclaim *reclaim, int ret)
{
	struct room_provider *provider = reclaim->handover.provider;

	if (ret == HANDOVER_RUNS)
		return;
	reclaim->handover.provider = NULL;
	/* A large pool may have to evict any number of small ones, so a success is no try. */
	reclaim->tries += !!ret;
	if (!ret || ret == -EAGAIN)
		return;
	provider->query.after = provider->offer.victim;
	/* These two are how a callback says "not now". */
	if (ret != -EBUSY && ret != -ETIMEDOUT) {
		reclaim->survey->failure = ret;
		error_save(&reclaim->survey->cause);
	}
}

static void advance(struct reclaim *reclaim, bool all)
{
	struct handover *handover = &reclaim->handover;

	if (handover->provider == &reclaim->survey->pools)
		settle(reclaim, pools_advance(handover, all));
	else
		settle(reclaim, members_advance(handover, all));
}

/* An eviction that is under way already comes first, and then the victim of the lowest rank. */
static struct room_provider *choose_provider(struct room_survey *survey, uint64_t needed)
{
	struct room_offer first = survey->pools.offer;

	if (survey_is_local(survey, needed))
		return &survey->pools;
	return offer_add(&first, &survey->members.offer) ? &survey->members : &survey->pools;
}

static void hand_over(struct reclaim *reclaim, uint64_t needed, bool overlap)
{
	struct handover *handover = &reclaim->handover;
	struct room_survey *survey = reclaim->survey;
	struct room_provider *provider = choose_provider(survey, needed);

	provider->query.shortfall = survey_shortfall(survey, needed);
	handover->provider = provider;
	handover->taker = &reclaim->taker;
	handover->overlaps = overlap;
	if (provider == &survey->pools)
		settle(reclaim, pools_begin(provider, handover));
	else
		settle(reclaim, members_begin(provider, handover));
	if (handover->provider && !overlap)
		advance(reclaim, true);
}

/* Nobody is evicted for a request that could not be met even if every idle pool were. */
static bool could_be_met(const struct room_survey *survey, uint64_t needed)
{
	uint64_t own = survey->pools.offer.idle, theirs = survey->members.offer.idle;

	return (own || (theirs && !survey_is_local(survey, needed))) &&
	       needed <= survey_room(survey, own, theirs);
}

/* Whether another thread has unpinned or released anything since this one last asked. */
static bool has_news(void)
{
	static __thread uint32_t seen;
	uint32_t earlier = seen;

	seen = wakeup_mark();
	return seen != earlier;
}

/*
 * Has victims evicted until @needed bytes fit, or with @overlap until one eviction is running.
 * The figures end the search only after some change, since a driver may refuse what they allow.
 */
static bool find_room(struct reclaim *reclaim, uint64_t needed, bool overlap)
{
	struct room_survey *survey = reclaim->survey;
	bool changed = has_news();

	if (survey->pools.key.host && chores_finish())
		return reclaim->tries++ < TRIES_MAX;
	while (reclaim->tries < TRIES_MAX) {
		if (!survey->fresh || survey->mark != wakeup_mark()) {
			if (changed && survey_fits_now(survey, needed))
				break;
			survey_take(survey, needed);
		}
		survey->fresh = false;
		changed = has_news();
		if (survey->pools.offer.changed || survey->members.offer.changed ||
		    (changed && needed <= survey_room(survey, 0, 0)))
			break;
		if (could_be_met(survey, needed)) {
			hand_over(reclaim, needed, overlap);
			if (reclaim->handover.provider)
				return true;
			changed = true;
		} else if (changed) {
			/* A pin that passed from pool to pool may have been seen on both. */
			reclaim->tries++;
		} else {
			return false;
		}
	}
	return reclaim->tries++ < TRIES_MAX;
}

static bool reclaim_some(struct reclaim *reclaim, struct budget_key key, uint64_t needed,
			 bool overlap)
{
	struct room_survey *survey = reclaim->survey ?: &reclaim->own_survey;
	struct saved_error refusal;
	bool again = true;

	error_save(&refusal);
	reclaim->survey = survey;
	if (reclaim->handover.provider) {
		advance(reclaim, !overlap);
	} else {
		if (!budget_key_equal(survey->pools.key, key))
			survey_reset(survey, reclaim->needy, key);
		again = find_room(reclaim, max_size(needed, 1), overlap);
	}
	error_restore(&refusal);
	if (!again && survey->failure)
		error_set("%s; %s", refusal.text, survey->cause.text);
	if (!again)
		ledger_name_silent(key);
	return again;
}

bool reclaim_start(struct reclaim *reclaim, struct budget_key key, uint64_t needed)
{
	return reclaim_some(reclaim, key, needed, true);
}

bool reclaim_now(struct reclaim *reclaim, struct budget_key key, uint64_t needed)
{
	return reclaim_some(reclaim, key, needed, false);
}

void reclaim_gather(struct reclaim *reclaim)
{
	struct handover *handover = &reclaim->handover;

	if (handover->provider == &reclaim->survey->pools && !handover->used.size &&
	    evict_step_is_ready(&handover->eviction))
		reclaim_start(reclaim, handover->provider->key, 0);
}

void reclaim_end(struct reclaim *reclaim)
{
	used_pages_close(&reclaim->handover.used);
	queue_leave(&reclaim->taker);
	if (reclaim->handover.provider)
		reclaim_now(reclaim, reclaim->handover.provider->key, 0);
}
