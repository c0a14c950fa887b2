/* SPDX-License-Identifier: MIT */
/*
 * A graph of which thread waits for which, so that a wait that could never end is refused.
 *
 * The library's own locks have an order. But callbacks and fences run the program's code
 * while their thread holds a pool's turn or a batch of frees, and that code may call into
 * any pool in any order. Such long holdings are recorded here.
 */
#ifndef LIB_BASE_DEADLOCK_H
#define LIB_BASE_DEADLOCK_H

#include "lib/base/list.h"

/* A thread. */
struct waiter {
	struct holding *awaited; /* NULL unless the thread is waiting. */
	struct list link;	 /* In awaited->waiters. */
};

/*
 * Something that one thread holds at a time. The calls on one holding must be
 * serialized by a lock of its owner's.
 */
struct holding {
	struct waiter *holder;
	struct list waiters;
	unsigned int nr_waiters;
};

struct waiter *waiter_self(void);
/* Makes the calling thread the @waiter that was made for it before it started. */
void waiter_become(struct waiter *waiter);

void holding_init(struct holding *holding);
void holding_take(struct holding *holding, struct waiter *holder);
/* Ends all waits for it too, since each waiter will look again when it wakes. */
void holding_drop(struct holding *holding);

static inline bool holding_is_ours(const struct holding *holding)
{
	return holding->holder == waiter_self();
}

/* Records that @waiter will wait for @holding. False: the holder waits for @waiter, or is it. */
bool wait_begin(struct waiter *waiter, struct holding *holding);
/* The holding may have been freed since it was dropped. */
void wait_end(struct waiter *waiter);

#endif
