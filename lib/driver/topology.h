/* SPDX-License-Identifier: MIT */
/* How a back end's scan() fills in a struct berth_topology. */
#ifndef LIB_DRIVER_TOPOLOGY_H
#define LIB_DRIVER_TOPOLOGY_H

#include <berth.h>

#include "lib/base/compiler.h"

/*
 * Each returns an entry with every number BERTH_UNKNOWN and no flags, or NULL
 * without memory. A node that is there already is returned as it is.
 */
struct berth_node_info *topology_add_node(struct berth_topology *topology, int node);
struct berth_region_info *topology_add_region(struct berth_topology *topology, int node);
/*
 * How @from reaches the regions of @to. No link means never. Regions that are
 * not allocatable are reached only by their own node.
 */
struct berth_link_info *topology_add_link(struct berth_topology *topology, int from, int to);
/* Excepts regions of @grain from the link just added: @from never reaches those. */
void topology_link_deny(struct berth_link_info *link, enum berth_grain grain);

/* This machine's CPU nodes and those of @kind. It starts no other driver. */
int topology_open_kind(int kind, struct berth_topology **topology);

/* NULL if absent. Entries stay where they are until the topology is closed. */
struct berth_node_info *topology_find_node(const struct berth_topology *topology, int node);
struct berth_region_info *topology_region_at(const struct berth_topology *topology, int node,
					     size_t index);

/* A string that lives as long as the topology, or NULL without memory. */
__printf(2, 3) const char *topology_text(struct berth_topology *topology, const char *fmt, ...);

/* Tells the user of something left out or in doubt, and why. */
__printf(2, 3) void topology_note(struct berth_topology *topology, const char *fmt, ...);

#endif
