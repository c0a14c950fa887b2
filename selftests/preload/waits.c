// SPDX-License-Identifier: MIT
/* Holders that cannot give way, or only late. These tests spend seconds in waiting. */
#include <signal.h>

#include "selftests/preload/tenants.h"

static void never_end(int index)
{
	move_in(index, MOST);
	MUST(cuda_spin(new_stream(), UINT64_MAX));
	step(index);
	/* Its other streams go on working. */
	for (CUstream stream = new_stream();; step(index)) {
		MUST(cuda_spin(stream, 10000000));
		MUST(cuStreamSynchronize(stream));
	}
}

SHARED_TEST(a_kernel_that_never_ends_keeps_the_gpu_until_a_kill)
{
	pid_t holder = program_start(never_end, 0, SHORT_SLICE), waiter;
	char name[32];

	ASSERT_TRUE(goes_on(0));
	waiter = program_start(stay_idle, 1, NULL);
	ASSERT_TRUE(EVENTUALLY(strstr(pool_of(holder).note, "its work has not ended in")));
	ASSERT_TRUE(goes_on(0));
	ASSERT_TRUE(comes_to(waiter, BERTH_ACTIVITY_WAITING));
	snprintf(name, sizeof(name), "(process %d)", holder);
	ASSERT_TRUE(EVENTUALLY(stage_heard(name)));
	ASSERT_GE(pool_of(waiter).waited_ns, 4000000000);
	ASSERT_EQ(0, pool_of(holder).evictions + steps_of(1));
	program_kill(holder);
	end_all();
	ASSERT_EQ(0, program_wait(waiter));
	ASSERT_EQ(1, stage_heard("waiting for the GPU"));
}

SHARED_TEST(a_stopped_program_keeps_its_memory)
{
	pid_t holder = program_start(stay_idle, 0, NULL), waiter;

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	kill(holder, SIGSTOP);
	waiter = program_start(stay_idle, 1, NULL);
	ASSERT_TRUE(EVENTUALLY(stage_heard(", stopped)")));
	ASSERT_EQ(0, steps_of(1));
	kill(holder, SIGCONT);
	ASSERT_TRUE(EVENTUALLY(steps_of(1)));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
	ASSERT_EQ(0, program_wait(waiter));
}

/* The kernel waits for a call that comes only once the gate has begun to close. */
static void wait_for_a_later_call(int index)
{
	CUdeviceptr ptr = move_in(index, MOST), word = allocate(4);
	CUstream first = new_stream(), second = new_stream();

	MUST(cuMemsetD8Async(word, 0, 4, first));
	MUST(cuda_await(first, (void *)word));
	step(index);
	AWAIT_CUE(1);
	MUST(cuMemsetD8Async(word, 1, 4, second));
	AWAIT_CUE(LAST_CUE);
	verify(ptr, MOST, index, 0);
}

SHARED_TEST(the_gate_reopens_for_a_call_that_a_kernel_waits_for)
{
	pid_t holder = program_start(wait_for_a_later_call, 0, NULL), waiter;

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	waiter = program_start(stay_idle, 1, NULL);
	ASSERT_TRUE(comes_to(waiter, BERTH_ACTIVITY_WAITING));
	usleep(300000);
	give_cue();
	ASSERT_TRUE(EVENTUALLY(steps_of(1)));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
	ASSERT_EQ(0, program_wait(waiter));
}

static void run_long_kernels(int index)
{
	move_in(index, MOST);
	while (!has_cue(LAST_CUE)) {
		MUST(cuda_spin(NULL, 1500000000));
		step(index);
		MUST(cuCtxSynchronize());
	}
}

SHARED_TEST(kernels_that_outlast_the_first_limit_still_give_way)
{
	pid_t holder = program_start(run_long_kernels, 0, SHORT_SLICE), waiter;

	ASSERT_TRUE(goes_on(0));
	waiter = program_start(stay_idle, 1, NULL);
	ASSERT_TRUE(EVENTUALLY(steps_of(1)));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
	ASSERT_EQ(0, program_wait(waiter));
}

static void capture_for_ever(int index)
{
	CUdeviceptr ptr = move_in(index, MOST);
	CUstream stream = new_stream();

	while (!has_cue(LAST_CUE)) {
		MUST(cuda_capture_begin(stream));
		MUST(cuMemsetD8Async(ptr, 0, HOT, stream));
		step(index);
		usleep(50000);
		MUST(cuda_capture_end(stream, NULL));
	}
	verify(ptr, MOST, index, 0);
}

SHARED_TEST(a_program_gives_way_between_two_captures)
{
	pid_t holder = program_start(capture_for_ever, 0, SHORT_SLICE), waiter;

	ASSERT_TRUE(goes_on(0));
	waiter = program_start(stay_idle, 1, NULL);
	ASSERT_TRUE(EVENTUALLY(steps_of(1)));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
	ASSERT_EQ(0, program_wait(waiter));
}

static void work_with_no_place_to_sleep(int index)
{
	MUST(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 1));
	stay_busy(index);
}

static void be_refused(int index)
{
	CUdeviceptr ptr;

	use_gpu(0);
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&ptr, MOST));
	move_in(index, 2 * MiB);
}

SHARED_TEST(without_room_for_a_backup_the_holder_runs_on_and_the_waiter_hears_why)
{
	pid_t holder = program_start(work_with_no_place_to_sleep, 0,
				     SHORT_SLICE " BERTH_SPILL_DIR=/dev/null/nowhere");

	ASSERT_TRUE(goes_on(0));
	ASSERT_EQ(0, program_wait(program_start(be_refused, 1, NULL)));
	ASSERT_EQ(1, stage_heard("/dev/null/nowhere")) stage_heard(NULL);
	ASSERT_TRUE(goes_on(0));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
}

TEST_HARNESS_MAIN
