// SPDX-License-Identifier: MIT
/* jemalloc, whose free() replaces the C library's. */
#include <jemalloc/jemalloc.h>

#define PLAIN_ALLOCATOR
#include "selftests/bench/workloads.h"

static inline void *take(size_t size)
{
	return mallocx(size, 0);
}

static inline void give(void *ptr)
{
	free(ptr);
}
