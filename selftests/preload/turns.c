// SPDX-License-Identifier: MIT
/* Programs that do not fit together take turns. */
#include "selftests/preload/tenants.h"

#define ROUNDS 4

static void answer_cues(int index)
{
	CUdeviceptr cold = move_in(index, MOST), hot = move_in(index, HOT);

	step(index);
	for (int round = 0; round < ROUNDS; round++) {
		AWAIT_CUE(2 * round + index + 1);
		increment(NULL, hot, HOT);
		step(index);
	}
	AWAIT_CUE(LAST_CUE);
	verify(hot, HOT, index, ROUNDS);
	verify(cold, MOST, index, 0);
}

SHARED_TEST(two_idle_programs_swap_only_the_shortfall)
{
	pid_t pids[2];

	for (int i = 0; i < 2; i++) {
		pids[i] = program_start(answer_cues, i, ENDLESS_SLICE);
		ASSERT_TRUE(EVENTUALLY(steps_of(i)));
	}
	for (int turn = 0; turn < 2 * ROUNDS; turn++) {
		give_cue();
		ASSERT_TRUE(EVENTUALLY(steps_of(turn % 2) == turn / 2 + 2));
		ASSERT_EQ(MOST + 2 * MiB, pool_of(pids[turn % 2]).held_bytes);
		ASSERT_TRUE(EVENTUALLY(pool_of(pids[!(turn % 2)]).state == BERTH_STATE_PARTIAL));
		ASSERT_GE(pool_of(pids[!(turn % 2)]).held_bytes, 8 * MiB);
	}
	ASSERT_TRUE(comes_to(pids[0], BERTH_ACTIVITY_ASLEEP));
	ASSERT_TRUE(comes_to(pids[1], BERTH_ACTIVITY_IDLE));
	end_all();
	ASSERT_EQ(0, program_wait(pids[0]));
	ASSERT_EQ(0, program_wait(pids[1]));
}

SHARED_TEST(busy_programs_give_way_after_their_slice_and_come_back)
{
	pid_t pids[3];

	for (int i = 0; i < 3; i++)
		pids[i] = program_start(stay_busy, i, SHORT_SLICE);
	for (int turn = 0; turn < 6; turn++)
		ASSERT_TRUE(goes_on(turn % 3));
	for (int i = 0; i < 3; i++)
		ASSERT_TRUE(EVENTUALLY(pool_of(pids[i]).restores && pool_of(pids[i]).waited_ns));
	end_all();
	for (int i = 0; i < 3; i++)
		ASSERT_EQ(0, program_wait(pids[i]));
}

static void stay_busy_in_little(int index)
{
	work_until_the_end(index, 8 * MiB);
}

SHARED_TEST(programs_that_fit_together_run_together)
{
	pid_t pids[2];

	for (int i = 0; i < 2; i++)
		pids[i] = program_start(stay_busy_in_little, i, ENDLESS_SLICE);
	for (int turn = 0; turn < 4; turn++)
		ASSERT_TRUE(goes_on(turn % 2));
	ASSERT_EQ(0, pool_of(pids[0]).evictions + pool_of(pids[1]).evictions);
	end_all();
	ASSERT_EQ(0, program_wait(pids[0]));
	ASSERT_EQ(0, program_wait(pids[1]));
}

SHARED_TEST(a_higher_priority_need_not_wait_for_the_slice)
{
	pid_t low = program_start(stay_busy, 0, ENDLESS_SLICE), high;

	ASSERT_TRUE(goes_on(0));
	ASSERT_TRUE(comes_to(low, BERTH_ACTIVITY_BUSY));
	high = program_start(stay_idle, 1, "BERTH_SHARE_PRIORITY=1");
	ASSERT_TRUE(EVENTUALLY(steps_of(1)));
	ASSERT_TRUE(goes_on(0));
	end_all();
	ASSERT_EQ(0, program_wait(low));
	ASSERT_EQ(0, program_wait(high));
}

