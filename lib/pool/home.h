/* SPDX-License-Identifier: MIT */
/* Where memory lives: a kind of memory, and how its back end provides it. */
#ifndef LIB_POOL_HOME_H
#define LIB_POOL_HOME_H

#include "lib/budget/budget.h"
#include "numa/numa.h"

struct home {
	struct memory_spec spec; /* holds a count on its placement */
	struct memory_traits traits;
	int keeps; /* a GPU that stays resident on memory that migrated to the host, or 0 */
};

/*
 * Checks a caller's choice and starts its node. A node of 0 is the nearest
 * NUMA node with memory. @spec->placement is ignored in favour of @placement.
 */
int home_open(struct home *home, const struct memory_spec *spec,
	      const struct berth_placement *placement);

/* Has @backend describe @spec, and takes a count on its placement. */
int home_init(struct home *home, const struct backend *backend, const struct memory_spec *spec);
void home_copy(struct home *copy, const struct home *home);
void home_exit(struct home *home);

/* Node and memory type in one word, so that a query reads a matching pair without a lock. */
static inline uint64_t home_where(const struct home *home)
{
	return (uint64_t)home->spec.memory << 32 | (uint32_t)home->spec.node;
}

static inline struct budget_key home_budget(const struct home *home)
{
	return budget_key_for(home->spec.node, home->spec.memory);
}

/* Whether it is plain host pages of this process, which the child of a fork() gets a copy of. */
bool home_is_private(const struct home *home);
/* Whether it is private anonymous pages, of which the page tables tell which were ever written. */
bool home_is_anonymous(const struct home *home);
/* host_room_claim_pages() if this memory of @home is ordinary pages. Else @claim is empty. */
int home_claim_room(const struct home *home, const void *addr, size_t size, bool pinned,
		    struct room_claim *claim);
/* Whether @node can be given access to such memory. */
bool home_reaches(const struct home *home, int node);

/* -ENOMEM if one block of @size is more than such memory could ever hold. */
int home_check_size(const struct home *home, size_t size);

#endif
