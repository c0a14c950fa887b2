/* SPDX-License-Identifier: MIT */
/*
 * Who gets room. A handover runs through this folder from top to bottom:
 *
 *	wait.c		A request waits for its place, and says why if it cannot be served.
 *	queue.c		Each device has one queue, for this process and the rest of its group.
 *	reclaim.c	The request that is being served has one victim after another evicted.
 *	survey.c	It first finds out what is free, and what each provider could give.
 *	pools.c		One provider is this process's pools.
 *	members.c	The other is the group's members, each of which answers from its pools.c.
 *
 * No call here may hold a pool's lock, unless it says otherwise.
 */
#ifndef LIB_ROOM_ROOM_H
#define LIB_ROOM_ROOM_H

#include "lib/room/queue.h"
#include "lib/room/survey.h"

/* What a request needs, as of the last look at its pool. */
struct demand {
	uint64_t lacking; /* The room that it has to find. */
	uint64_t held;	  /* What its pool has already. */
	int priority;
	bool automatic, pinned; /* Its pool is. */
	bool restoring;		/* Another request is bringing the whole pool back. */
	bool sleep_asked;
};

/* One call that may have to wait for room. The caller zeroes it, and sets the first group. */
struct room_request {
	struct berth_pool *pool; /* NULL: the memory is not Berth's, and lies under @key. */
	struct budget_key key;
	int timeout_ms;
	uint64_t extra;	     /* What it needs beyond the pool's absent bytes. */
	bool pins;	     /* It will keep others from evicting the pool. */
	bool jumps_queue;    /* The thread that it works for holds a pin. */
	struct turn *parked; /* A turn that waits with it, whose cancellation ends the wait. */
	/* Locked: how many of the pool's absent bytes it will restore. */
	uint64_t (*absent)(struct room_request *request, struct pool *pool);
	/* Does the work, and reclaims with @survey. After -ENOMEM it waits on, unless @hopeless. */
	int (*attempt)(struct room_request *request);
	bool hopeless; /* What is in the way, such as the pool's own limit, is no matter of room. */

	struct demand demand;
	struct queue_entry entry;
	struct room_survey survey;
	uint64_t own_pins;   /* The bytes that this thread keeps pinned on the device. */
	uint64_t jump_ns;    /* From this time on, it goes even if others are ahead. */
	uint64_t refused_at; /* More than the room that was free at its last refusal. */
	uint64_t held_at_refusal;
	struct saved_error refusal;
	uint64_t forget_ns, retry_ns, tell_ns;
	bool had_to_queue;
};

/* Serves @request in the order of the queue. -ETIMEDOUT, -EDEADLK and -ENOMEM say who holds the room. */
int room_wait(struct room_request *request);
/* Sets the last error to what @request lacks and who holds that, and yields -ENOMEM. */
int room_refuse(const struct room_request *request);

/* One call's reclaiming of room. The caller zeroes it, and sets the first two. */
struct reclaim {
	struct berth_pool *needy;
	struct room_survey *survey; /* That of its request, or NULL. */

	struct room_survey own_survey;
	struct handover handover;
	struct queue_entry taker;
	unsigned int tries;
};

/*
 * Memory under @key was refused, of which at least @needed bytes are lacking. Both return whether
 * another try makes sense, and if not add to the last error why no room came. The first may leave
 * a handover running, so that both directions of the link are busy; each later call then waits for
 * one more of its chunks. The second sees every handover to its end.
 */
bool reclaim_start(struct reclaim *reclaim, struct budget_key key, uint64_t needed);
bool reclaim_now(struct reclaim *reclaim, struct budget_key key, uint64_t needed);
/* Takes a chunk's pages that are wanted from a running handover, if that needs no wait. */
void reclaim_gather(struct reclaim *reclaim);
/* Leaves the queue, and sees a running handover to its end. The last error stays as it is. */
void reclaim_end(struct reclaim *reclaim);

#endif
