/* SPDX-License-Identifier: MIT */
/*
 * The wake-up counter, on which threads sleep while they wait for room, and the counter that puts
 * events in order. A group's members share both. None of these calls takes a lock.
 */
#ifndef LIB_BUDGET_WAKEUP_H
#define LIB_BUDGET_WAKEUP_H

#include <stdint.h>

#define NS_PER_MS 1000000ULL

struct wakeups {
	uint32_t word; /* Twice the count of wake-ups, plus 1 while a thread may be asleep on it. */
	uint32_t unused;
	uint64_t stamps;
};

/* From now on this process uses its group's counters, or with NULL its own again. */
void wakeups_share(struct wakeups *shared);

/* A number above 1 and above all earlier results. It is no time, since members' clocks differ. */
uint64_t next_stamp(void);

/* Tells the waiters to look again, because room may have come or the queue has moved. */
void wakeup_post(void);
/* The same for a group of which the caller need not be a member. */
void wakeup_post_to(struct wakeups *wakeups);
/* A value that changes with each wake-up that another thread posts. */
uint32_t wakeup_mark(void);
/* Returns once the mark is no longer @mark, or after @ns, or at times for no reason. */
void wakeup_wait(uint32_t mark, uint64_t ns);

#endif
