// SPDX-License-Identifier: MIT
#include "lib/room/survey.h"

/* Unless a limit may have refused it, a strict pool of huge pages is short of just those. */
static size_t huge_size_needed(struct berth_pool *needy, struct budget_key key)
{
	struct pool *pool;
	size_t size = 0;

	if (!needy || !key.host || budget_room(key, 0) != UINT64_MAX || pool_enter(needy, &pool))
		return 0;
	if (pool->home.spec.flags & BERTH_POOL_STRICT &&
	    budget_key_equal(key, home_budget(&pool->home)))
		size = placement_huge_size(pool->home.spec.placement);
	pool_unlock(pool);
	return size;
}

void survey_reset(struct room_survey *survey, struct berth_pool *needy, struct budget_key key)
{
	survey->pools = (struct room_provider){ key, needy,
						.query.huge_size = huge_size_needed(needy, key) };
	survey->members = survey->pools;
	survey->fresh = false;
	survey->failure = 0;
}

void survey_measure(struct room_survey *survey)
{
	struct budget_key key = survey->pools.key;
	const struct backend *backend = backend_of_node(key.node);
	uint64_t total = survey->assumed_total, unused;
	int ret;

	survey->fresh = false;
	survey->unused = UINT64_MAX;
	if (key.host) {
		/* Under a limit, pages that are never touched may well exceed the machine's RAM. */
		if (survey->ignores_limits || budget_room(key, 0) == UINT64_MAX)
			survey->unused = host_room();
		return;
	}
	ret = backend->available ? backend->available(key.node, &unused, &total) : -EOPNOTSUPP;
	if (!ret)
		survey->unused = unused;
	else if (ret == -ENOMEM && survey->assumed_total)
		survey->unused = survey->assumed_total -
				 min_size(budget_held_by_all(key), survey->assumed_total);
}

uint64_t survey_room(const struct room_survey *survey, uint64_t own, uint64_t theirs)
{
	struct budget_key key = survey->pools.key;
	uint64_t room;

	if (__builtin_add_overflow(survey->unused, own + theirs, &room))
		room = UINT64_MAX;
	if (survey->ignores_limits)
		return room;
	return min_size(room,
			min_size(budget_own_room(key, own), budget_shared_room(key, own + theirs)));
}

bool survey_fits_now(struct room_survey *survey, uint64_t needed)
{
	survey_measure(survey);
	return needed <= survey_room(survey, 0, 0);
}

uint64_t survey_shortfall(const struct room_survey *survey, uint64_t needed)
{
	return needed - min_size(needed - 1, survey_room(survey, 0, 0));
}

bool survey_is_local(const struct room_survey *survey, uint64_t needed)
{
	return !survey->ignores_limits &&
	       align_up(needed, CHUNK_STEP) > budget_own_room(survey->pools.key, 0);
}

/* Backups count against the limits of CPU nodes alone, but take the RAM of all host memory. */
static void ask_for_caches(struct room_survey *survey, uint64_t needed)
{
	struct room_query *query = &survey->pools.query;
	struct budget_key key = survey->pools.key;

	if (!key.host || query->huge_size)
		return;
	query->any_node = survey->ignores_limits || needed <= budget_room(key, 0);
	/* If the figures allow what was refused, nothing tells how much is lacking. */
	query->cached = survey_fits_now(survey, needed) ? needed : survey_shortfall(survey, needed);
	if (!query->any_node && !node_is_cpu(key.node))
		query->cached = 0;
	survey->members.query.any_node = query->any_node;
}

void survey_take(struct room_survey *survey, uint64_t needed)
{
	const struct room_offer *own = &survey->pools.offer;

	survey->mark = wakeup_mark();
	survey->pools.offer = survey->members.offer = (struct room_offer){ 0 };
	ask_for_caches(survey, needed);
	pools_offer(&survey->pools);
	survey->members.query.cached = own->changed ? 0 : survey->pools.query.cached;
	if (own->pools || !survey_is_local(survey, needed))
		members_offer(&survey->members);
	survey_measure(survey);
	survey->fresh = true;
}
