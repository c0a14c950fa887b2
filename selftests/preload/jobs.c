// SPDX-License-Identifier: MIT
/* Jobs whose ranks use different GPUs and wait for each other, and programs that use both GPUs. */
#include "selftests/preload/tenants.h"

#define ROUNDS_MAX (ARRAY_SIZE(stage->words[0]) / 2)

/* Program 2 * job + rank has GPU @rank. Each round is a kernel that waits for the other rank's. */
static void run_rank(int index)
{
	int job = index / 2, rank = index % 2;
	uint32_t *words = stage->words[job], round = 0;
	unsigned int *last_round = (unsigned int *)stage->notes[job];
	CUdeviceptr cold, hot;

	use_gpu(rank);
	MUST(cuMemHostRegister_v2(words, sizeof(stage->words[job]), CU_MEMHOSTREGISTER_DEVICEMAP));
	MUST(cuda_load_kernels());
	cold = allocate(MOST);
	hot = allocate(HOT);
	fill(cold, MOST, index);
	fill(hot, HOT, index);
	/* The ranks meet before their first collective, as they do to set up a communicator. */
	step(index);
	MUST_BE(true, EVENTUALLY(steps_of(index ^ 1)));
	for (; !load_acquire(last_round) || round < load_acquire(last_round); round++) {
		MUST(round >= ROUNDS_MAX);
		if (!rank && has_cue(LAST_CUE) && !load_acquire(last_round))
			store_release(last_round, round + 2);
		increment(NULL, hot, HOT);
		MUST(cuda_spin(NULL, 5000000));
		MUST(cuMemsetD8Async((uintptr_t)&words[2 * round + !rank], 1, 4, NULL));
		MUST(cuda_await(NULL, &words[2 * round + rank]));
		MUST(cuCtxSynchronize());
		step(index);
	}
	verify(hot, HOT, index, round);
	verify(cold, MOST, index, 0);
}

static pid_t start_rank(int index)
{
	return program_start(run_rank, index,
			     index < 2 ? SHORT_SLICE " BERTH_SHARE_JOB=1" :
					 SHORT_SLICE " BERTH_SHARE_JOB=2");
}

static bool has_woken(pid_t pid, uint64_t times)
{
	return EVENTUALLY(pool_of(pid).restores >= times);
}

SHARED_TEST(two_jobs_of_two_ranks_take_turns)
{
	/* In this order each job gets one of the GPUs first. */
	static const int order[] = { 0, 3, 1, 2 };
	pid_t pids[4];

	for (int i = 0; i < 4; i++) {
		pids[order[i]] = start_rank(order[i]);
		ASSERT_TRUE(i > 1 || EVENTUALLY(steps_of(order[i])));
	}
	for (int i = 0; i < 4; i++)
		ASSERT_TRUE(has_woken(pids[i], 5) && goes_on(i)) stage_heard(NULL);
	end_all();
	for (int i = 0; i < 4; i++)
		ASSERT_EQ(0, program_wait(pids[i]));
}

SHARED_TEST(a_killed_job_holds_no_other_up)
{
	pid_t pids[4];

	for (int i = 0; i < 4; i++)
		pids[i] = start_rank(i);
	ASSERT_TRUE(has_woken(pids[2], 1) && goes_on(0));
	program_kill(pids[0]);
	program_kill(pids[1]);
	ASSERT_TRUE(goes_on(2));
	end_all();
	ASSERT_EQ(0, program_wait(pids[2]));
	ASSERT_EQ(0, program_wait(pids[3]));
}

/* Program 4 takes its GPUs in one order, and program 5 in the other. */
static void use_both_gpus(int index)
{
	CUdeviceptr ptrs[2];

	for (int i = 0; i < 2; i++) {
		use_gpu((index + i) % 2);
		ptrs[i] = allocate(MOST);
		fill(ptrs[i], MOST, index + i);
	}
	while (!has_cue(LAST_CUE)) {
		MUST(cuda_spin(NULL, 10000000));
		MUST(cuCtxSynchronize());
		step(index);
	}
	for (int i = 0; i < 2; i++)
		verify(ptrs[i], MOST, index + i, 0);
}

SHARED_TEST(a_job_and_programs_with_both_gpus_take_turns)
{
	static const int indexes[] = { 0, 1, 4, 5 };
	pid_t pids[4];

	for (int i = 0; i < 4; i++)
		pids[i] = i < 2 ? start_rank(i) : program_start(use_both_gpus, i + 2, SHORT_SLICE);
	for (int i = 0; i < 4; i++)
		ASSERT_TRUE(has_woken(pids[i], 3) && goes_on(indexes[i]));
	end_all();
	for (int i = 0; i < 4; i++)
		ASSERT_EQ(0, program_wait(pids[i]));
}

SHARED_TEST(one_jobs_servers_on_one_gpu_take_turns_with_each_other)
{
	pid_t pids[2];

	for (int i = 0; i < 2; i++)
		pids[i] = program_start(stay_busy, i, SHORT_SLICE " BERTH_SHARE_JOB=1");
	for (int i = 0; i < 2; i++)
		ASSERT_TRUE(has_woken(pids[i], 2) && goes_on(i));
	end_all();
	ASSERT_EQ(0, program_wait(pids[0]));
	ASSERT_EQ(0, program_wait(pids[1]));
}

TEST_HARNESS_MAIN
