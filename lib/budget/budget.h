/* SPDX-License-Identifier: MIT */
/* What this process holds on each node, by pool, against the node's limit. */
#ifndef LIB_BUDGET_BUDGET_H
#define LIB_BUDGET_BUDGET_H

#include "lib/driver/node.h"
#include "lib/pool/pool.h"

struct budget_key {
	int node;
	bool host;
};

/* Shared memory can always fall back to the host, so that is where it counts. */
static inline struct budget_key budget_key_for(int node, enum berth_memory memory)
{
	return (struct budget_key){ node, node_is_cpu(node) || memory != BERTH_MEMORY_DEVICE };
}

static inline struct budget_key budget_key_of(const struct home *home)
{
	return budget_key_for(home->spec.node, home->spec.memory);
}

static inline bool budget_key_equal(struct budget_key a, struct budget_key b)
{
	return a.node == b.node && a.host == b.host;
}

/* The backing that @pool has under @key. */
uint64_t budget_held_by(const struct berth_pool *pool, struct budget_key key);
/* How much more the limit allows once @returned bytes are back. UINT64_MAX: there is none. */
uint64_t budget_room(struct budget_key key, uint64_t returned);

/* The refusal that a charge of @size would get now, if any. */
int budget_check(struct budget_key key, size_t size);

/* For backups of @pool on NUMA node @node. */
int budget_charge_backup(struct berth_pool *pool, int node, size_t size);
void budget_uncharge_backup(struct berth_pool *pool, int node, size_t size);

#endif
