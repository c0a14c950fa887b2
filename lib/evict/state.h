/* SPDX-License-Identifier: MIT */
/* What eviction keeps for each pool, and the two things that a turn can do. */
#ifndef LIB_EVICT_STATE_H
#define LIB_EVICT_STATE_H

#include "lib/budget/budget.h"
#include "lib/evict/turn.h"
#include "lib/pool/hooks.h"

/* Under the pool's lock. */
struct evict_state {
	struct list turns;
	unsigned int process; /* process_generation() of those */
	bool dying;	      /* destroy has begun, so nothing evicts it unasked */
	bool orphaned;	      /* the pool has gone, and the last turn frees this */

	struct berth_evict_opts opts; /* changed only in a turn, which may read them unlocked */
	struct berth_evict_info info; /* less what state and backup tell */
	uint64_t unpinned;	      /* when, by a count over all pools */

	struct backup *backup; /* NULL while the pool is resident, or discarded */
	struct list kept;      /* segments of the last backup, in its order */
};

/* Locked. NULL if the pool has none yet, or if there is no memory to make one. */
struct evict_state *evict_state_peek(struct berth_pool *pool);
struct evict_state *evict_state_get(struct berth_pool *pool);

int evict_check_tier(enum berth_tier tier);
/* Locked: -EOPNOTSUPP unless all of its memory can be evicted. */
int evict_check_caps(struct berth_pool *pool);

/* Each is entered and left with the pool's lock, in a running turn. */
int evict_in_turn(struct turn *turn);
int restore_in_turn(struct turn *turn);

/* Locked, in a turn. Gives back the chunks' buffers, except those that the driver refuses. */
void evict_unback(struct berth_pool *pool);

/* Locked, for those who look for room: the last pin has gone; backing is about to go. */
void room_note_unpin(struct evict_state *state);
void room_note_eviction(void);
/* evict_make_room() for memory under @key, of which @pool needs at least @needed bytes. */
bool evict_find_room(struct berth_pool *pool, struct budget_key key, uint64_t needed);

#endif
