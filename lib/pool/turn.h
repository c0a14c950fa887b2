/* SPDX-License-Identifier: MIT */
/*
 * Turns. The operations that change a pool run one at a time, in the order of their calls.
 * A turn is longer than the change itself: it covers the program's callbacks too, during
 * which the pool is still open.
 */
#ifndef LIB_POOL_TURN_H
#define LIB_POOL_TURN_H

#include "lib/pool/pool.h"

/* The caller zeroes it, and may set the four flags. */
struct turn {
	bool automatic;	 /* Another pool wants the room, so it gives way to this pool's user. */
	bool background; /* A job's thread will run it. */
	bool frees_room; /* It evicts or destroys the pool, so one who needs room may wait for it. */
	bool overtakes;	 /* It goes before a turn that is parked. */

	struct list link; /* In pool->turns. */
	struct pool *pool;
	struct berth_pool *handle; /* Tells whether the pool is still the one that it queued for. */
	bool running, parked;

	/* Other threads use these without the lock. */
	bool cancelled;
	uint64_t done, total; /* Progress, in bytes. */
};

/* These need the pool's lock. */

/* Joins the queue. turn_end() must follow success. */
int turn_queue(struct pool *pool, struct turn *turn);
/* Waits to be first. Fails if the turn is cancelled, the pool goes, or that would deadlock. */
int turn_wait(struct turn *turn);
/* Both of those. After a failure the turn has ended. */
int turn_take(struct pool *pool, struct turn *turn);
void turn_end(struct turn *turn);
/* Lets one running turn serve a second change. */
void turn_hand_over(struct turn *from, struct turn *to);

/*
 * A running turn that waits for room is parked, so that the pool can still be pinned or give way.
 * It keeps its place before all turns that do not overtake. turn_resume() must follow.
 */
void turn_park(struct turn *turn);
void turn_resume(struct turn *turn);

/* The first turn in the queue, or NULL. */
struct turn *turn_current(struct pool *pool);
/* Whether a turn that overtakes would run at once. */
bool turn_is_free(struct pool *pool);
/* Cancels an automatic eviction, if one is under way. */
void turn_cancel_automatic(struct pool *pool);
/* In the child of a fork(): drops the turns of the threads that did not come along. */
void turns_drop_others(struct pool *pool);

/* -ECANCELED if the turn has been cancelled. It needs no lock. */
int turn_check(const struct turn *turn);

#endif
