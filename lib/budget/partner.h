/* SPDX-License-Identifier: MIT */
/* How the ledger and its queues reach the other processes that share its devices. */
#ifndef LIB_BUDGET_PARTNER_H
#define LIB_BUDGET_PARTNER_H

#include "lib/budget/queue.h"

/* None of these takes a lock, and all but take_front() return at once. */
struct budget_partner {
	/* Records that this process holds @held, of which @added is new. A limit may refuse that. */
	int (*hold)(struct budget_key key, uint64_t held, uint64_t added);
	/* The refusal that @size more would get now, if any. */
	int (*check)(struct budget_key key, uint64_t size);
	/* The shared limit, or 0, and what all the processes hold. */
	uint64_t (*limit)(struct budget_key key, uint64_t *held);
	/* How often the others have given memory back. */
	uint64_t (*releases)(void);
	/* As budget_held_by_silent() and budget_name_silent(). */
	uint64_t (*held_by_silent)(struct budget_key key);
	void (*name_silent)(struct budget_key key);

	/* Shows the others this process's waiters, and adds theirs to @summary. */
	void (*exchange)(struct budget_key key, struct queue_summary *summary);
	/* One process at a time gets the buffers for a restore. */
	void (*take_front)(struct budget_key key);
	void (*drop_front)(struct budget_key key);
	struct news *news;
};

/* Tells @partner all that is held, and from then on asks it too. A fork() ends this in the child. */
int budget_share(const struct budget_partner *partner);
/* NULL in a process that shares nothing. */
const struct budget_partner *budget_partner(void);

#endif
