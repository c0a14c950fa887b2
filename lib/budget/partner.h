/* SPDX-License-Identifier: MIT */
/* How the ledger reaches the limits that it shares with other processes. */
#ifndef LIB_BUDGET_PARTNER_H
#define LIB_BUDGET_PARTNER_H

#include "lib/budget/budget.h"

/* What some pools hold under a budget, with their backups. */
struct holdings {
	uint64_t all;
	uint64_t evictable; /* The backing of those with BERTH_EVICT_AUTO, pinned or not. */
};

/* None of these takes a lock or waits. */
struct budget_partner {
	/* Records that this process has @held, of which @added is new. A limit may refuse that. */
	int (*hold)(struct budget_key key, struct holdings held, uint64_t added);
	/* The refusal that @size more would get now, if any. */
	int (*check)(struct budget_key key, uint64_t size);
	/* The shared limit, or 0, and what all the processes hold. */
	uint64_t (*limit)(struct budget_key key, struct holdings *held);
};

/* Tells @partner all that is held, and from then on asks it too. A fork() ends this in the child. */
int budget_share(const struct budget_partner *partner);
/* Runs @move while nothing is charged or released, and then tells the partner all again. */
int budget_move_share(int (*move)(void *data), void *data);
bool budget_is_shared(void);

#endif