SHARED_TEST(a_busy_program_can_be_put_to_sleep_and_wakes_by_itself)
{
	pid_t pid = program_start(stay_busy_in_little, 0, ENDLESS_SLICE);

	ASSERT_TRUE(goes_on(0));
	ASSERT_OK(berth_group_evict(NULL, pid, NULL, BERTH_TIER_DISK));
	ASSERT_EQ(1, pool_of(pid).evictions);
	ASSERT_TRUE(goes_on(0));
	end_all();
	ASSERT_EQ(0, program_wait(pid));
}

static void ask_for_too_much(int index)
{
	CUdeviceptr ptr;
	size_t before;

	use_gpu(0);
	before = free_memory();
	MUST(before < MOST + 8 * MiB);
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&ptr, 60 * MiB));
	step(index);
	AWAIT_CUE(1);
	MUST_BE(before, free_memory());
}

SHARED_TEST(a_hopeless_request_evicts_nobody_and_a_sleep_changes_no_free_memory)
{
	pid_t holder = program_start(stay_idle, 0, NULL), greedy;

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	greedy = program_start(ask_for_too_much, 1, NULL);
	ASSERT_TRUE(EVENTUALLY(steps_of(1)));
	ASSERT_EQ(0, pool_of(holder).evictions);
	ASSERT_OK(berth_group_evict(NULL, holder, NULL, BERTH_TIER_HOST));
	give_cue();
	ASSERT_EQ(0, program_wait(greedy));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
}

/* It leaves the driver nothing, and then needs no more than MOST. */
static void fill_the_gpu(int index)
{
	CUdeviceptr ptr = move_in(index, MOST), rest = allocate(model_cuda()->available(0));

	step(index);
	AWAIT_CUE(1);
	MUST(cuMemFree_v2(rest));
	step(index);
	AWAIT_CUE(LAST_CUE);
	verify(ptr, MOST, index, 0);
}

static void come_late(int index)
{
	CUcontext context;

	MUST(cuInit(0));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuDevicePrimaryCtxRetain(&context, 0));
}

SHARED_TEST(a_context_that_would_keep_another_from_waking_is_refused)
{
	pid_t holder = program_start(fill_the_gpu, 0, NULL);

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	ASSERT_EQ(0, program_wait(program_start(come_late, 1, NULL)));
	ASSERT_EQ(1, stage_heard("a context is refused"));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
}

static void hold_half(int index)
{
	CUdeviceptr ptr = move_in(index, 24 * MiB);

	if (index)
		allocate(model_cuda()->available(0));
	step(index);
	AWAIT_CUE(LAST_CUE);
	verify(ptr, 24 * MiB, index, 0);
}

static void load_a_large_module(int index)
{
	CUmodule module;

	use_gpu(0);
	MUST(model_cuda()->set("module-size", "20M"));
	MUST(cuModuleLoadData(&module, ""));
	MUST(model_cuda()->set("module-size", "64M"));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuModuleLoadData(&module, ""));
}

SHARED_TEST(room_is_made_for_a_context_and_for_the_drivers_own_allocations)
{
	pid_t pids[2];

	for (int i = 0; i < 2; i++) {
		pids[i] = program_start(hold_half, i, NULL);
		ASSERT_TRUE(EVENTUALLY(steps_of(i)));
	}
	ASSERT_EQ(0, program_wait(program_start(load_a_large_module, 2, NULL)));
	end_all();
	ASSERT_EQ(0, program_wait(pids[0]));
	ASSERT_EQ(0, program_wait(pids[1]));
}

