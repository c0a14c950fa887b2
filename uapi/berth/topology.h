/* SPDX-License-Identifier: MIT */
/* The machine: nodes, their regions of memory, and the links between them. Part of <berth.h>. */
#ifndef BERTH_TOPOLOGY_H
#define BERTH_TOPOLOGY_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A number that the machine does not tell. An unknown string is NULL. */
#define BERTH_UNKNOWN UINT64_MAX

/* A snapshot. Strings in its answers live until it is closed. */
struct berth_topology;

#define BERTH_NODE_ALLOWED (1ULL << 0)	    /* CPU: the cpuset lets this process use its memory */
#define BERTH_NODE_LARGE_BAR (1ULL << 1)    /* the CPU can reach all of its memory */
#define BERTH_NODE_APU (1ULL << 2)	    /* its memory is the host's */
#define BERTH_NODE_FULL_PROFILE (1ULL << 3) /* HSA's full profile, not the base one */
#define BERTH_NODE_XNACK (1ULL << 4)	    /* retries page faults in this process */
#define BERTH_NODE_SRAMECC (1ULL << 5)

struct berth_node_info {
	size_t sz;
	int node;
	int near;	/* the nearest NUMA node with memory */
	uint64_t flags; /* BERTH_NODE_* */
	uint64_t memory_bytes;
	uint64_t free_bytes;
	const char *product;
	const char *target; /* GPU: "gfx90a", "sm_90" */
	const char *pci;    /* GPU: "0000:c1:00.0" */
	const char *cpus;   /* CPU: "0-7,16-23", or "" */
	uint64_t driver_id; /* KFD's gpu_id, or the CUDA or HIP ordinal */
	uint64_t unique_id; /* partitions of one package share it */
	uint64_t hive_id;
	uint64_t bandwidth; /* of its memory, in MB/s */
	uint64_t latency;   /* of its memory, in ns */
	size_t region_count;
};

enum berth_heap {
	BERTH_HEAP_SYSTEM,
	BERTH_HEAP_VRAM_PUBLIC,	 /* the CPU can map it */
	BERTH_HEAP_VRAM_PRIVATE, /* behind a small BAR */
	BERTH_HEAP_LDS,
	BERTH_HEAP_GDS,
	BERTH_HEAP_SCRATCH,
};

#define BERTH_REGION_ALLOCATABLE (1ULL << 0) /* a pool with its node, memory and grain gets it */

struct berth_region_info {
	size_t sz;
	int node;
	enum berth_heap heap;
	enum berth_memory memory;
	enum berth_grain grain;
	uint64_t flags;	     /* BERTH_REGION_* */
	uint64_t pool_flags; /* the BERTH_POOL_* that a pool in it accepts */
	uint64_t base;
	uint64_t physical_size;
	uint64_t virtual_size;
	uint64_t max_alloc;
	uint64_t granule;
	uint64_t alignment;
	uint64_t bus_width; /* bits */
	uint64_t clock_mhz;
};

enum berth_reach {
	BERTH_REACH_NEVER,
	BERTH_REACH_ON_REQUEST, /* after berth_make_resident() */
	BERTH_REACH_ALWAYS,
};

enum berth_link {
	BERTH_LINK_NONE,
	BERTH_LINK_LOCAL, /* the node's own memory */
	BERTH_LINK_CPU,	  /* between sockets */
	BERTH_LINK_PCIE,
	BERTH_LINK_XGMI,
	BERTH_LINK_PEER, /* between GPUs, of a type that the driver does not tell */
};

/* How one node gets at a region. */
struct berth_link_info {
	size_t sz;
	enum berth_reach reach;
	enum berth_link type;
	uint64_t hops;
	uint64_t weight;	/* NUMA distance, or KFD's link weight */
	uint64_t min_bandwidth; /* MB/s */
	uint64_t max_bandwidth;
};

/*
 * Looks at this machine, or with @root at a captured tree that holds its sys
 * and proc. What is missing or in doubt there is unknown, and has a note.
 */
BERTH_API int berth_topology_open(const char *root, struct berth_topology **topology);
BERTH_API void berth_topology_close(struct berth_topology *topology); /* NULL is fine */

/* Nodes are in ascending order, so CPU nodes come first. -ENOENT past the last. */
BERTH_API size_t berth_topology_count(const struct berth_topology *topology);
BERTH_API int berth_topology_node(const struct berth_topology *topology, size_t index,
				  struct berth_node_info *info);
/* -ENODEV if it has no such node. */
BERTH_API int berth_topology_find(const struct berth_topology *topology, int node,
				  struct berth_node_info *info);

/* -ENOENT from @node's region_count on. */
BERTH_API int berth_topology_region(const struct berth_topology *topology, int node, size_t index,
				    struct berth_region_info *info);
/* How @from reaches that region. */
BERTH_API int berth_topology_link(const struct berth_topology *topology, int from, int node,
				  size_t index, struct berth_link_info *info);

/* What was left out or is in doubt, and why. NULL past the last. */
BERTH_API const char *berth_topology_note(const struct berth_topology *topology, size_t index);

/*
 * The CPU node nearest @node that has memory which the cpuset allows. For
 * BERTH_NODE_NONE, or a GPU whose place is unknown, nearest the calling thread.
 */
BERTH_API int berth_node_near(int node, int *numa_node);
/* An estimate, which others may spoil at once. Either pointer may be NULL. */
BERTH_API int berth_node_available(int node, uint64_t *free_bytes, uint64_t *total_bytes);

#ifdef __cplusplus
}
#endif

#endif
