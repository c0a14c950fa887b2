/* SPDX-License-Identifier: MIT */
/* AMD's runtime, loaded while a test runs, so that one binary serves each of its builds. */
#ifndef SELFTESTS_ROCR_ROCR_H
#define SELFTESTS_ROCR_ROCR_H

#include <hsa/hsa_ext_amd.h>

#include "selftests/lib/test.h"
#include "models/control.h"

/* Newer than Debian 12's header. */
hsa_status_t hsa_amd_portable_export_dmabuf(const void *ptr, size_t size, int *dmabuf,
					    uint64_t *offset);
#define ROCR_POOL_EXTENDED_FINE 8
#define ROCR_ALLOC_CONTIGUOUS 2

/* hsa(init)() calls the loaded library's hsa_init(). */
#define hsa(name) ((__typeof__(&hsa_##name))dlsym(rocr.library, "hsa_" #name))

struct rocr_pool {
	hsa_amd_memory_pool_t handle;
	enum berth_grain grain; /* BERTH_GRAIN_DEFAULT: it is LDS */
};

struct rocr_agent {
	hsa_agent_t handle;
	bool is_gpu;
	int node; /* what Berth should call it */
	size_t pool_count;
	struct rocr_pool pools[8];
};

extern struct rocr {
	void *library;
	bool recent; /* of ROCm 5.6 or later */
	/* CPUs, then the GPUs whose target this build knows. */
	struct rocr_agent agents[256], *gpus;
	size_t count, gpu_count;
} rocr;

#define for_each_agent(agent)                                                                \
	for (const struct rocr_agent *agent = rocr.agents; agent < rocr.agents + rocr.count; \
	     agent++)
#define for_each_gpu(gpu) \
	for (const struct rocr_agent *gpu = rocr.gpus; gpu < rocr.gpus + rocr.gpu_count; gpu++)
#define for_each_pool(pool, agent)                          \
	for (const struct rocr_pool *pool = (agent)->pools; \
	     pool < (agent)->pools + (agent)->pool_count; pool++)

/* The distribution's build, or conda-forge's. NULL, or why it is not to be had. */
const char *rocr_load(bool from_conda);
/* hsa_init(), and a look at the agents. */
hsa_status_t rocr_start(void);

const struct rocr_pool *rocr_pool(const struct rocr_agent *agent, enum berth_grain grain);
hsa_amd_memory_pool_access_t rocr_access(const struct rocr_agent *from,
					 const struct rocr_pool *pool);
/* Whether no earlier GPU is of the same target. */
bool rocr_first_of_its_kind(const struct rocr_agent *gpu);

/* These two give NULL on failure. The second's memory is open to all GPUs. */
void *rocr_alloc(const struct rocr_pool *pool, size_t size, uint32_t flags);
void *rocr_alloc_host(size_t size);
/* hsa_amd_memory_async_copy(), and the wait for it. */
hsa_status_t rocr_copy(void *dst, const struct rocr_agent *dst_agent, const void *src,
		       const struct rocr_agent *src_agent, size_t size);

/* Gives fixture @name a variant for each build. */
#define ROCR_VARIANTS(name)                         \
	FIXTURE_VARIANT(name)                       \
	{                                           \
		bool from_conda;                    \
	};                                          \
	FIXTURE_VARIANT_ADD(name, system){ false }; \
	FIXTURE_VARIANT_ADD(name, conda)            \
	{                                           \
		true                                \
	}

/* For a FIXTURE_SETUP. */
#define REQUIRE_ROCR(from_conda)                            \
	do {                                                \
		const char *absent = rocr_load(from_conda); \
		if (absent)                                 \
			SKIP(return, "%s", absent);         \
	} while (0)

#define START_ROCR()                                                        \
	do {                                                                \
		ASSERT_EQ(HSA_STATUS_SUCCESS, rocr_start());                \
		if (!rocr.gpu_count && !rocr.recent)                        \
			SKIP(return, "this ROCr is older than these GPUs"); \
		ASSERT_LT(0, rocr.gpu_count);                               \
	} while (0)

#endif
