/* SPDX-License-Identifier: MIT */
/* A topology is built by one thread, and never changes after it is open. */
#ifndef LIB_DRIVER_TOPOLOGY_TABLES_H
#define LIB_DRIVER_TOPOLOGY_TABLES_H

#include "lib/driver/topology.h"

/* Owns its items, each allocated alone so that it stays where it is. */
struct table {
	void **items;
	size_t count;
};

struct topology_node {
	struct berth_node_info info;
	struct table regions; /* struct berth_region_info */
};

struct topology_link {
	struct berth_link_info info;
	int from, to;
	unsigned int denied; /* a bit for each enum berth_grain */
	size_t serial;	     /* of two between the same nodes, the later counts */
};

struct topology {
	struct table nodes; /* by ascending node, once open */
	struct table links; /* by ascending from, to and serial, once open */
	struct table texts, notes;
	bool lost_note;
};

extern const struct berth_link_info topology_no_link;

struct topology_node *topology_node_of(const struct topology *topology, int node);
/* Of an open topology. NULL if there is none. */
const struct topology_link *topology_link_of(const struct topology *topology, int from, int to);

#endif
