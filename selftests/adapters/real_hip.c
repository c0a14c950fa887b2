// SPDX-License-Identifier: MIT
/* PyTorch's and CuPy's entry points for ROCm, over AMD's own HIP runtime on the KFD model. */
#include <berth/adapters.h>

#include "selftests/hip/hip.h"

#define SIZE (2 * MiB)

FIXTURE(frameworks)
{
	struct berth_pool *pool;
	CUstream stream;
};

FIXTURE_SETUP(frameworks)
{
	REQUIRE_REAL_HIP();
	ASSERT_EQ(0, hip.StreamCreate(&self->stream, CU_STREAM_NON_BLOCKING));
	ASSERT_OK(berth_current_get(HIP0, &self->pool));
}

FIXTURE_TEARDOWN(frameworks)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

/* Triton refuses a tensor that HIP does not know as device memory. */
static void sleep_and_wake(struct __test_metadata *_metadata, struct berth_pool *pool, void *ptr)
{
	static char seen[SIZE];
	struct hip_pointer found;

	ASSERT_NE(NULL, ptr) TH_LOG("%s", berth_last_error());
	ASSERT_OK(pattern_write(ptr, SIZE, 1));
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_EQ(0, hip.PointerGetAttributes(&found, ptr));
	ASSERT_EQ(HIP_MEMORY_DEVICE, found.type);
	ASSERT_EQ(0, hip.MemcpyDtoH(seen, ptr, SIZE));
	ASSERT_OK(pattern_check(seen, SIZE, 1));
}

TEST_F(frameworks, pytorch)
{
	void *ptr = berth_torch_hip_alloc(SIZE, 0, self->stream);

	sleep_and_wake(_metadata, self->pool, ptr);
	berth_torch_free(ptr, SIZE, 0, self->stream);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(frameworks, cupy)
{
	void *ptr = berth_cupy_hip_alloc(NULL, SIZE, 0);

	sleep_and_wake(_metadata, self->pool, ptr);
	berth_cupy_free(NULL, ptr, 0);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_HARNESS_MAIN
