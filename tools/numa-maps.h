/* SPDX-License-Identifier: MIT */
/* Sums of a process's resident pages, from /proc/PID/numa_maps and smaps. */
#ifndef TOOLS_NUMA_MAPS_H
#define TOOLS_NUMA_MAPS_H

#include <stdio.h>

#include "lib/base/compiler.h"

/* The kernel's MAX_NUMNODES at its largest. */
#define NUMA_NODES_MAX 1024
#define POLICIES_MAX 64

enum mapping_kind {
	MAPPING_ANONYMOUS,
	MAPPING_FILE,
	MAPPING_HUGETLB,
	MAPPING_KINDS
};

/* A mapping that has transparent huge pages. */
struct huge_mapping {
	uint64_t start, bytes;
};

struct numa_maps {
	/* From smaps, by ascending address. The caller frees them. */
	struct huge_mapping *huge;
	size_t huge_count;
	/* The part of @bytes in those pages. A mapping's are shared out as its other pages are. */
	uint64_t transparent[NUMA_NODES_MAX];
	uint64_t bytes[NUMA_NODES_MAX][MAPPING_KINDS];
	uint64_t total;
	/* If there are more, the last is "other". */
	struct policy_sum {
		char name[72]; /* as the kernel writes it: "bind:0-1" */
		uint64_t bytes;
	} policies[POLICIES_MAX];
	size_t policy_count;
	uint64_t line;
};

/* Notes the transparent huge pages in a process's smaps, before numa_maps_read(). 0 or -errno. */
int numa_maps_read_huge(struct numa_maps *maps, FILE *smaps);
/* Adds to @maps, which starts zeroed. 0, -EBADMSG for a bad @maps->line, or the errno of a read. */
int numa_maps_read(struct numa_maps *maps, FILE *file);

#endif