static void allocate_in_a_capture(int index)
{
	CUdeviceptr first = move_in(index, 16 * MiB), second;
	CUstream stream = new_stream();
	void *graph = NULL;

	MUST(cuda_load_kernels());
	step(index);
	AWAIT_CUE(1);
	MUST(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	increment(stream, first, 16 * MiB);
	usleep(200000);
	second = allocate(24 * MiB);
	MUST(cuMemsetD8Async(second, 0, HOT, stream));
	MUST(cuda_capture_end(stream, &graph));
	step(index);
	AWAIT_CUE(LAST_CUE);
	MUST(cuda_graph_launch(graph, stream));
	MUST(cuStreamSynchronize(stream));
	verify(first, 16 * MiB, index, 1);
}

SHARED_TEST(two_programs_that_allocate_while_they_capture_do_not_deadlock)
{
	pid_t pids[2];

	for (int i = 0; i < 2; i++)
		pids[i] = program_start(allocate_in_a_capture, i, NULL);
	ASSERT_TRUE(EVENTUALLY(steps_of(0) && steps_of(1)));
	give_cue();
	ASSERT_TRUE(EVENTUALLY(steps_of(0) == 2 && steps_of(1) == 2));
	end_all();
	ASSERT_EQ(0, program_wait(pids[0]));
	ASSERT_EQ(0, program_wait(pids[1]));
}

#define SHARED_SIZE (5 * MiB)

static void export_by_ipc(int index)
{
	CUdeviceptr rest = move_in(index, 24 * MiB), large = move_in(7, SHARED_SIZE), small, own;
	CUipcMemHandle handle;

	allocate(100);
	small = move_in(8, HOT);
	fall_asleep();
	MUST(cuIpcGetMemHandle(&handle, large));
	memcpy(stage->notes[0], &handle, sizeof(handle));
	MUST(cuIpcGetMemHandle(&handle, small));
	memcpy(stage->notes[1], &handle, sizeof(handle));
	MUST_BE(CUDA_ERROR_INVALID_CONTEXT, cuIpcOpenMemHandle_v2(&own, handle, 1));
	fall_asleep();
	step(index);
	AWAIT_CUE(LAST_CUE);
	verify(large, SHARED_SIZE, 7, 1);
	verify(small, HOT, 8, 1);
	verify(rest, 24 * MiB, index, 0);
}

static void import_by_ipc(int index)
{
	const size_t sizes[] = { SHARED_SIZE, HOT };

	use_gpu(0);
	for (int i = 0; i < 2; i++) {
		CUdeviceptr ptr, again, base;
		CUipcMemHandle handle;
		size_t size;

		memcpy(&handle, stage->notes[i], sizeof(handle));
		MUST(cuIpcOpenMemHandle_v2(&ptr, handle, 1));
		MUST(cuIpcOpenMemHandle_v2(&again, handle, 1));
		MUST(cuMemGetAddressRange_v2(&base, &size, again + 1));
		MUST(base != ptr || size != sizes[i]);
		MUST(cuIpcCloseMemHandle(again));
		fall_asleep();
		verify(ptr, sizes[i], 7 + i, 0);
		increment(NULL, ptr, sizes[i]);
		MUST(cuIpcCloseMemHandle(ptr));
		MUST_BE(CUDA_ERROR_INVALID_VALUE, cuIpcCloseMemHandle(ptr));
	}
}

static void import_from_the_dead(int index)
{
	CUipcMemHandle handle;
	CUdeviceptr ptr;

	use_gpu(0);
	memcpy(&handle, stage->notes[0], sizeof(handle));
	MUST_BE(CUDA_ERROR_INVALID_HANDLE, cuIpcOpenMemHandle_v2(&ptr, handle, 1));
}

SHARED_TEST(legacy_ipc_works_while_the_exporter_sleeps)
{
	pid_t exporter = program_start(export_by_ipc, 0, NULL);

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	ASSERT_EQ(0, program_wait(program_start(import_by_ipc, 1, NULL)));
	ASSERT_EQ(0, pool_of(exporter).held_bytes);
	ASSERT_TRUE(EVENTUALLY(pool_of(exporter).fixed_bytes == 8 * MiB));
	end_all();
	ASSERT_EQ(0, program_wait(exporter));
	ASSERT_EQ(0, program_wait(program_start(import_from_the_dead, 1, NULL)));
}

static void export_too_much(int index)
{
	CUipcMemHandle handle;

	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuIpcGetMemHandle(&handle, move_in(index, 24 * MiB)));
}

SHARED_TEST(an_export_that_would_keep_another_from_waking_is_refused)
{
	pid_t holder = program_start(stay_idle, 0, NULL);

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	ASSERT_EQ(0, program_wait(program_start(export_too_much, 1, NULL)));
	ASSERT_EQ(1, stage_heard("an export is refused"));
	end_all();
	ASSERT_EQ(0, program_wait(holder));
}

TEST_HARNESS_MAIN
