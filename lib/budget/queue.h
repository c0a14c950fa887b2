/* SPDX-License-Identifier: MIT */
/* The threads that wait for room under a budget, and the news that wakes them. */
#ifndef LIB_BUDGET_QUEUE_H
#define LIB_BUDGET_QUEUE_H

#include "lib/budget/budget.h"

#define NS_PER_MS 1000000ULL

/* It changes whenever a waiter might get further. It may lie in memory that processes share. */
struct news {
	uint32_t word; /* Twice the count of news, plus 1 while a thread may be asleep on it. */
};

/* A place in the queue for a budget. The caller sets all but @link. */
struct queue_place {
	struct budget_key key;
	uint64_t ticket; /* A queue_stamp(). The lowest is served first. */
	/* Set only by a thread that holds pins and has no time limit, and so may deadlock. */
	uint64_t pinned, needed;
	bool aside; /* It lets later ones pass for now. Its owner may change this at any time. */
	struct list link;
};

/* What some waiters amount to. All zeros: there are none. */
struct queue_summary {
	uint64_t first; /* The earliest ticket. */
	/* Of those that may deadlock. */
	uint64_t pinners, pinned, least_needed, last_pinner;
};

void queue_summary_add(struct queue_summary *sum, const struct queue_summary *part);

/* A time that is later than all earlier results, and can be compared between processes. */
uint64_t queue_stamp(void);

void queue_enter(struct queue_place *place);
void queue_leave(struct queue_place *place);
/* Sums up all who wait under @key, here and in other processes. */
struct queue_summary queue_look(struct budget_key key);

void news_post(struct news *news);
/* Tells the waiters, here and in other processes, to look again. */
void news_announce(void);
/* A mark for news_wait(). What the calling thread announces itself does not move it. */
uint32_t news_mark(void);
/* Returns once there is news since @mark, or after @ns, or at times for no reason. */
void news_wait(uint32_t mark, uint64_t ns);

#endif
