// SPDX-License-Identifier: MIT
/* A green context's streams work as any others do, whichever way they were made. */
#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define SIZE (2 * MiB)

FIXTURE(green)
{
	struct berth_pool *pool;
	CUgreenCtx green;
	CUstream stream;
};

FIXTURE_VARIANT(green)
{
	bool is_current; /* and the stream comes from cuStreamCreate */
};

FIXTURE_VARIANT_ADD(green, own_call){ false };
FIXTURE_VARIANT_ADD(green, made_current){ true };

FIXTURE_SETUP(green)
{
	uint64_t all_processors[32];
	CUdevResource *resource = (CUdevResource *)all_processors;
	CUdevResourceDesc desc;
	CUcontext context;

	REQUIRE_GPUS(1);
	if (!cuda()->GreenCtxStreamCreate)
		SKIP(return, "the driver has no streams of green contexts");
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda()->DeviceGetDevResource(0, resource, CU_DEV_RESOURCE_TYPE_SM));
	ASSERT_CU(cuda()->DevResourceGenerateDesc(&desc, resource, 1));
	ASSERT_CU(cuda()->GreenCtxCreate(&self->green, desc, 0, CU_GREEN_CTX_DEFAULT_STREAM));
	if (variant->is_current) {
		ASSERT_CU(cuda()->CtxFromGreenCtx(&context, self->green));
		ASSERT_CU(cuda()->CtxPushCurrent(context));
		ASSERT_CU(cuda()->StreamCreate(&self->stream, CU_STREAM_NON_BLOCKING));
	} else {
		ASSERT_CU(cuda()->GreenCtxStreamCreate(&self->stream, self->green,
						       CU_STREAM_NON_BLOCKING, 0));
	}
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &self->pool));
}

FIXTURE_TEARDOWN(green)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
	if (model_cuda())
		EXPECT_EQ(0, model_cuda()->faults());
}

static int write_later(CUstream stream, void *ptr, uint8_t byte)
{
	return cuda_spin(stream, 20000000) ?:
		       cuda()->MemsetD8Async((uintptr_t)ptr, byte, SIZE, stream);
}

TEST_F(green, blocks_come_and_go_in_its_order_and_an_eviction_waits_for_it)
{
	void *ptr;

	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->stream, &ptr));
	ASSERT_CU(write_later(self->stream, ptr, 0x5a));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(ptr, SIZE, 0x5a));
	ASSERT_CU(write_later(self->stream, ptr, 1));
	ASSERT_OK(berth_free_on(ptr, self->stream));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_CU(cuda()->StreamQuery(self->stream));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(green, an_eviction_leaves_it_alone_once_it_is_destroyed)
{
	void *ptr;

	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->stream, &ptr));
	ASSERT_OK(berth_fill(ptr, 1, SIZE));
	ASSERT_CU(cuda()->StreamDestroy(self->stream));
	if (variant->is_current)
		cuda_pop(0);
	ASSERT_CU(cuda()->GreenCtxDestroy(self->green));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
}

TEST_HARNESS_MAIN
