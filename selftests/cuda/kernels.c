// SPDX-License-Identifier: MIT
/* The tests' own kernels do what they say, and the model notices a kernel whose memory is absent. */
#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define SIZE (2 * MiB)
#define MS UINT64_C(1000000)

FIXTURE(kernels)
{
	struct berth_pool *pool;
	void *stream, *other;
	uint32_t *words;
};

FIXTURE_SETUP(kernels)
{
	REQUIRE_GPUS(1);
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_load_kernels());
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_CU(cuda_stream_create(0, &self->other));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, (void **)&self->words));
	ASSERT_OK(berth_fill(self->words, 0, SIZE));
}

/* A fault is sticky, so that nothing can be freed after it. */
FIXTURE_TEARDOWN(kernels)
{
	if (model_cuda() && model_cuda()->faults())
		model_cuda()->allow_leaks();
	else
		EXPECT_OK(berth_pool_destroy(self->pool));
}

static uint64_t nanoseconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static void *wait_for_context(void *unused)
{
	return (void *)(intptr_t)(cuda_push(0) ?: cuda()->CtxSynchronize());
}

/* A GPU's timer may tick only every few microseconds. */
TEST_F(kernels, spins_last_one_after_the_other)
{
	uint64_t start = nanoseconds();

	ASSERT_CU(cuda_spin(self->stream, 20 * MS));
	ASSERT_CU(cuda_spin(self->stream, 20 * MS));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_GE(nanoseconds() - start, 39 * MS);
}

TEST_F(kernels, one_can_wait_for_a_later_call_of_another_thread)
{
	uint32_t found[2];
	pthread_t waiter;
	void *result;

	ASSERT_CU(cuda_await(self->stream, self->words));
	ASSERT_CU(cuda_increment(self->stream, self->words, 2));
	ASSERT_EQ(0, pthread_create(&waiter, NULL, wait_for_context, NULL));
	usleep(20000);
	ASSERT_TRUE(cuda_stream_busy(self->stream));
	ASSERT_CU(cuda_increment(self->other, self->words, 1));
	ASSERT_EQ(0, pthread_join(waiter, &result));
	ASSERT_EQ(NULL, result);
	ASSERT_OK(berth_copy(found, self->words, sizeof(found)));
	ASSERT_EQ(2, found[0]);
	ASSERT_EQ(1, found[1]);
}

TEST_F(kernels, one_that_never_ends_holds_up_only_its_waiters)
{
	pthread_t waiter;

	REQUIRE_MODEL();
	ASSERT_CU(cuda_spin(self->stream, UINT64_MAX));
	ASSERT_EQ(0, pthread_create(&waiter, NULL, wait_for_context, NULL));
	usleep(20000);
	ASSERT_OK(bytes_check(self->words, SIZE, 0));
	ASSERT_EQ(EBUSY, pthread_tryjoin_np(waiter, NULL));
	pthread_detach(waiter);
}

TEST_F(kernels, one_that_is_launched_during_a_sleep_faults)
{
	REQUIRE_MODEL();
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_CU(cuda_increment(self->stream, self->words, 1));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(CUDA_ERROR_ILLEGAL_ADDRESS, cuda_stream_wait(self->stream));
}

TEST_F(kernels, so_does_a_graph_of_unknown_code_once_its_memory_is_declared)
{
	void *graph;

	REQUIRE_MODEL();
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(cuda_spin(self->stream, 0));
	ASSERT_CU(cuda_capture_end(self->stream, &graph));
	model_cuda()->may_touch(self->words, SIZE);
	ASSERT_CU(cuda_graph_launch(graph, self->stream));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));

	model_cuda()->may_touch(self->words, 0);
	ASSERT_CU(cuda_graph_launch(graph, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));

	model_cuda()->may_touch(self->words, SIZE);
	ASSERT_CU(cuda_graph_launch(graph, self->stream));
	ASSERT_EQ(CUDA_ERROR_ILLEGAL_ADDRESS, cuda_stream_wait(self->stream));
}

TEST_F(kernels, one_whose_memory_is_unmapped_under_it_faults)
{
	CUmemGenericAllocationHandle handle;
	CUdeviceptr ptr;

	REQUIRE_MODEL();
	ASSERT_CU(cuda()->MemAddressReserve(&ptr, SIZE, 0, 0, 0));
	ASSERT_CU(cuda()->MemCreate(&handle, SIZE, MEMORY_ON(0), 0));
	for (int round = 0; round < 2; round++) {
		ASSERT_CU(cuda()->MemMap(ptr, SIZE, 0, handle, 0));
		ASSERT_CU(cuda()->MemSetAccess(ptr, SIZE, ACCESS_FOR(0, READ_WRITE), 1));
		if (round)
			break;
		ASSERT_CU(cuda_increment(self->stream, (void *)(uintptr_t)ptr, 1));
		ASSERT_CU(cuda()->MemUnmap(ptr, SIZE));
	}
	ASSERT_EQ(CUDA_ERROR_ILLEGAL_ADDRESS, cuda_stream_wait(self->stream));
}

TEST_HARNESS_MAIN
