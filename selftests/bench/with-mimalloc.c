// SPDX-License-Identifier: MIT
/* mimalloc's default heap. */
#include <mimalloc.h>

#define PLAIN_ALLOCATOR
#include "selftests/bench/workloads.h"

static inline void *take(size_t size)
{
	return mi_malloc(size);
}

static inline void give(void *ptr)
{
	mi_free(ptr);
}
