// SPDX-License-Identifier: MIT
/* Kernels and captured graphs hold raw addresses, and go on working after evict and restore. */
#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define WORDS (5 * MiB)
#define SIZE (WORDS * sizeof(uint32_t))

static const enum berth_tier tiers[] = { BERTH_TIER_HOST, BERTH_TIER_DISK };

/* Small chunks, so that the work runs across several mappings. */
FIXTURE(sleeper)
{
	struct berth_pool *pool;
	void *stream, *in, *out;
};

FIXTURE_SETUP(sleeper)
{
	REQUIRE_GPUS(1);
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .chunk_size = 4 * MiB), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->in));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->out));
}

FIXTURE_TEARDOWN(sleeper)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

/* Another user dirties the freed memory meanwhile, so that stale pages cannot pass. */
static void sleep_and_wake(struct __test_metadata *_metadata, struct berth_pool *pool,
			   enum berth_tier tier)
{
	struct berth_pool *other;
	void *ptr;

	ASSERT_OK(berth_pool_evict(pool, tier));
	ASSERT_GE(evict_info(pool).returned_bytes, 2 * SIZE);
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &other));
	ASSERT_OK(berth_alloc(other, 2 * SIZE, 0, &ptr));
	if (!model_cuda())
		ASSERT_OK(berth_fill(ptr, 0xee, 2 * SIZE));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_OK(berth_pool_destroy(other));
}

TEST_F(sleeper, a_graph_of_copies_replays)
{
	void *graph;

	ASSERT_OK(pattern_write(self->in, SIZE, 1));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(
		cuda()->MemcpyAsync((uintptr_t)self->out, (uintptr_t)self->in, SIZE, self->stream));
	ASSERT_CU(cuda_capture_end(self->stream, &graph));
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		ASSERT_OK(berth_fill(self->out, 0, SIZE));
		sleep_and_wake(_metadata, self->pool, tiers[i]);
		ASSERT_CU(cuda_graph_launch(graph, self->stream));
		ASSERT_CU(cuda_stream_wait(self->stream));
		ASSERT_OK(pattern_check(self->out, SIZE, 1));
	}
	ASSERT_CU(cuda_graph_destroy(graph));
}

static bool all_words_are(const void *ptr, uint32_t value)
{
	uint32_t *words = malloc(SIZE);
	bool same = words && !berth_copy(words, ptr, SIZE);

	for (size_t i = 0; same && i < WORDS; i++)
		same = words[i] == value;
	free(words);
	return same;
}

TEST_F(sleeper, a_kernel_runs_and_its_graph_replays)
{
	uint32_t runs = 0;
	void *graph;

	ASSERT_CU(cuda_load_kernels());
	ASSERT_OK(berth_fill(self->in, 0, SIZE));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(cuda_increment(self->stream, self->in, WORDS));
	ASSERT_CU(cuda_capture_end(self->stream, &graph));
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		/* Still queued when the eviction begins. */
		ASSERT_CU(cuda()->LaunchHostFunc(self->stream, cuda_dawdle, NULL));
		ASSERT_CU(cuda_increment(self->stream, self->in, WORDS));
		sleep_and_wake(_metadata, self->pool, tiers[i]);
		ASSERT_CU(cuda_increment(self->stream, self->in, WORDS));
		ASSERT_CU(cuda_graph_launch(graph, self->stream));
		ASSERT_CU(cuda_stream_wait(self->stream));
		runs += 3;
		ASSERT_TRUE(all_words_are(self->in, runs));
	}
	ASSERT_CU(cuda_graph_destroy(graph));
}

TEST_HARNESS_MAIN
