// SPDX-License-Identifier: MIT
/* libnuma, for one block at a time, on the node that the thread runs on. */
#include <numa.h>

#define PLAIN_ALLOCATOR
#include "selftests/bench/workloads.h"

static size_t taken;

static inline void *take(size_t size)
{
	taken = size;
	return numa_alloc_onnode(size, numa_node_of_cpu(sched_getcpu()));
}

static inline void give(void *ptr)
{
	numa_free(ptr, taken);
}
