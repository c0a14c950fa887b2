// SPDX-License-Identifier: MIT
/* memkind's kind for ordinary memory on the nodes that have CPUs. */
#include <memkind.h>

#define PLAIN_ALLOCATOR
#include "selftests/bench/workloads.h"

static inline void *take(size_t size)
{
	return memkind_malloc(MEMKIND_REGULAR, size);
}

static inline void give(void *ptr)
{
	memkind_free(MEMKIND_REGULAR, ptr);
}
