// SPDX-License-Identifier: MIT
/*
 * Berth's own work leaves the program its CPUs and its launches. The only times that are judged
 * are ones that a slow machine makes easier to meet.
 */
#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define MODEL_PINS_PER_SECOND 10e9

static double seconds(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void)
{
	return seconds(CLOCK_MONOTONIC);
}

FIXTURE(busy)
{
	struct berth_pool *pool;
	void *block, *stream;
	size_t size;
};

FIXTURE_SETUP(busy)
{
	BERTH_OPTS(berth_evict_opts, keep, .flags = BERTH_EVICT_KEEP_BACKUP);

	REQUIRE_GPUS(1);
	self->size = getenv("BERTH_MODEL_CUDA") ? 64 * MiB : 2 * GiB;
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_load_kernels());
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &self->pool));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, &keep));
	ASSERT_OK(berth_alloc(self->pool, self->size, 0, &self->block));
}

FIXTURE_TEARDOWN(busy)
{
	if (model_cuda())
		model_cuda()->set("timed", NULL);
	EXPECT_OK(berth_pool_destroy(self->pool));
}

/* The model's copy is small and slowed down, so that its own work is little beside the wait. */
TEST_F(busy, a_thread_sleeps_while_it_waits_for_a_copy)
{
	size_t size = getenv("BERTH_MODEL_CUDA") ? MiB : self->size;
	void *host = aligned_alloc(2 * MiB, align_up(size, 2 * MiB));
	double start, cpu, share;
	int node = CUDA0;

	ASSERT_OK(berth_host_lock(memset(host, 1, size), size, &node, 1, NULL));
	ASSERT_OK(berth_copy(self->block, host, size));
	SET_ON_MODEL("spin", "1");
	SET_ON_MODEL("timed", "5000");
	start = now();
	cpu = seconds(CLOCK_THREAD_CPUTIME_ID);
	ASSERT_OK(berth_copy(self->block, host, size));
	share = (seconds(CLOCK_THREAD_CPUTIME_ID) - cpu) / (now() - start);
	SET_ON_MODEL("timed", NULL);
	ksft_print_msg("result: a wait for a copy takes %.0f%% of a CPU\n", 100 * share);
	if (model_cuda() || !getenv("BERTH_MODEL_CUDA"))
		ASSERT_LT((int)(100 * share), 20);
	ASSERT_OK(berth_host_unlock(host, size));
	free(host);
}

TEST_F(busy, pinning_a_backup_leaves_gaps_for_launches)
{
	double start, launched, longest = 0;

	ASSERT_OK(berth_fill(self->block, 7, self->size));
	SET_ON_MODEL("timed", "25");
	start = now();
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	while (evict_info(self->pool).pinned_bytes < self->size) {
		launched = now();
		ASSERT_CU(cuda_spin(self->stream, 1000));
		ASSERT_CU(cuda_stream_wait(self->stream));
		if (now() - launched > longest)
			longest = now() - launched;
		usleep(500);
	}
	ksft_print_msg("result: pinning %zu MiB took %.2f s, and held up a kernel for %.2f ms\n",
		       self->size / MiB, now() - start, longest * 1e3);
	if (model_cuda())
		ASSERT_TRUE(now() - start > 3 * 25 * self->size / MODEL_PINS_PER_SECOND);
}

TEST_F(busy, a_trim_and_a_destroy_do_not_wait_for_pinning)
{
	REQUIRE_MODEL();
	ASSERT_OK(berth_fill(self->block, 7, self->size));
	SET_ON_MODEL("timed", "200");
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_LT(evict_info(self->pool).pinned_bytes, self->size);
	SET_ON_MODEL("timed", NULL);
	ASSERT_OK(berth_pool_destroy(self->pool));
	self->pool = NULL;
	ASSERT_EQ(0, held_by(model_cuda()).registrations);
}

static void *pin(void *pages)
{
	return (void *)(intptr_t)(cuda_push(0) ?: cuda()->MemHostRegister(pages, MiB, 0));
}

TEST_F(busy, the_model_holds_a_launch_up_behind_a_registration)
{
	void *pages = aligned_alloc(MiB, MiB), *result;
	pthread_t thread;
	double start;

	REQUIRE_MODEL();
	SET_ON_MODEL("timed", "1000");
	start = now();
	ASSERT_EQ(0, pthread_create(&thread, NULL, pin, pages));
	while (!held_by(model_cuda()).registrations)
		usleep(100);
	ASSERT_CU(cuda_spin(self->stream, 0));
	ASSERT_TRUE(now() - start > 1000 * MiB / MODEL_PINS_PER_SECOND);
	ASSERT_EQ(0, pthread_join(thread, &result));
	SET_ON_MODEL("timed", NULL);
	ASSERT_CU(cuda()->MemHostUnregister(pages));
	free(pages);
}

TEST_HARNESS_MAIN
