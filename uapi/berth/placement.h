/* SPDX-License-Identifier: MIT */
/* Where host pages go. Part of <berth.h>. */
#ifndef BERTH_PLACEMENT_H
#define BERTH_PLACEMENT_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

enum berth_policy {
	BERTH_POLICY_DEFAULT,	 /* at the pool's node or GPU; with neither, as malloc() */
	BERTH_POLICY_BIND,	 /* @nodes; only BERTH_POOL_STRICT makes that a promise */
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

/* How much of a range is on one node, in pages of one size. */
struct berth_pages_info {
	size_t sz;
	int node; /* BERTH_NODE_NONE: not in memory, or the kernel will not tell */
	uint32_t reserved;
	size_t page_size; /* 0: not in memory */
	uint64_t bytes;
};

/*
 * Where the pages of any mapped range are now; it faults none in. Set the first
 * entry's @sz, and *@count to the capacity of @entries. *@count becomes the number
 * in the answer, also with -ERANGE. Entries go by node, BERTH_NODE_NONE last,
 * then by falling page size, and their bytes add up to @size.
 */
BERTH_API int berth_where(const void *addr, size_t size, struct berth_pages_info *entries,
			  size_t *count);
/* The same for all the host memory that a pool holds. */
BERTH_API int berth_pool_where(struct berth_pool *pool, struct berth_pages_info *entries,
			       size_t *count);

/* How best effort has fallen short. */
#define BERTH_PLACED_UNBOUND (1ULL << 0) /* seccomp or the cpuset forbade the policy */
#define BERTH_PLACED_OTHER_NODE (1ULL << 1)
#define BERTH_PLACED_OTHER_PAGES (1ULL << 2) /* some pages are of another size */

struct berth_placement_info {
	size_t sz;
	enum berth_policy policy; /* as asked */
	enum berth_pages pages;	  /* as asked */
	uint64_t flags;		  /* BERTH_PLACED_*; 0: all is as asked */
	int node;		  /* with @page_size, what most of it really has; 0 if none */
	uint32_t reserved;
	size_t page_size;
	uint64_t placed_bytes; /* on the nodes that were asked for */
	uint64_t stray_bytes;  /* on others */
	uint64_t absent_bytes; /* untouched, swapped out or evicted */
	uint64_t huge_bytes;   /* in huge pages of either kind */
	char reason[256];      /* for @flags, or "" */
};

/* What a pool's host memory has really got. -EOPNOTSUPP for a GPU's own memory. */
BERTH_API int berth_pool_placement(struct berth_pool *pool, struct berth_placement_info *info);

#define BERTH_THREAD_STRICT (1ULL << 0) /* fail rather than use other nodes, or go unplaced */
#define BERTH_THREAD_CPUS (1ULL << 1)	/* also run on the CPUs nearest the nodes */

/*
 * Sets the kernel's policy for the calling thread, which its children and
 * execve() keep. Only the policy and nodes of @placement may be set.
 */
BERTH_API int berth_thread_place(const struct berth_placement *placement, uint64_t flags);

/*
 * Reads numactl's "0-3,5", "all", "!1" and "+0-1", and names such as "amd3".
 * It starts no driver. *@count is as in berth_where().
 */
BERTH_API int berth_nodes_parse(const char *list, int *nodes, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
