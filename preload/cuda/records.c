// SPDX-License-Identifier: MIT
/* The front's records: their lock, their memory, and finding them by address. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "preload/cuda/memory.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void memory_lock(void)
{
	pthread_mutex_lock(&lock);
}

void memory_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void *needed(void *memory)
{
	if (!memory)
		gate_die("cannot share the GPU: out of host memory");
	return memory;
}

void *record_new(size_t size)
{
	return needed(calloc(1, size));
}

static bool lies_below(const struct front_extent *a, const struct front_extent *b)
{
	return a->start < b->start && a->size <= b->start - a->start;
}

static int compare(const void *a, const void *b)
{
	return lies_below(b, a) - lies_below(a, b);
}

void *extent_find(void **tree, CUdeviceptr start, size_t size)
{
	struct front_extent key = { start, size };
	void **node = size ? tfind(&key, tree, compare) : NULL;

	return node ? *node : NULL;
}

void extent_add(void **tree, struct front_extent *extent)
{
	needed(tsearch(extent, tree, compare));
}

void extent_remove(void **tree, struct front_extent *extent)
{
	tdelete(extent, tree, compare);
}
