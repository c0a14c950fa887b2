// SPDX-License-Identifier: MIT
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "selftests/rocr/rocr.h"

#define SONAME "libhsa-runtime64.so.1"
#define PATIENCE_NS 20000000000

struct rocr rocr;

static const char *conda_library(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/rocm/lib/%s", getenv("BERTH_CLIENTS") ?: "", name);
	return access(path, F_OK) ? NULL : path;
}

/* A sanitizer brings the system's C++ library in, which is too old for conda-forge's ROCr. */
static __attribute__((constructor)) void restart_with_newer_cxx(int argc, char **argv)
{
	const char *newer = conda_library("libstdc++.so.6"), *old = getenv("LD_PRELOAD") ?: "";
	char *preload;

	if (!newer || strstr(old, newer) || !dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD))
		return;
	if (asprintf(&preload, "%s:%s", old, newer) > 0 && !setenv("LD_PRELOAD", preload, 1))
		execv("/proc/self/exe", argv);
	abort();
}

const char *rocr_load(bool from_conda)
{
	const char *path = from_conda ? conda_library(SONAME) : SONAME;

	if (access("/dev/kfd", R_OK | W_OK))
		return "no AMD GPU";
	if (!path)
		return "conda-forge's ROCr is not installed";
	rocr.library = dlopen(path, RTLD_NOW);
	if (!rocr.library) {
		fprintf(stderr, "# %s\n", dlerror());
		abort();
	}
	rocr.recent = hsa(amd_portable_export_dmabuf);
	/* It keeps its signals, queues and cached blocks to the end. */
	if (model_kfd())
		model_kfd()->allow_leaks();
	return NULL;
}

static enum berth_grain grain_of(uint32_t flags)
{
	if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT)
		return BERTH_GRAIN_KERNARG;
	if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED)
		return BERTH_GRAIN_FINE;
	if (flags & ROCR_POOL_EXTENDED_FINE)
		return BERTH_GRAIN_EXTENDED_FINE;
	return flags ? BERTH_GRAIN_COARSE : BERTH_GRAIN_DEFAULT;
}

static hsa_status_t add_pool(hsa_amd_memory_pool_t handle, void *data)
{
	struct rocr_agent *agent = data;
	uint32_t flags = 0;

	if (agent->pool_count == ARRAY_SIZE(agent->pools) ||
	    hsa(amd_memory_pool_get_info)(handle, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags))
		return HSA_STATUS_ERROR;
	agent->pools[agent->pool_count++] = (struct rocr_pool){ handle, grain_of(flags) };
	return HSA_STATUS_SUCCESS;
}

static hsa_status_t add_agent(hsa_agent_t handle, void *unused)
{
	struct rocr_agent *agent = &rocr.agents[rocr.count];
	size_t cpu_count = rocr.count - rocr.gpu_count;
	hsa_device_type_t type;
	uint32_t id;

	if (rocr.count == ARRAY_SIZE(rocr.agents) ||
	    hsa(agent_get_info)(handle, HSA_AGENT_INFO_DEVICE, &type) ||
	    hsa(agent_get_info)(handle, HSA_AGENT_INFO_NODE, &id))
		return HSA_STATUS_ERROR;
	*agent = (struct rocr_agent){ handle, type == HSA_DEVICE_TYPE_GPU };
	/* By its id, which also counts the GPUs that ROCr does not know. */
	agent->node = agent->is_gpu ? BERTH_AMD(id - cpu_count) : BERTH_CPU(id);
	rocr.count++;
	rocr.gpu_count += agent->is_gpu;
	return hsa(amd_agent_iterate_memory_pools)(handle, add_pool, agent);
}

hsa_status_t rocr_start(void)
{
	hsa_status_t status;

	rocr.count = rocr.gpu_count = 0;
	status = hsa(init)() ?: hsa(iterate_agents)(add_agent, NULL);
	rocr.gpus = rocr.agents + rocr.count - rocr.gpu_count;
	return status;
}

const struct rocr_pool *rocr_pool(const struct rocr_agent *agent, enum berth_grain grain)
{
	for_each_pool(pool, agent) {
		if (pool->grain == grain)
			return pool;
	}
	return NULL;
}

hsa_amd_memory_pool_access_t rocr_access(const struct rocr_agent *from,
					 const struct rocr_pool *pool)
{
	hsa_amd_memory_pool_access_t access;

	if (hsa(amd_agent_memory_pool_get_info)(from->handle, pool->handle,
						HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, &access))
		abort();
	return access;
}

bool rocr_first_of_its_kind(const struct rocr_agent *gpu)
{
	char name[64] = "", other[64] = "";
	const struct rocr_agent *first = rocr.gpus;

	hsa(agent_get_info)(gpu->handle, HSA_AGENT_INFO_NAME, name);
	while (!hsa(agent_get_info)(first->handle, HSA_AGENT_INFO_NAME, other) &&
	       strcmp(name, other))
		first++;
	return first == gpu;
}

void *rocr_alloc(const struct rocr_pool *pool, size_t size, uint32_t flags)
{
	void *ptr;

	return hsa(amd_memory_pool_allocate)(pool->handle, size, flags, &ptr) ? NULL : ptr;
}

void *rocr_alloc_host(size_t size)
{
	void *ptr = rocr_alloc(rocr_pool(rocr.agents, BERTH_GRAIN_FINE), size, 0);
	hsa_agent_t gpus[ARRAY_SIZE(rocr.agents)];

	for (size_t i = 0; i < rocr.gpu_count; i++)
		gpus[i] = rocr.gpus[i].handle;
	return ptr && !hsa(amd_agents_allow_access)(rocr.gpu_count, gpus, NULL, ptr) ? ptr : NULL;
}

hsa_status_t rocr_copy(void *dst, const struct rocr_agent *dst_agent, const void *src,
		       const struct rocr_agent *src_agent, size_t size)
{
	hsa_signal_t done;
	hsa_status_t status = hsa(signal_create)(1, 0, NULL, &done);

	if (status)
		return status;
	status = hsa(amd_memory_async_copy)(dst, dst_agent->handle, src, src_agent->handle, size, 0,
					    NULL, done);
	if (!status && hsa(signal_wait_scacquire)(done, HSA_SIGNAL_CONDITION_EQ, 0, PATIENCE_NS,
						  HSA_WAIT_STATE_BLOCKED))
		return HSA_STATUS_ERROR;
	return hsa(signal_destroy)(done) ?: status;
}
