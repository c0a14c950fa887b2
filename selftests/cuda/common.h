/* SPDX-License-Identifier: MIT */
/* What the tests of the CUDA and HIP back ends share. */
#ifndef SELFTESTS_CUDA_COMMON_H
#define SELFTESTS_CUDA_COMMON_H

#include <sys/wait.h>

#include "selftests/cuda/gpu.h"
#include "selftests/lib/harness.h"

#define CUDA0 BERTH_CUDA(0)
#define CUDA1 BERTH_CUDA(1)

#define OPTS(...) (&(struct berth_pool_opts){ .sz = sizeof(struct berth_pool_opts), __VA_ARGS__ })

/* A driver call succeeds. */
#define ASSERT_CU(call) ASSERT_EQ(0, (int)(call))

/* Neither starts the driver, so a test can still set the model's quirks or fork. */
#define REQUIRE_MODEL()                                       \
	do {                                                  \
		if (!model_cuda())                            \
			SKIP(return, "needs the CUDA model"); \
	} while (0)

#define SET_ON_MODEL(key, value)                                     \
	do {                                                         \
		if (model_cuda())                                    \
			ASSERT_EQ(0, model_cuda()->set(key, value)); \
	} while (0)

#define REQUIRE_GPUS(count)                                        \
	do {                                                       \
		if (cuda_gpu_count() < (count))                    \
			SKIP(return, "needs %d CUDA GPUs", count); \
	} while (0)

static inline struct model_counts held_by(const struct model_control *model)
{
	struct model_counts counts;

	model->counts(&counts);
	return counts;
}

static inline uint64_t caps_of(struct berth_pool *pool)
{
	struct berth_pool_info info = { .sz = sizeof(info) };

	return berth_pool_info(pool, &info) ? 0 : info.caps;
}

static inline struct berth_evict_info evict_info(struct berth_pool *pool)
{
	struct berth_evict_info info = { .sz = sizeof(info) };

	if (berth_pool_evict_info(pool, &info))
		abort();
	return info;
}

static inline bool ends_well(pid_t child)
{
	int status;

	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

/* Properties for cuMemCreate, and the two other calls that take a struct. */
#define MEMORY_AT(kind, index, ...) \
	(&(CUmemAllocationProp){    \
		.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = { kind, index }, __VA_ARGS__ })
#define MEMORY_ON(gpu, ...) MEMORY_AT(CU_MEM_LOCATION_TYPE_DEVICE, gpu, __VA_ARGS__)
#define ACCESS_FOR(gpu, flags) (&(CUmemAccessDesc){ { CU_MEM_LOCATION_TYPE_DEVICE, gpu }, flags })
#define READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE

#endif
