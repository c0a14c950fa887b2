// SPDX-License-Identifier: MIT
/* Berth, through the shared library. Kinds: host, vram, pinned, placed. */
#include <berth.h>

#include "selftests/bench/workloads.h"

static struct berth_pool *pool;

static void start(const char *kind)
{
	struct berth_placement populate = { .sz = sizeof(populate), .flags = BERTH_PLACE_POPULATE };
	struct berth_pool_opts opts = { .sz = sizeof(opts) };

	if (!strcmp(kind, "vram") || !strcmp(kind, "pinned"))
		opts.node = BERTH_AMD(0);
	if (!strcmp(kind, "pinned"))
		opts.memory = BERTH_MEMORY_HOST;
	if (!strcmp(kind, "placed")) {
		/* Dedicated, so that each round starts with no pages, as libnuma's does. */
		opts.flags = BERTH_POOL_DEDICATED;
		opts.placement = &populate;
	}
	berth_pool_create(&opts, &pool);
	require(pool, berth_last_error());
}

static inline void *take(size_t size)
{
	void *ptr;

	return berth_alloc(pool, size, 0, &ptr) ? NULL : ptr;
}

static inline void give(void *ptr)
{
	require(!berth_free(ptr), "berth_free()");
}

static inline bool finds(char *inside, char *base)
{
	static struct berth_ptr_info info = { .sz = sizeof(info) };

	return !berth_query(inside, &info) && info.base == base;
}

static uint64_t held(void)
{
	struct berth_pool_stats stats = { .sz = sizeof(stats) };

	require(!berth_pool_stats(pool, &stats), "berth_pool_stats()");
	return stats.peak_held;
}
