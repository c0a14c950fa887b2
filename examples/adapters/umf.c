// SPDX-License-Identifier: MIT
/*
 * A UMF pool over a Berth pool, which sleeps on disk with UMF's pointers intact.
 *
 *   cc umf.c $(pkg-config --cflags --libs berth) -lumf
 */
#include <err.h>
#include <stdio.h>

#include <berth/adapters.h>
#include <umf/memory_pool.h>
#include <umf/pools/pool_disjoint.h>

static void check(int ret)
{
	if (ret)
		errx(1, "error %d: %s", ret, berth_last_error());
}

int main(void)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .name = "umf" };
	umf_disjoint_pool_params_handle_t params;
	umf_memory_provider_handle_t provider;
	umf_memory_pool_handle_t heap;
	struct berth_pool *pool;
	char *text;

	check(berth_pool_create(&opts, &pool));
	check(umfMemoryProviderCreate(berth_umf_provider(), pool, &provider));
	check(umfDisjointPoolParamsCreate(&params));
	check(umfPoolCreate(umfDisjointPoolOps(), provider, params, 0, &heap));
	check(umfDisjointPoolParamsDestroy(params));

	text = umfPoolMalloc(heap, 64);
	check(!text);
	snprintf(text, 64, "still here");
	check(berth_pool_evict(pool, BERTH_TIER_DISK));
	check(berth_pool_restore(pool));
	puts(text);

	check(umfFree(text));
	check(umfPoolDestroy(heap));
	check(umfMemoryProviderDestroy(provider));
	check(berth_pool_destroy(pool));
	return 0;
}
