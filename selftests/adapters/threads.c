// SPDX-License-Identifier: MIT
/* Two threads in the adapters at once, each now in a pool of its own and now in the default. */
#include <berth/adapters.h>

#include "selftests/lib/harness.h"

#define ROUNDS 60
#define SIZE (48 * KiB)

struct allocator {
	int device; /* What berth_current_push() calls it. */
	void *(*alloc)(void);
	void (*free)(void *ptr);
};

static void *onednn_alloc(void)
{
	return berth_onednn_alloc(SIZE, 64);
}

static void *torch_alloc(void)
{
	return berth_torch_cuda_alloc(SIZE, 0, NULL);
}

static void torch_free(void *ptr)
{
	berth_torch_free(ptr, SIZE, 0, NULL);
}

static void *cupy_alloc(void)
{
	return berth_cupy_cuda_alloc(NULL, SIZE, 0);
}

static void cupy_free(void *ptr)
{
	berth_cupy_free(NULL, ptr, 0);
}

FIXTURE(threads){};

FIXTURE_VARIANT(threads)
{
	struct allocator allocator;
};

FIXTURE_VARIANT_ADD(threads, onednn){ { BERTH_CURRENT_HOST, onednn_alloc, berth_onednn_free } };
FIXTURE_VARIANT_ADD(threads, torch){ { BERTH_CUDA(0), torch_alloc, torch_free } };
FIXTURE_VARIANT_ADD(threads, cupy){ { BERTH_CUDA(0), cupy_alloc, cupy_free } };

FIXTURE_SETUP(threads)
{
	REQUIRE_NODE(variant->allocator.device);
}

FIXTURE_TEARDOWN(threads)
{
}

/* -EXDEV: the block did not come from the thread's current pool. */
static int use_block(const struct allocator *allocator, struct berth_pool *expected, uint64_t seed)
{
	BERTH_OPTS(berth_ptr_info, info);
	void *ptr = allocator->alloc();
	int ret = ptr ? berth_query(ptr, &info) : -ENOMEM;

	ret = ret ?: info.pool == expected ? 0 : -EXDEV;
	ret = ret ?: pattern_write(ptr, SIZE, seed);
	ret = ret ?: pattern_check(ptr, SIZE, seed);
	allocator->free(ptr);
	return ret;
}

static int churn(int index, const void *data)
{
	const struct allocator *allocator = data;
	BERTH_OPTS(berth_pool_opts, opts, .node = allocator->device);
	struct berth_pool *common, *own;
	/* The threads race to make the default pool. */
	int ret = berth_current_get(allocator->device, &common);

	for (int round = 0; round < ROUNDS && !ret; round++) {
		ret = berth_pool_create(&opts, &own);
		ret = ret ?: berth_current_push(allocator->device, own);
		ret = ret ?: use_block(allocator, own, 2 * round + index);
		ret = ret ?: berth_current_pop(allocator->device);
		ret = ret ?: berth_pool_destroy(own);
		ret = ret ?: use_block(allocator, common, 2 * round + index);
	}
	return ret;
}

TEST_F(threads, each_allocates_from_its_own_current_pool)
{
	struct berth_pool *common;

	ASSERT_EQ(0, run_threads(2, churn, &variant->allocator));
	ASSERT_OK(berth_current_get(variant->allocator.device, &common));
	ASSERT_OK(berth_pool_trim(common));
	ASSERT_EQ(0, pool_stats(common).held_bytes);
	ASSERT_OK(berth_pool_destroy(common));
}

TEST_HARNESS_MAIN
