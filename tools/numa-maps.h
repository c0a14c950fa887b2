/* SPDX-License-Identifier: MIT */
/* Sums of a process's resident pages, from /proc/PID/numa_maps. */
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

struct numa_maps {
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

/* Adds to the zeroed @maps. 0, -EBADMSG for a bad @maps->line, or the errno of a read. */
int numa_maps_read(struct numa_maps *maps, FILE *file);

#endif
