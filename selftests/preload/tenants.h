/* SPDX-License-Identifier: MIT */
/* Programs that several tests use. Each takes a step once it has its memory, and ends at cue 9. */
#ifndef SELFTESTS_PRELOAD_TENANTS_H
#define SELFTESTS_PRELOAD_TENANTS_H

#include "selftests/preload/fixture.h"

#define LAST_CUE 9
#define SHORT_SLICE "BERTH_SHARE_SLICE_MS=100"
/* No test lasts as long. */
#define ENDLESS_SLICE "BERTH_SHARE_SLICE_MS=3000000"
/* The part of its memory that a busy program works on. */
#define HOT 4096

static inline void end_all(void)
{
	store_release(&stage->cue, LAST_CUE);
}

static inline CUdeviceptr move_in(int index, size_t size)
{
	CUdeviceptr ptr;

	use_gpu(0);
	ptr = allocate(size);
	fill(ptr, size, index);
	return ptr;
}

static inline void stay_idle(int index)
{
	CUdeviceptr ptr = move_in(index, MOST);

	step(index);
	AWAIT_CUE(LAST_CUE);
	verify(ptr, MOST, index, 0);
}

/* It is in a driver's call nearly all the time, so no load on the machine makes it seem idle. */
static inline void work_until_the_end(int index, size_t size)
{
	CUdeviceptr hot = move_in(index, HOT), cold = move_in(index, size);
	uint32_t rounds = 0;

	for (; !has_cue(LAST_CUE); rounds++) {
		increment(NULL, hot, HOT);
		MUST(cuda_spin(NULL, 10000000));
		MUST(cuCtxSynchronize());
		step(index);
	}
	verify(hot, HOT, index, rounds);
	verify(cold, size, index, 0);
}

static inline void stay_busy(int index)
{
	work_until_the_end(index, MOST);
}

static inline bool goes_on(int index)
{
	unsigned int steps = steps_of(index);

	return EVENTUALLY(steps_of(index) > steps);
}

static inline bool comes_to(pid_t pid, enum berth_activity activity)
{
	return EVENTUALLY(pool_of(pid).activity == activity);
}

#endif
