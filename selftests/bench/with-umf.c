// SPDX-License-Identifier: MIT
/* UMF over its OS provider, with tracking. Kinds: disjoint, tuned for these sizes, and proxy. */
#include <umf/pools/pool_disjoint.h>
#include <umf/pools/pool_proxy.h>
#include <umf/providers/provider_os_memory.h>

#include "selftests/bench/workloads.h"

static umf_memory_pool_handle_t pool;

static void start(const char *kind)
{
	umf_os_memory_provider_params_handle_t defaults;
	umf_disjoint_pool_params_handle_t tuned;
	umf_memory_provider_handle_t provider;
	bool proxy = !strcmp(kind, "proxy");

	require(!umfOsMemoryProviderParamsCreate(&defaults) &&
			!umfMemoryProviderCreate(umfOsMemoryProviderOps(), defaults, &provider) &&
			!umfDisjointPoolParamsCreate(&tuned) &&
			!umfDisjointPoolParamsSetSlabMinSize(tuned, 2 * MiB) &&
			!umfDisjointPoolParamsSetMaxPoolableSize(tuned, 16 * MiB) &&
			!umfDisjointPoolParamsSetCapacity(tuned, 64) &&
			!umfDisjointPoolParamsSetMinBucketSize(tuned, 256) &&
			!umfPoolCreate(proxy ? umfProxyPoolOps() : umfDisjointPoolOps(), provider,
				       proxy ? NULL : tuned, 0, &pool),
		"creating UMF's pool");
}

static inline void *take(size_t size)
{
	return umfPoolMalloc(pool, size);
}

static inline void give(void *ptr)
{
	require(!umfPoolFree(pool, ptr), "umfPoolFree()");
}

/* It names the pool, not the block, though the proxy pool's search is over blocks. */
static inline bool finds(char *inside, char *base)
{
	umf_memory_pool_handle_t found;

	return !umfPoolByPtr(inside, &found) && found == pool;
}

static uint64_t held(void)
{
	return 0;
}
