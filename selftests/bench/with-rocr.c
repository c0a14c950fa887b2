// SPDX-License-Identifier: MIT
/* ROCr's memory pools. Kinds: vram, pinned. */
#include <hsa/hsa_ext_amd.h>

#include "selftests/bench/workloads.h"

static hsa_amd_memory_pool_t pool;

static hsa_status_t first_allocatable(hsa_amd_memory_pool_t candidate, void *unused)
{
	bool allowed = false;

	hsa_amd_memory_pool_get_info(candidate, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED,
				     &allowed);
	if (!allowed)
		return HSA_STATUS_SUCCESS;
	pool = candidate;
	return HSA_STATUS_INFO_BREAK;
}

static hsa_status_t first_of_type(hsa_agent_t agent, void *wanted)
{
	hsa_device_type_t type;

	hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
	if (type != *(hsa_device_type_t *)wanted)
		return HSA_STATUS_SUCCESS;
	return hsa_amd_agent_iterate_memory_pools(agent, first_allocatable, NULL);
}

static void start(const char *kind)
{
	hsa_device_type_t type = strcmp(kind, "vram") ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU;

	require(hsa_init() == HSA_STATUS_SUCCESS, "hsa_init()");
	require(hsa_iterate_agents(first_of_type, &type) == HSA_STATUS_INFO_BREAK,
		"finding a pool");
}

static inline void *take(size_t size)
{
	void *ptr;

	return hsa_amd_memory_pool_allocate(pool, size, 0, &ptr) ? NULL : ptr;
}

static inline void give(void *ptr)
{
	require(!hsa_amd_memory_pool_free(ptr), "hsa_amd_memory_pool_free()");
}

static inline bool finds(char *inside, char *base)
{
	static hsa_amd_pointer_info_t info;

	info.size = sizeof(info);
	return !hsa_amd_pointer_info(inside, &info, NULL, NULL, NULL) &&
	       info.agentBaseAddress == base;
}

static uint64_t held(void)
{
	return model_kfd() ? model_kfd()->held(0) : 0;
}
