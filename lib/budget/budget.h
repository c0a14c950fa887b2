/* SPDX-License-Identifier: MIT */
/* The ledger of what this process holds on each node, against that node's limit. */
#ifndef LIB_BUDGET_BUDGET_H
#define LIB_BUDGET_BUDGET_H

#include "lib/base/list.h"
#include "lib/driver/node.h"

/* One budget: a node's device memory, or its host memory. */
struct budget_key {
	int node;
	bool host;
};

/* Shared memory can always fall back to the host, so that is where it counts. */
static inline struct budget_key budget_key_for(int node, enum berth_memory memory)
{
	return (struct budget_key){ node, node_is_cpu(node) || memory != BERTH_MEMORY_DEVICE };
}

static inline bool budget_key_equal(struct budget_key a, struct budget_key b)
{
	return a.node == b.node && a.host == b.host;
}

/* Checks a caller's choice, and starts its node. */
int budget_parse_key(int node, enum berth_memory memory, struct budget_key *key);

enum budget_use {
	BUDGET_BACKING,
	BUDGET_BACKUP,
};

/* Whoever is charged. It must hold nothing by the time that it or its name goes. */
struct payer {
	const char *name;
	/* Under the ledger's lock. */
	struct list accounts;
	bool evictable;
};

void payer_init(struct payer *payer, const char *name);
/* Says whether its backing counts as evictable. */
void payer_set_evictable(struct payer *payer, bool evictable);

/* Fails with -ENOMEM, naming the largest holders, if the limit does not allow @size more. */
int budget_charge(struct payer *payer, struct budget_key key, enum budget_use use, size_t size);
void budget_uncharge(struct payer *payer, struct budget_key key, enum budget_use use, size_t size);
/* The refusal that a charge of @size would get now, if any. */
int budget_check(struct budget_key key, size_t size);

/* The backing that @payer holds under @key. */
uint64_t budget_held_by(const struct payer *payer, struct budget_key key);
/* How much more the limits allow once @returned bytes are back. UINT64_MAX: there is no limit. */
uint64_t budget_room(struct budget_key key, uint64_t returned);
/* The same for this process's limit alone, and for its group's alone. */
uint64_t budget_own_room(struct budget_key key, uint64_t returned);
uint64_t budget_shared_room(struct budget_key key, uint64_t returned);

/* What the pools of this process's group hold, or without a group its own. */
uint64_t budget_held_by_all(struct budget_key key);
/* Adds this process's largest holders to the last error. */
void budget_name_holders(struct budget_key key);

/* Explicit buffers are reported, but count against no limit. Only adding can fail. */
int budget_count_buffer(struct budget_key key, int64_t bytes);

#endif
