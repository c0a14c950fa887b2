/* SPDX-License-Identifier: MIT */
/* What this process holds on each node, by pool, against the node's limit. */
#ifndef LIB_EVICT_BUDGET_H
#define LIB_EVICT_BUDGET_H

#include "lib/pool.h"

struct budget_key {
	int node;
	bool host;
};

static inline struct budget_key budget_key_of(const struct home *home)
{
	return (struct budget_key){ home->spec.node, home->traits.counts_as_host };
}

static inline bool budget_key_equal(struct budget_key a, struct budget_key b)
{
	return a.node == b.node && a.host == b.host;
}

/* The backing that @pool has under @key. */
uint64_t budget_held_by(const struct berth_pool *pool, struct budget_key key);
/* How much more the limit allows once @returned bytes are back. UINT64_MAX: there is none. */
uint64_t budget_room(struct budget_key key, uint64_t returned);

/* For backups of @pool on NUMA node @node. The first only looks. */
int budget_check_backup(int node, size_t size);
int budget_charge_backup(struct berth_pool *pool, int node, size_t size);
void budget_uncharge_backup(struct berth_pool *pool, int node, size_t size);

#endif
