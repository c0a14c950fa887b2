/* SPDX-License-Identifier: MIT */
/*
 * Evictions, restores and migrations of one pool take turns, in the order of
 * their calls. A turn is longer than the pool's change: it covers the
 * callbacks too, which run while the pool is resident.
 */
#ifndef LIB_EVICT_TURN_H
#define LIB_EVICT_TURN_H

#include "lib/pool/pool.h"

enum turn_kind {
	TURN_OTHER,
	TURN_EVICT,
	TURN_RESTORE,
};

struct turn {
	struct list link; /* in state->turns, whose first has the pool */
	struct berth_pool *pool;
	struct evict_state *state; /* outlives the pool until its turns have ended */
	enum turn_kind kind;
	enum berth_tier tier;
	bool automatic;	 /* it gives way to the pool's user */
	bool background; /* of a job */
	bool one_block;	 /* it migrates a live block, so the freed ones keep their pages */
	bool running;
	pthread_t thread; /* once it runs */
	bool device_lost; /* a copy timed out, so a device may still reach its memory */

	/* Shared with other threads without the lock. */
	bool cancelled;
	uint64_t done, total;
};

/* These need the pool's lock. */

/* Queues @turn, which is zeroed but for what it asks. turn_end() must follow success. */
int turn_queue(struct berth_pool *pool, struct turn *turn);
/* Drops the lock while it waits. Fails if it is cancelled or the pool goes. */
int turn_wait(struct turn *turn);
void turn_end(struct turn *turn);
/* The turn that has the pool, or NULL. */
struct turn *turn_current(struct berth_pool *pool);
/* Whether the calling thread is in one of the pool's callbacks. */
bool turn_is_ours(struct berth_pool *pool);
/* That, or it is in one of the pool's fences while some turn is under way. */
bool turn_waits_for_us(struct berth_pool *pool);
/* Cancels an automatic eviction, if one is under way. */
void turn_cancel_automatic(struct berth_pool *pool);
/* Takes the lock again. Fails, with the lock held, if the pool has been destroyed. */
int turn_relock(struct turn *turn);

/* These need it not to be held. */

/* Enters the pool, queues and waits. Returns with the lock held, unless it fails. */
int turn_take(struct berth_pool *pool, struct turn *turn);
/* Counts @bytes as done. -ECANCELED: stop. */
int turn_advance(struct turn *turn, uint64_t bytes);

int turn_quiesce(struct turn *turn);
void turn_before_remap(struct turn *turn);
/* Keeps the last error. */
void turn_after_remap(struct turn *turn);
/* Whether the calling thread is in a callback or a fence of any pool. */
bool in_evict_callback(void);

#endif
