// SPDX-License-Identifier: MIT
/* The arithmetic of the models' timed mode, and that time passes outside the model's lock. */
#include <pthread.h>

#include "models/common/timing.h"
#include "selftests/cuda/common.h"

/* A machine on paper, at its true speed. */
struct paper {
	uint64_t driver;
	struct engines engines;
};

static uint64_t book(struct paper *paper, enum cost_kind kind, uint64_t bytes, uint64_t ready)
{
	return timeline_book(timeline_of(kind, &paper->driver, &paper->engines), ready,
			     cost_ns(&h100_costs[kind], bytes, 1));
}

TEST(a_cost_has_a_fixed_part_and_a_rate_and_is_slowed_as_a_whole)
{
	ASSERT_EQ(3000, cost_ns(&(struct cost){ 3, 0 }, GiB, 1));
	ASSERT_EQ(3000 + 20000, cost_ns(&(struct cost){ 3, 50 }, 1000000, 1));
	ASSERT_EQ(200 * 23000, cost_ns(&(struct cost){ 3, 50 }, 1000000, 200));
}

TEST(copies_in_one_direction_share_the_link)
{
	uint64_t each = cost_ns(&h100_costs[COST_UPLOAD], MiB, 1);
	struct paper paper = { 0 };

	ASSERT_EQ(100 + each, book(&paper, COST_UPLOAD, MiB, 100));
	ASSERT_EQ(100 + 2 * each, book(&paper, COST_UPLOAD, MiB, 101));
	ASSERT_LT(100 + 3 * each, book(&paper, COST_PAGEABLE_UPLOAD, MiB, 102));
}

TEST(idle_time_is_not_saved_up)
{
	uint64_t each = cost_ns(&h100_costs[COST_DOWNLOAD], MiB, 1);
	struct paper paper = { 0 };

	book(&paper, COST_DOWNLOAD, MiB, 0);
	ASSERT_EQ(11 * each, book(&paper, COST_DOWNLOAD, MiB, 10 * each));
}

TEST(the_two_directions_and_the_driver_run_at_once)
{
	struct paper paper = { 0 };

	book(&paper, cost_of_copy(true, false), GiB, 0);
	ASSERT_EQ(cost_ns(&h100_costs[COST_DOWNLOAD], GiB, 1),
		  book(&paper, cost_of_copy(false, true), GiB, 0));
	ASSERT_EQ(cost_ns(&h100_costs[COST_CREATE], 0, 1), book(&paper, COST_CREATE, GiB, 0));
}

TEST(memory_calls_wait_for_each_other)
{
	struct paper paper = { 0 };
	uint64_t registered = book(&paper, COST_REGISTER, GiB, 0);

	ASSERT_EQ(registered + cost_ns(&h100_costs[COST_UNMAP], 0, 1),
		  book(&paper, COST_UNMAP, 0, 0));
	ASSERT_EQ(NULL, timeline_of(COST_OTHER, &paper.driver, &paper.engines));
}

static void *wait_for_stream(void *stream)
{
	return cuda_stream_wait(stream) ? stream : NULL;
}

static void do_nothing(int signal __maybe_unused)
{
}

/* The copy would take a minute. Turning the mode off, and a signal, end the wait for it. */
TEST(other_calls_go_on_while_a_thread_waits_for_a_copy)
{
	const struct model_control *model = model_cuda();
	uint64_t waits;
	CUdeviceptr device;
	pthread_t waiter;
	void *stream, *host;

	REQUIRE_MODEL();
	model->allow_leaks();
	signal(SIGUSR1, do_nothing);
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_stream_create(0, &stream));
	ASSERT_CU(cuda()->MemAlloc(&device, 16 * MiB));
	ASSERT_CU(cuda()->MemHostAlloc(&host, 16 * MiB, 0));
	SET_ON_MODEL("timed", "200000");
	ASSERT_CU(cuda()->MemcpyAsync(device, (uintptr_t)host, 16 * MiB, stream));
	SET_ON_MODEL("timed", "1");
	waits = model->calls_named("cuStreamSynchronize");
	ASSERT_EQ(0, pthread_create(&waiter, NULL, wait_for_stream, stream));
	while (model->calls_named("cuStreamSynchronize") == waits)
		usleep(1000);
	ASSERT_TRUE(cuda_stream_busy(stream));
	SET_ON_MODEL("timed", NULL);
	while (pthread_tryjoin_np(waiter, &host)) {
		pthread_kill(waiter, SIGUSR1);
		usleep(1000);
	}
	ASSERT_EQ(NULL, host);
}

TEST_HARNESS_MAIN
