// SPDX-License-Identifier: MIT
/* The entry points as CuPy's CFunctionAllocator calls them: its free has no size and no stream. */
#include <berth/adapters.h>

#include "selftests/cuda/gpu.h"
#include "selftests/lib/harness.h"

#define SIZE (4 * MiB)

FIXTURE(cupy)
{
	struct berth_pool *pool;
	void *stream;
};

FIXTURE_VARIANT(cupy)
{
	int node;
	enum berth_memory memory;
	void *(*alloc)(void *param, size_t size, int device);
};

FIXTURE_VARIANT_ADD(cupy, cuda){ BERTH_CUDA(0), BERTH_MEMORY_DEVICE, berth_cupy_cuda_alloc };
FIXTURE_VARIANT_ADD(cupy, hip){ BERTH_HIP(0), BERTH_MEMORY_DEVICE, berth_cupy_hip_alloc };

FIXTURE_SETUP(cupy)
{
	REQUIRE_NODE(variant->node);
	ASSERT_EQ(0, cuda_stream_create(0, &self->stream));
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "arrays"), &self->pool));
}

FIXTURE_TEARDOWN(cupy)
{
	cuda_let_go();
	ASSERT_OK(berth_pool_destroy(self->pool));
	cuda_stream_destroy(self->stream);
}

#define ALLOC(size) variant->alloc(self->pool, size, 0)
#define FREE(ptr) berth_cupy_free(self->pool, ptr, 0)

TEST_F(cupy, the_parameter_is_a_pool_or_null_for_the_current_one)
{
	void *named = ALLOC(1), *current;

	ASSERT_OK(berth_current_set_default(variant->node, self->pool));
	current = variant->alloc(NULL, 1, 0);
	ASSERT_EQ(2, pool_stats(self->pool).live_blocks);
	ASSERT_EQ(0, ((uintptr_t)named | (uintptr_t)current) % 512);
	FREE(named);
	berth_cupy_free(NULL, current, 0);
	ASSERT_EQ(0, pool_stats(self->pool).live_blocks);
	ASSERT_FAILS(NULL, variant->alloc(self->pool, 1, 1), "use a pool on that GPU");
}

TEST_F(cupy, a_free_does_not_wait_and_its_block_is_not_reused_under_queued_work)
{
	void *busy = ALLOC(SIZE), *next;

	cuda_hold();
	ASSERT_EQ(0, cuda_write_later(self->stream, busy, 0xee, SIZE));
	FREE(busy);
	next = ALLOC(SIZE);
	ASSERT_TRUE(cuda_stream_busy(self->stream));
	cuda_let_go();
	ASSERT_OK(pattern_write(next, SIZE, 1));
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
	ASSERT_OK(pattern_check(next, SIZE, 1));
}

TEST_F(cupy, a_full_pool_drains_the_gpu_and_reuses_the_block)
{
	void *busy;

	ASSERT_OK(berth_pool_set_limit(self->pool, SIZE));
	busy = ALLOC(SIZE);
	ASSERT_EQ(0, cuda_write_later(self->stream, busy, 0xee, SIZE));
	FREE(busy);
	ASSERT_NE(NULL, ALLOC(SIZE)) TH_LOG("%s", berth_last_error());
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_FAILS(NULL, ALLOC(SIZE), "arrays");
}

TEST_F(cupy, temporaries_cost_bounded_memory_and_few_drains)
{
	const struct model_control *model = model_cuda();
	uint64_t drains = model ? model->calls_named("cuCtxSynchronize") : 0;

	for (int i = 0; i < 1000; i++)
		FREE(ALLOC(MiB));
	ASSERT_EQ(1, pool_stats(self->pool).peak_live / MiB);
	ASSERT_LE(pool_stats(self->pool).peak_held, 96 * MiB);
	if (model)
		ASSERT_EQ(1000 / 65, model->calls_named("cuCtxSynchronize") - drains);
}

/* Python may collect an array at any moment. */
TEST_F(cupy, frees_leave_a_graph_capture_valid)
{
	void *large = ALLOC(80 * MiB), *output = ALLOC(SIZE);

	ASSERT_EQ(0, cuda_capture_begin(self->stream));
	ASSERT_EQ(0, cuda_write_later(self->stream, output, 7, SIZE));
	FREE(large);
	ASSERT_EQ(0, cuda_capture_end(self->stream, NULL));
	ASSERT_EQ(1, pool_stats(self->pool).live_blocks);
}

TEST_F(cupy, an_array_may_die_while_its_pool_sleeps)
{
	void *kept = ALLOC(SIZE), *dropped = ALLOC(SIZE);

	ASSERT_OK(pattern_write(kept, SIZE, 1));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	FREE(dropped);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(1, pool_stats(self->pool).live_blocks);
	ASSERT_OK(pattern_check(kept, SIZE, 1));
}

TEST_F(cupy, a_foreign_interior_or_second_free_is_refused)
{
	char *kept = ALLOC(SIZE), *freed = ALLOC(SIZE);

	FREE(freed);
	FREE(freed);
	FREE(kept + 512);
	FREE(self);
	FREE(NULL);
	ASSERT_EQ(1, pool_stats(self->pool).live_blocks);
	ASSERT_OK(berth_pool_validate(self->pool));
}

TEST_HARNESS_MAIN
