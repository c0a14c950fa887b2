// SPDX-License-Identifier: MIT
/* ROCr's GPUs, each matched to an amd node by KFD's id, and the gate's device for each in use. */
#include <pthread.h>
#include <stdio.h>

#include <berth/kfd.h>

#include "preload/hsa/front.h"

/* The ioctl minor version of Linux 6.4. */
#define KFD_EXPORTS_SINCE 12

/* An entry keeps its GPU, and so its pool, from one hsa_init() to the next. */
static struct rocm_gpu gpus[GATE_DEVICES_MAX];
static unsigned int nr_gpus;
static uint64_t cpu_agent;

static bool is_of_type(uint64_t agent, uint32_t wanted)
{
	uint32_t type;

	return !rocr.agent_get_info(agent, ROCR_AGENT_DEVICE, &type) && type == wanted;
}

static enum rocr_status add_pool(uint64_t pool, void *data)
{
	struct rocm_gpu *gpu = data;
	uint32_t segment, flags, access = 0;

	if (rocr.amd_memory_pool_get_info(pool, ROCR_POOL_SEGMENT, &segment) ||
	    segment != ROCR_SEGMENT_GLOBAL || gpu->nr_pools == MAX_POOLS_PER_GPU ||
	    rocr.amd_memory_pool_get_info(pool, ROCR_POOL_GLOBAL_FLAGS, &flags))
		return ROCR_SUCCESS;
	gpu->pools[gpu->nr_pools++] = pool;
	if (flags != ROCR_COARSE_GRAINED)
		return ROCR_SUCCESS;
	gpu->coarse_pool = pool;
	rocr.amd_agent_memory_pool_get_info(cpu_agent, pool, ROCR_POOL_ACCESS, &access);
	gpu->large_bar = access;
	return ROCR_SUCCESS;
}

/* ROCr lists the CPUs first. */
static enum rocr_status add_agent(uint64_t agent, void *unused __maybe_unused)
{
	struct rocm_gpu *gpu = gpus;
	uint32_t gpu_id;

	if (!cpu_agent && is_of_type(agent, ROCR_DEVICE_CPU))
		cpu_agent = agent;
	if (!is_of_type(agent, ROCR_DEVICE_GPU))
		return ROCR_SUCCESS;
	if (rocr.agent_get_info(agent, ROCR_AGENT_DRIVER_UID, &gpu_id))
		gate_die(
			"cannot share the GPU: ROCr does not tell which GPU of the driver's it is");
	while (gpu < gpus + nr_gpus && gpu->gpu_id != gpu_id)
		gpu++;
	if (gpu == gpus + GATE_DEVICES_MAX)
		gate_die("cannot share more than %d GPUs; set ROCR_VISIBLE_DEVICES",
			 GATE_DEVICES_MAX);
	nr_gpus += gpu == gpus + nr_gpus;
	gpu->agent = agent;
	gpu->gpu_id = gpu_id;
	return rocr.amd_agent_iterate_memory_pools(agent, add_pool, gpu);
}

void agents_load(void)
{
	cpu_agent = 0;
	for (struct rocm_gpu *gpu = gpus; gpu < gpus + nr_gpus; gpu++)
		gpu->agent = gpu->coarse_pool = gpu->nr_pools = 0;
	if (rocr.iterate_agents(add_agent, NULL))
		gate_die("cannot share the GPU: ROCr does not list its agents");
}

struct rocm_gpu *gpu_at(unsigned int index)
{
	return index < nr_gpus ? &gpus[index] : NULL;
}

struct rocm_gpu *gpu_of_agent(uint64_t agent)
{
	for (struct rocm_gpu *gpu = gpus; gpu < gpus + nr_gpus; gpu++)
		if (gpu->agent == agent)
			return gpu;
	return NULL;
}

struct rocm_gpu *gpu_of_pool(uint64_t pool)
{
	for (struct rocm_gpu *gpu = gpus; gpu < gpus + nr_gpus; gpu++)
		for (unsigned int i = 0; i < gpu->nr_pools; i++)
			if (gpu->pools[i] == pool)
				return gpu;
	return NULL;
}

