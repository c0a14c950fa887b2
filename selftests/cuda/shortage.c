// SPDX-License-Identifier: MIT
/* Pools that take turns on GPUs that are unlike a data centre's: under WSL, and integrated. */
#include "selftests/cuda/common.h"

#define SIZE (8 * MiB)

/* Pool "idle" has a block and may be evicted. Pool "busy" is empty. */
FIXTURE(turns)
{
	struct berth_pool *idle, *busy;
	void *ptr;
};

FIXTURE_VARIANT(turns)
{
	const char *quirk;
	bool to_disk;
};

/* Its driver says "not ready" for "out of memory". */
FIXTURE_VARIANT_ADD(turns, wsl){ "wsl", false };
/* A backup in RAM would take the very memory that the eviction is to free. */
FIXTURE_VARIANT_ADD(turns, integrated){ "integrated", true };

FIXTURE_SETUP(turns)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts), .flags = BERTH_EVICT_AUTO };

	REQUIRE_MODEL();
	SET_ON_MODEL(variant->quirk, "1");
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .name = "idle"), &self->idle));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .name = "busy"), &self->busy));
	ASSERT_OK(berth_alloc(self->idle, SIZE, 0, &self->ptr));
	ASSERT_OK(pattern_write(self->ptr, SIZE, 1));
	ASSERT_OK(berth_pool_set_evict_opts(self->idle, &opts));
}

FIXTURE_TEARDOWN(turns)
{
	EXPECT_OK(berth_pool_destroy(self->idle));
	EXPECT_OK(berth_pool_destroy(self->busy));
}

TEST_F(turns, a_full_gpu_evicts_the_idle_pool)
{
	void *ptr;

	model_cuda()->rival(0, 0);
	ASSERT_OK(berth_alloc(self->busy, SIZE, 0, &ptr));
	ASSERT_EQ(variant->to_disk ? SIZE : 0, evict_info(self->idle).disk_bytes);
	ASSERT_EQ(variant->to_disk ? 0 : SIZE, evict_info(self->idle).ram_bytes);
	model_cuda()->rival(0, UINT64_MAX);
	ASSERT_OK(berth_pool_restore(self->idle));
	ASSERT_OK(pattern_check(self->ptr, SIZE, 1));
}

TEST_HARNESS_MAIN
