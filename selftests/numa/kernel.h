/* SPDX-License-Identifier: MIT */
/* The kernel's own word on placement, got without Berth. Nodes here are Linux's ids. */
#ifndef SELFTESTS_NUMA_KERNEL_H
#define SELFTESTS_NUMA_KERNEL_H

#include <numaif.h>

#include "selftests/lib/test.h"

#define ANY_NODE (-1)

/* How many bytes of a range are on @id, asking move_pages() about every base page. */
size_t bytes_on(const void *ptr, size_t size, int id);

/* The first node after @id whose memory the cpuset allows, or -1. */
int next_allowed(int id);
#define first_allowed() next_allowed(-1)

/* The MPOL_* at @ptr, or of the thread for NULL, and whether it names @id. */
int policy_at(const void *ptr, int id, bool *named);

/* A figure, in bytes, that smaps gives for the mapping at @ptr: "Locked:". */
size_t mapping_bytes(const void *ptr, const char *key);
/* What all mappings together have locked. */
size_t locked_bytes(void);
/* A file's pages are left out, since they also count as referenced when another process uses them. */
size_t referenced_anonymous_bytes(void);
size_t mappings_in(const void *ptr, size_t size);

/* The number in a file, or -1. */
__printf(1, 2) long read_number(const char *fmt, ...);

/* False inside a container that forbids the calls which these tests check with. */
bool policies_work(void);

#define REQUIRE_POLICIES()                                                          \
	do {                                                                        \
		if (!policies_work())                                               \
			SKIP(return, "this process may not use NUMA policy calls"); \
	} while (0)

#define NODES(...)                             \
	.nodes = (const int[]){ __VA_ARGS__ }, \
	.node_count = ARRAY_SIZE(((const int[]){ __VA_ARGS__ }))
#define PLACEMENT(...) \
	(&(struct berth_placement){ .sz = sizeof(struct berth_placement), __VA_ARGS__ })

/* A block in a pool of its own. */
struct placed {
	struct berth_pool *pool;
	void *ptr;
	size_t size;
	struct berth_placement_info info; /* as of the last placed_report() */
};

/* On failure no pool is left, and the last error is the cause. */
int placed_alloc(struct placed *block, int node, uint64_t flags,
		 const struct berth_placement *placement, size_t size);
/* Writes a pattern to all of it. */
void placed_touch(const struct placed *block);
bool placed_intact(const struct placed *block);
int placed_report(struct placed *block);

static inline size_t placed_on(const struct placed *block, int id)
{
	return bytes_on(block->ptr, block->size, id);
}

#endif