/* The topology would tell too, but reading it starts every runtime, and HIP may be starting now. */
int gpu_node(struct rocm_gpu *gpu)
{
	BERTH_OPTS(berth_kfd_info, info);
	int node = load_relaxed(&gpu->node);

	for (int index = 0; !node; index++) {
		if (berth_kfd_info(BERTH_AMD(index), &info))
			gate_die("cannot share the GPU: %s", berth_last_error());
		if (info.gpu_id == gpu->gpu_id)
			node = BERTH_AMD(index);
	}
	store_relaxed(&gpu->node, node);
	return node;
}

enum rocr_status gpus_among(const uint64_t *agents, size_t count, uint64_t *found)
{
	*found = 0;
	for (size_t i = 0; i < count; i++) {
		const struct rocm_gpu *gpu = gpu_of_agent(agents[i]);

		if (gpu)
			*found |= gpu_bit(gpu);
		else if (!is_of_type(agents[i], ROCR_DEVICE_CPU))
			return ROCR_INVALID_AGENT;
	}
	return ROCR_SUCCESS;
}

size_t nodes_of_gpus(uint64_t bits, int *nodes)
{
	size_t count = 0;

	for (; bits; bits &= bits - 1)
		nodes[count++] = gpu_node(&gpus[__builtin_ctzll(bits)]);
	return count;
}

static void drain(void)
{
	queues_drain();
	spares_drop();
}

static int before_open(void)
{
	int ret = mappings_put_back();

	if (ret)
		return ret;
	faults_note_turn();
	queues_acquire();
	return 0;
}

/* As ROCr's device memory is, the pool is executable, and open to the CPU where that can be. */
static struct gate_device *add_device(struct rocm_gpu *gpu)
{
	static const struct gate_front front = { .drain = drain,
						 .before_evict = mappings_withdraw,
						 .before_open = before_open };
	static const int cpu = BERTH_CPU(0);
	BERTH_OPTS(berth_pool_opts, like, .flags = BERTH_POOL_EXECUTABLE, .peers = &cpu,
		   .peer_count = gpu->large_bar);
	BERTH_OPTS(berth_kfd_info, info);
	uint32_t domain = 0, location = 0;
	char pci[32];

	rocr.agent_get_info(gpu->agent, ROCR_AGENT_DOMAIN, &domain);
	rocr.agent_get_info(gpu->agent, ROCR_AGENT_BDFID, &location);
	snprintf(pci, sizeof(pci), "%04x:%02x:%02x.%x", domain, location >> 8 & 0xff,
		 location >> 3 & 0x1f, location & 7);
	gpu->can_export =
		!berth_kfd_info(gpu_node(gpu), &info) && info.ioctl_minor >= KFD_EXPORTS_SINCE;
	gate_start(&front);
	if (gpu->large_bar)
		faults_start();
	return gate_add_device(gpu_node(gpu), pci, &like);
}

struct gate_device *gpu_device(struct rocm_gpu *gpu)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	if (likely(load_acquire(&gpu->device)))
		return gpu->device;
	pthread_mutex_lock(&lock);
	if (!gpu->device)
		store_release(&gpu->device, add_device(gpu));
	pthread_mutex_unlock(&lock);
	return gpu->device;
}

/* Free memory is what the program could have once the others have slept. */
static enum rocr_status agent_get_info(uint64_t agent, uint32_t attribute, void *value)
{
	struct rocm_gpu *gpu = attribute == ROCR_AGENT_MEMORY_AVAIL ? gpu_of_agent(agent) : NULL;

	if (!gpu || !value || gate_forked)
		return rocr.agent_get_info(agent, attribute, value);
	spares_drop();
	return status_of(gate_free_memory(gpu_device(gpu), value));
}

void hook_agents(struct rocr_calls *hooks)
{
	hooks->agent_get_info = agent_get_info;
}
