/* SPDX-License-Identifier: MIT */
/* Small sets of nodes, in which one CPU node stands for them all. */
#ifndef LIB_DRIVER_NODESET_H
#define LIB_DRIVER_NODESET_H

#include "lib/driver/node.h"

/* Starts zeroed. Sorted, so the nodes of one kind lie together and the CPU comes first. */
struct nodeset {
	int *nodes;
	size_t count;
};

static inline bool nodes_alike(int a, int b)
{
	return a == b || (node_is_cpu(a) && node_is_cpu(b));
}

bool nodeset_has(const struct nodeset *set, int node);
int nodeset_add(struct nodeset *set, int node);
int nodeset_add_all(struct nodeset *set, const int *nodes, size_t count);
void nodeset_remove(struct nodeset *set, int node);
void nodeset_clear(struct nodeset *set);

/* The nodes of one enum berth_node_kind. The result borrows from @set. */
struct nodeset nodeset_of_kind(const struct nodeset *set, int kind);

/* Waits for the work on those of its open nodes whose queues the driver knows. */
int nodeset_drain(const struct nodeset *set);

#endif
