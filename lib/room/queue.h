/* SPDX-License-Identifier: MIT */
/*
 * The queue for a device's room. A waiter has a ticket, and the lowest goes first. Of those that
 * go, waiters or not, one at a time is the taker, which gets the buffers for a restore. Else two
 * could each take half of the room that one of them needs, and both fail.
 */
#ifndef LIB_ROOM_QUEUE_H
#define LIB_ROOM_QUEUE_H

#include "lib/base/deadlock.h"
#include "lib/group/message.h"

/* The ticket of all who jump the queue. It comes before every stamp. */
#define TICKET_FIRST 1
/* The @wanted_from of one whose room is free, and who has only to take it. */
#define WANTS_NO_POOL UINT64_MAX

/* It starts zeroed. Its owner may change it only before it enters, or by queue_update(). */
struct queue_entry {
	struct budget_key key;
	struct berth_pool *pool;
	char name[POOL_NAME_MAX];
	uint64_t ticket, since_ns;
	bool shared; /* Later pins of the pool get its ticket, and so are served with it. */
	bool queued;

	/* Under the queue's lock. */
	struct queue_state state; /* Its part of the whole. */
	uint64_t lacking;
	uint64_t unpinned; /* What its pool holds for good with no pin. It counts once a pool. */
	struct holding taking;
	struct list link;
};

/* Gives a shared entry the earliest ticket of those that wait for its pool. */
void queue_share_ticket(struct queue_entry *entry);
/* Enters the queue, or changes what the entry shows there. */
void queue_update(struct queue_entry *entry, const struct queue_state *state, uint64_t lacking,
		  uint64_t unpinned);
/* It may hold a pool's lock. An entry that is not in the queue is fine. */
void queue_leave(struct queue_entry *entry);
/* Sums up the whole queue. @first, unless it is NULL, gets the name of whoever is first. */
struct queue_state queue_look(struct budget_key key, struct short_text *first);
/* Fills in the zeroed record of this process's waiter number @index. False past the last. */
bool queue_describe(unsigned int index, struct waiter_record *record);

/* Enters as the taker. It stays outside if the present taker waits for this thread. */
void queue_take(struct queue_entry *entry);
/* Keeps the other members from taking room until this one has grown by @bytes, or for a second. */
void queue_reserve(struct budget_key key, uint64_t bytes);

#endif
