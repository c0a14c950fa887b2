// SPDX-License-Identifier: MIT
/* Two threads that allocate and free from one pool, each on its own stream. */
#include "selftests/cuda/gpu.h"
#include "selftests/lib/harness.h"

#define ROUNDS 150

FIXTURE(threads)
{
	struct berth_pool *pool;
	void *streams[2];
};

BACKEND_VARIANTS(threads);

FIXTURE_SETUP(threads)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
	for (int i = 0; i < 2; i++)
		ASSERT_EQ(0, cuda_stream_create(0, &self->streams[i]));
}

FIXTURE_TEARDOWN(threads)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
	for (int i = 0; i < 2; i++)
		cuda_stream_destroy(self->streams[i]);
}

/* Each block is freed with a write still queued, which would spoil it for the other stream. */
static int churn(int index, const void *data)
{
	const FIXTURE_DATA(threads) *self = data;
	void *stream = self->streams[index], *ptr;
	uint64_t random = index;
	int ret = 0;

	for (int round = 0; round < ROUNDS && !ret; round++) {
		size_t size = (1 + next_random(&random) % 4) * 12 * KiB;

		ret = berth_alloc_on(self->pool, size, 0, stream, &ptr);
		ret = ret ?: cuda_stream_wait(stream);
		ret = ret ?: pattern_write(ptr, size, random);
		ret = ret ?: pattern_check(ptr, size, random);
		ret = ret ?: cuda_write_later(stream, ptr, 0xee, size);
		ret = ret ?: berth_free_on(ptr, stream);
		if (round % 50 == 25 * index)
			ret = ret ?: berth_pool_trim(self->pool);
	}
	return ret;
}

TEST_F(threads, no_block_reaches_the_other_stream_early)
{
	ASSERT_EQ(0, run_threads(2, churn, self));
	ASSERT_OK(berth_pool_validate(self->pool));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_HARNESS_MAIN
