/* SPDX-License-Identifier: MIT */
/* What room there is, and the two providers that can make more by evicting a pool. */
#ifndef LIB_ROOM_SURVEY_H
#define LIB_ROOM_SURVEY_H

#include "lib/evict/operation.h"
#include "lib/group/message.h"

/* A question to one provider, and its answer. */
struct room_provider {
	struct budget_key key;
	struct berth_pool *needy; /* The pool that asks, if it is of this process. */
	struct room_query query;
	struct room_offer offer;
	unsigned int seat; /* Of the member that has the first victim. */
};

/* The eviction of one victim, here or in another member. */
struct handover {
	struct room_provider *provider; /* NULL: none is running. */
	struct queue_entry *taker;	/* The caller's entry, or NULL. */
	bool overlaps;			/* Each chunk goes as soon as its own copy is safe. */

	/* Of a pool. While @wants_pages, a host chunk leaves its pages in @used for the restore. */
	struct operation eviction;
	bool wants_pages;
	struct used_pages used;

	/* Of a member. */
	int fd;
	uint64_t held;
};

/*
 * Each provider has three calls. The first trims its pools, and fills in the offer. The second
 * starts to evict the victim that was offered. The third waits for one more chunk, or for @all.
 * Those two return HANDOVER_RUNS, or the result of the handover: 0, -EAGAIN if the offer was out of
 * date, or the victim's refusal with the last error set.
 */
#define HANDOVER_RUNS 1

void pools_offer(struct room_provider *provider);
int pools_begin(struct room_provider *provider, struct handover *handover);
int pools_advance(struct handover *handover, bool all);

void members_offer(struct room_provider *provider);
int members_begin(struct room_provider *provider, struct handover *handover);
int members_advance(struct handover *handover, bool all);

/* Locked: runs the wanted callback of a pinned pool, unless another thread has the pool's turn. */
void pool_tell_wanted(struct pool *pool, const struct berth_want *want);

struct room_survey {
	struct room_provider pools, members;
	uint64_t unused; /* What the driver or the machine has free. UINT64_MAX: nothing tells. */
	uint32_t mark;	 /* The wake-up mark from before the providers were asked. */
	bool fresh;	 /* Nobody has acted on their offers yet. */

	/* For memory that is not Berth's, limits do not count. */
	bool ignores_limits;
	uint64_t
		assumed_total; /* What the pools share with it, if the driver is too full to tell. */

	/* The last victim that could not be saved. */
	int failure;
	struct saved_error cause;
};

/* Readies a zeroed or used survey for @needy, which may be NULL. Every pool may be a victim again. */
void survey_reset(struct room_survey *survey, struct berth_pool *needy, struct budget_key key);
/* Finds out what is free. */
void survey_measure(struct room_survey *survey);
/* That, and whether @needed bytes fit with no eviction. */
bool survey_fits_now(struct room_survey *survey, uint64_t needed);
/* Asks the providers too, for a request that needs @needed bytes. */
void survey_take(struct room_survey *survey, uint64_t needed);
/* The room that there is once this process has given back @own bytes, and the members @theirs. */
uint64_t survey_room(const struct room_survey *survey, uint64_t own, uint64_t theirs);
/* What has to be evicted. A driver may refuse what the figures allow, so it is at least 1. */
uint64_t survey_shortfall(const struct room_survey *survey, uint64_t needed);
/* Whether only this process's pools can help, since its own limit is in the way. */
bool survey_is_local(const struct room_survey *survey, uint64_t needed);

#endif
