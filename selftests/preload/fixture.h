/* SPDX-License-Identifier: MIT */
/* The fixture of these tests. Each GPU has 64 MiB, and a context takes 2 MiB of that. */
#ifndef SELFTESTS_PRELOAD_FIXTURE_H
#define SELFTESTS_PRELOAD_FIXTURE_H

#include "selftests/cuda/kernels.h"
#include "selftests/lib/harness.h"
#include "selftests/preload/program.h"

/* One such program fits on a GPU, and two do not. */
#define MOST (40 * MiB)

FIXTURE(shared)
{
	int unused;
};

FIXTURE_SETUP(shared)
{
	if (!getenv("BERTH_SHARE_JOB") || !model_cuda())
		SKIP(return, "it needs the CUDA model, and \"berth run --share\"");
	stage_open();
}

FIXTURE_TEARDOWN(shared)
{
	stage_close();
}

#define SHARED_TEST(name) TEST_F_TIMEOUT(shared, name, 240)

/* A test that is one program. */
#define PROGRAM_TEST(name)                                                \
	static void name(int index);                                      \
	SHARED_TEST(name)                                                 \
	{                                                                 \
		ASSERT_EQ(0, program_wait(program_start(name, 0, NULL))); \
	}                                                                 \
	static void name(int index)

static inline void increment(CUstream stream, CUdeviceptr ptr, size_t size)
{
	MUST(cuda_increment(stream, (void *)ptr, size / sizeof(uint32_t)));
}

static inline CUstream new_stream(void)
{
	CUstream stream;

	MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	return stream;
}

#endif
