/* SPDX-License-Identifier: MIT */
/* Where host pages go. Part of <berth.h>. */
#ifndef BERTH_PLACEMENT_H
#define BERTH_PLACEMENT_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

enum berth_policy {
	BERTH_POLICY_DEFAULT,	 /* the pool's node, or the NUMA node nearest its GPU */
	BERTH_POLICY_BIND,	 /* only @nodes */
	BERTH_POLICY_PREFERRED,	 /* @nodes while they have room */
	BERTH_POLICY_INTERLEAVE, /* spread over @nodes, by @weights */
	BERTH_POLICY_LOCAL,	 /* where the thread that first touches a page runs */
	BERTH_POLICY_BANDWIDTH,	 /* the node near the pool's with the highest bandwidth */
	BERTH_POLICY_CAPACITY,	 /* the node near the pool's with the most memory */
};

enum berth_pages {
	BERTH_PAGES_TRANSPARENT, /* transparent huge pages where the kernel has them */
	BERTH_PAGES_BASE,
	BERTH_PAGES_2M, /* explicit, from the kernel's reserve */
	BERTH_PAGES_1G,
};

#define BERTH_PLACE_POPULATE (1ULL << 0) /* fault pages in when they are obtained */
#define BERTH_PLACE_LOCK (1ULL << 1)	 /* and keep them out of swap */

struct berth_placement {
	size_t sz;
	enum berth_policy policy;
	enum berth_pages pages;
	uint64_t flags;		     /* BERTH_PLACE_* */
	const int *nodes;	     /* a GPU stands for its nearest NUMA node */
	const unsigned int *weights; /* one for each of @nodes; NULL: equal */
	size_t node_count;
};

#ifdef __cplusplus
}
#endif

#endif
