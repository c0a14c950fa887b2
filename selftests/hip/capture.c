// SPDX-License-Identifier: MIT
/*
 * Fences and graph capture where HIP differs from CUDA. These run on the stand-in, which counts a
 * fault where HIP would misuse memory, and through streams.sh on the real runtime.
 */
#include "selftests/hip/hip.h"

#define BAIT_COUNT 4096
#define BAIT_SIZES 512

FIXTURE(capture)
{
	struct berth_pool *pool;
	void *stream, *side;
	int *bait[BAIT_COUNT];
};

FIXTURE_SETUP(capture)
{
	REQUIRE_NODE(HIP0);
	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &self->pool));
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_CU(cuda_stream_create(0, &self->side));
}

FIXTURE_TEARDOWN(capture)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
	if (model_of(HIP0))
		EXPECT_EQ(0, model_of(HIP0)->faults());
	for (size_t i = 0; i < BAIT_COUNT; i++)
		free(self->bait[i]);
}

static size_t bait_words(size_t i)
{
	return 6 + i % BAIT_SIZES * 4;
}

/* Takes over what HIP has just freed. Ones look to HIP like a capture in progress. */
static void lay_bait(int **bait)
{
	for (size_t i = 0; i < BAIT_COUNT; i++) {
		bait[i] = malloc(bait_words(i) * sizeof(int));
		for (size_t j = 0; j < bait_words(i); j++)
			bait[i][j] = 1;
	}
}

static size_t words_overwritten(int **bait)
{
	size_t count = 0;

	for (size_t i = 0; i < BAIT_COUNT; i++)
		for (size_t j = 0; j < bait_words(i); j++)
			count += bait[i][j] != 1;
	return count;
}

TEST_F(capture, an_allocation_in_it_leaves_the_heap_alone)
{
	void *block;

	ASSERT_OK(berth_alloc(self->pool, MiB, 0, &block));
	ASSERT_OK(berth_free(block));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_OK(berth_alloc_on(self->pool, MiB, 0, self->stream, &block));
	lay_bait(self->bait);
	ASSERT_CU(cuda_capture_end(self->stream, NULL));
	ASSERT_EQ(0, words_overwritten(self->bait));
}

TEST_F(capture, it_stays_valid_after_a_warm_up_on_its_stream)
{
	void *block;

	ASSERT_OK(berth_alloc_on(self->pool, 4 * MiB, 0, self->stream, &block));
	ASSERT_OK(berth_free_on(block, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_OK(berth_alloc_on(self->pool, 8 * MiB, 0, self->stream, &block));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_CU(cuda_capture_end(self->stream, NULL));
}

static int follow(void *follower, void *stream)
{
	CUevent event;

	return cuda()->EventCreate(&event, CU_EVENT_DISABLE_TIMING) ?:
		       cuda()->EventRecord(event, stream)	    ?:
		       cuda()->StreamWaitEvent(follower, event, 0);
}

TEST_F(capture, a_forked_stream_may_allocate)
{
	void *block;

	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(follow(self->side, self->stream));
	ASSERT_OK(berth_alloc_on(self->pool, MiB, 0, self->side, &block));
	ASSERT_CU(follow(self->stream, self->side));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "captur");
	ASSERT_CU(cuda_capture_end(self->stream, NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
}

/* HIP goes on calling the streams of such a capture active. */
TEST_F(capture, one_that_failed_does_not_hold_off_eviction)
{
	void *block;

	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_OK(berth_alloc_on(self->pool, MiB, 0, self->stream, &block));
	ASSERT_NE(0, cuda_stream_wait(self->stream));
	ASSERT_NE(0, cuda_capture_end(self->stream, NULL));
	/* From 7.0 Berth dare not ask the program's stream, and the manual says to destroy it. */
	if (over_hip_wanted() && cuda()->version >= 70000000)
		ASSERT_CU(cuda_stream_destroy(self->stream));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
}

TEST_F(capture, a_fence_outlives_its_stream)
{
	void *block;

	ASSERT_OK(berth_alloc_on(self->pool, 4 * MiB, 0, self->stream, &block));
	ASSERT_OK(berth_free_on(block, self->stream));
	ASSERT_CU(cuda_stream_destroy(self->stream));
	lay_bait(self->bait);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, words_overwritten(self->bait));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

/* There are more streams here than Berth has relays. */
TEST_F(capture, the_fences_of_many_streams_each_cover_their_work)
{
	void *streams[20], *blocks[ARRAY_SIZE(streams)];

	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		ASSERT_CU(cuda_stream_create(0, &streams[i]));
		ASSERT_OK(berth_alloc(self->pool, 64 * KiB, 0, &blocks[i]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		ASSERT_CU(cuda_write_later(streams[i], blocks[i], 1, 64 * KiB));
		ASSERT_OK(berth_free_on(blocks[i], streams[i]));
	}
	ASSERT_OK(berth_pool_trim(self->pool));
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		ASSERT_FALSE(cuda_stream_busy(streams[i]));
}

/* HIP waits for every stream when it unregisters memory, so a restore must not do that. */
TEST_F(capture, a_restore_waits_for_no_other_stream)
{
	struct berth_pool *other;
	void *block, *unrelated;

	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &other));
	ASSERT_OK(berth_alloc(other, 64 * KiB, 0, &unrelated));
	ASSERT_OK(berth_alloc(self->pool, 32 * MiB, 0, &block));
	ASSERT_OK(pattern_write(block, 32 * MiB, 1));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	cuda_hold();
	ASSERT_CU(cuda_write_later(self->stream, unrelated, 1, 64 * KiB));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_TRUE(cuda_stream_busy(self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_OK(pattern_check(block, 32 * MiB, 1));
	ASSERT_OK(berth_pool_destroy(other));
}

TEST_HARNESS_MAIN
