/* SPDX-License-Identifier: MIT */
/* How a back end's scan() fills in a struct topology. */
#ifndef LIB_DRIVER_TOPOLOGY_H
#define LIB_DRIVER_TOPOLOGY_H

#include <berth.h>

#include "lib/base/compiler.h"

/* The object behind a struct berth_topology. */
struct topology;

/*
 * Each returns an entry with every number BERTH_UNKNOWN and no flags, or NULL
 * without memory. A node that is there already is returned as it is.
 */
struct berth_node_info *topology_add_node(struct topology *topology, int node);
struct berth_region_info *topology_add_region(struct topology *topology, int node);
/*
 * How @from reaches the regions of @to. No link means never. Regions that are
 * not allocatable are reached only by their own node.
 */
struct berth_link_info *topology_add_link(struct topology *topology, int from, int to);
/* Excepts regions of @grain from the link just added: @from never reaches those. */
void topology_link_deny(struct berth_link_info *link, enum berth_grain grain);

/*
 * Scans this machine, or the captured tree at @root. If @only is not 0, it finds just the CPU
 * nodes and those of that kind, and starts no other driver.
 */
int topology_scan(const char *root, int only, struct topology **topology);
void topology_free(struct topology *topology);

/* The nodes added so far. The CPU nodes come first, and @index must be below the count. */
size_t topology_count(const struct topology *topology);
struct berth_node_info *topology_node_at(const struct topology *topology, size_t index);

/* NULL if absent. Entries stay where they are until the topology is freed. */
struct berth_node_info *topology_find_node(const struct topology *topology, int node);
struct berth_region_info *topology_region_at(const struct topology *topology, int node,
					     size_t index);

/* A string that lives as long as the topology, or NULL without memory. */
__printf(2, 3) const char *topology_text(struct topology *topology, const char *fmt, ...);

/* Tells the user of something left out or in doubt, and why. */
__printf(2, 3) void topology_note(struct topology *topology, const char *fmt, ...);

#endif
