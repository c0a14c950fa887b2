/* SPDX-License-Identifier: MIT */
/* Node names, and the back end behind each kind of node. */
#ifndef LIB_DRIVER_NODE_H
#define LIB_DRIVER_NODE_H

#include <berth.h>

#include "lib/base/error.h"
#include "lib/driver/backend.h"

static inline bool node_is_cpu(int node)
{
	return BERTH_NODE_KIND(node) == BERTH_KIND_CPU;
}

/* For messages: node_text(node).s is "amd0". */
struct short_text node_text(int node);

/* Finds @node's back end and starts it. -EINVAL: not a node; -ENODEV: not there. */
int node_open(int node, const struct backend **backend);

/* node_open() for each of a caller's array, which may be NULL only if it is empty. */
int nodes_open(const int *nodes, size_t count);

#endif
