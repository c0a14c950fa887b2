/* SPDX-License-Identifier: MIT */
/* Finding room for one pool in the others: first what they do not use, then those that opted in. */
#ifndef LIB_EVICT_ROOM_H
#define LIB_EVICT_ROOM_H

#include "lib/evict/operation.h"

/* Locked: the pool's last pin has gone. */
void room_note_unpin(struct pool *pool);
/* An eviction has given memory back. */
void room_note_eviction(void);

/*
 * One restore's search for room. It evicts another pool while its own bytes come in, so that
 * both directions of the link are busy. Start it zeroed, but for @needy. None of the calls on it
 * may hold a lock, except room_search_give_way(), and none changes the last error but to name the
 * processes that do not answer.
 */
struct room_search {
	struct pool *needy;
	unsigned int tries;

	bool evicting; /* @eviction is under way, in the turn of its pool, or else @loan is. */
	struct operation eviction;
	bool borrowing;
	struct room_loan loan;
	struct room_query abroad; /* What it asks of the other processes. */
	/* Marks the pools whose eviction failed halfway, so that it passes them over. */
	uint64_t serial;

	/*
	 * While the restore sets @wants_pages, a host chunk that @eviction releases leaves its pages
	 * in @used. No budget counts those, so the restore uses or drops them without delay.
	 */
	bool wants_pages;
	struct used_pages used;

	/* Its place at the front of the queue for a budget. */
	struct list link;
	struct budget_key key;
	struct holding front;
};

/*
 * Pools that take turns get their buffers one pool at a time, from this call until the next.
 * Else two could each take half of the room that one of them needs, and both fail.
 */
void room_search_queue(struct room_search *search);
void room_search_give_way(struct room_search *search);

/*
 * Memory under @key was refused, of which at least @needed bytes are lacking. Both return whether
 * another try makes sense. The first may leave an eviction running, and each later call then
 * waits for one more of its chunks. The second sees any eviction to its end.
 */
bool room_search_start(struct room_search *search, struct budget_key key, uint64_t needed);
bool room_search_now(struct room_search *search, struct budget_key key, uint64_t needed);
/* Takes a chunk's pages that are wanted from a running eviction, if that needs no wait. */
void room_search_gather(struct room_search *search);
void room_search_end(struct room_search *search);

/* The make_room() of struct pool_events. */
bool room_make(struct pool *pool, struct budget_key key, uint64_t needed);

#endif
