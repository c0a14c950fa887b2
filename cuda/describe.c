// SPDX-License-Identifier: MIT
/* Which kinds of memory a GPU has, and how each is obtained. */
#include <stdlib.h>

#include "cuda/memory.h"
#include "lib/base/fork.h"
#include "numa/numa.h"

#define COMMON_FLAGS (BERTH_POOL_STRICT | BERTH_POOL_DEDICATED)
#define VMM_CAPS (BERTH_CAP_READ_ONLY | BERTH_CAP_EVICT | BERTH_CAP_STREAMS | BERTH_CAP_VM)
#define CPU_CAPS (BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT)

/* Whether the driver allocates on one NUMA node. Only CUDA does on any. */
struct host_verdict {
	struct list link;
	int numa_id;
	CUmemAllocationHandleType handle_types;
	bool works;
};

DEFINE_GLOBAL_LOCK(verdicts_lock, RANK_LEAF);
static DEFINE_LIST(verdicts);

uint64_t gpu_pool_flags(const struct gpu_device *gpu, enum berth_memory memory)
{
	switch (memory) {
	case BERTH_MEMORY_DEVICE:
		return COMMON_FLAGS | (gpu->has_fd ? BERTH_POOL_EXPORTABLE : 0) |
		       (gpu->has_rdma ? BERTH_POOL_RDMA : 0);
	case BERTH_MEMORY_HOST:
		return COMMON_FLAGS | BERTH_POOL_EXPORTABLE | BERTH_POOL_RDMA;
	default:
		return COMMON_FLAGS;
	}
}

CUmemAllocationProp gpu_properties(const struct gpu_device *gpu, const struct memory_spec *spec)
{
	CUmemAllocationProp prop = { .type = CU_MEM_ALLOCATION_TYPE_PINNED };

	if (spec->flags & BERTH_POOL_EXPORTABLE)
		prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	if (spec_memory(spec) == BERTH_MEMORY_DEVICE) {
		prop.location = (CUmemLocation){ CU_MEM_LOCATION_TYPE_DEVICE, gpu->device };
		prop.allocFlags.gpuDirectRDMACapable = !!(spec->flags & BERTH_POOL_RDMA);
	} else {
		prop.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
		prop.location.id = BERTH_NODE_INDEX(placement_node(spec->placement));
	}
	return prop;
}

int gpu_granules(const struct gpu_device *gpu, const CUmemAllocationProp *prop, size_t *least,
		 size_t *best)
{
	const struct calls *calls = &gpu->driver->calls;
	CUresult result;

	result = calls->MemGetAllocationGranularity(least, prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
	if (!result)
		result = calls->MemGetAllocationGranularity(best, prop,
							    CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
	return gpu_try(gpu, result, "read the granularity of its memory");
}

static int check_spec(const struct gpu_device *gpu, const struct memory_spec *spec)
{
	static const char *const flag_names[] = { "STRICT",	"DEDICATED",  "EXPORTABLE",
						  "EXECUTABLE", "CONTIGUOUS", "UNCACHED",
						  "RDMA" };
	static const char *const memory_names[] = { "device", "host", "shared" };
	enum berth_memory memory = spec_memory(spec);
	bool coarse = spec->memory == BERTH_MEMORY_DEVICE;
	uint64_t refused = spec->flags & ~gpu_pool_flags(gpu, memory);

	if (refused) {
		size_t bit = __builtin_ctzll(refused);

		return fail(-EOPNOTSUPP, "%s: %s has no BERTH_POOL_%s for %s memory; drop the flag",
			    node_text(spec->node).s, gpu->driver->vendor->name,
			    bit < ARRAY_SIZE(flag_names) ? flag_names[bit] : "*",
			    memory_names[memory]);
	}
	/* Memory that migrates to the host keeps the grain that it was asked with. */
	if (spec->grain && !node_is_cpu(spec->node) &&
	    spec->grain != (coarse ? BERTH_GRAIN_COARSE : BERTH_GRAIN_FINE))
		return fail(
			-EOPNOTSUPP, "%s: its %s memory is %s-grained only; ask for the default",
			node_text(spec->node).s, memory_names[memory], coarse ? "coarse" : "fine");
	return 0;
}

/* RDMA libraries register only the one mapping that cuMemGetAddressRange finds at a pointer. */
static bool needs_one_handle(const struct memory_spec *spec)
{
	return spec->flags & BERTH_POOL_RDMA;
}

static int describe_device(const struct gpu_device *gpu, const struct memory_spec *spec,
			   struct memory_traits *traits)
{
	const struct gpu_vendor *vendor = gpu->driver->vendor;
	CUmemAllocationProp prop = gpu_properties(gpu, spec);

	if (!gpu->has_vmm)
		return fail(
			-EOPNOTSUPP,
			"%s: %s has no virtual memory management on this GPU; update the driver, or use host memory",
			node_text(gpu->node).s, vendor->name);
	traits->caps = VMM_CAPS | BERTH_CAP_MIGRATE;
	if (vendor->always_writable)
		traits->caps &= ~BERTH_CAP_READ_ONLY;
	/* An eviction would free nothing, and the restore would need the memory a second time. */
	if (gpu->driver->never_frees)
		traits->caps &= ~BERTH_CAP_EVICT;
	if (gpu->has_host_numa)
		traits->caps |= BERTH_CAP_MIGRATE_HOST;
	if (spec->flags & BERTH_POOL_EXPORTABLE)
		traits->caps |= BERTH_CAP_EXPORT;
	traits->whole_blocks = vendor->single_mappings || needs_one_handle(spec);
	traits->counts_as_host = gpu->is_integrated;
	return gpu_granules(gpu, &prop, &traits->granule, &traits->best_granule);
}

static int describe_managed(const struct gpu_device *gpu, struct memory_traits *traits)
{
	if (!gpu->has_managed)
		return fail(-EOPNOTSUPP, "%s has no managed memory; use BERTH_MEMORY_HOST",
			    node_text(gpu->node).s);
	traits->caps = CPU_CAPS | BERTH_CAP_STREAMS;
	if (gpu->has_prefetch)
		traits->caps |= BERTH_CAP_PREFETCH | BERTH_CAP_MIGRATE | BERTH_CAP_MIGRATE_HOST;
	traits->granule = CHUNK_STEP;
	traits->best_granule = CHUNK_STEP;
	traits->whole_blocks = true;
	traits->counts_as_host = true;
	return 0;
}

/* Returns whether the node worked, or -ENOENT if it has not been tried. */
static int verdict_find(const CUmemAllocationProp *prop)
{
	struct host_verdict *verdict;
	int works = -ENOENT;

	pthread_mutex_lock(&verdicts_lock);
	list_for_each_entry(verdict, &verdicts, link) {
		if (verdict->numa_id == prop->location.id &&
		    verdict->handle_types == prop->requestedHandleTypes)
			works = verdict->works;
	}
	pthread_mutex_unlock(&verdicts_lock);
	return works;
}

static void verdict_keep(const CUmemAllocationProp *prop, bool works)
{
	struct host_verdict *verdict = malloc(sizeof(*verdict));

	/* Without a record, the node is tried again next time. */
	if (!verdict)
		return;
	verdict->numa_id = prop->location.id;
	verdict->handle_types = prop->requestedHandleTypes;
	verdict->works = works;
	pthread_mutex_lock(&verdicts_lock);
	list_add(&verdict->link, &verdicts);
	pthread_mutex_unlock(&verdicts_lock);
}

/*
 * 1 if the driver allocates on the NUMA node of @prop, 0 if it never will, or a transient
 * error. No attribute tells: the driver refuses a node without CPUs, and all of them under some
 * seccomp filters.
 */
static int host_numa_works(struct gpu_device *gpu, const CUmemAllocationProp *prop)
{
	CUmemGenericAllocationHandle handle;
	struct scope scope;
	CUresult result;
	int ret = verdict_find(prop);

	if (ret != -ENOENT)
		return ret;
	ret = scope_enter(&scope, gpu);
	if (ret)
		return ret;
	result = scope.calls->MemCreate(&handle, CHUNK_STEP, prop, 0);
	if (!result)
		leftover_undo(&scope, LEFTOVER_HANDLE, handle, 0);
	scope_leave(&scope);
	if (result && result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_NOT_SUPPORTED)
		return gpu_fail(gpu, result, "pin host memory on cpu%d", prop->location.id);
	verdict_keep(prop, !result);
	return !result;
}

/* Each block stays inside one registration, since the driver refuses a copy across two. */
static int describe_host_pages(const struct gpu_device *gpu, const struct memory_spec *spec,
			       struct memory_traits *traits)
{
	struct memory_spec pages = *spec;
	int ret;

	if (node_is_cpu(spec->node))
		return fail(
			-EOPNOTSUPP,
			"%s cannot put pages of %s at a GPU's addresses: that takes CUDA 12.2, a NUMA node with CPUs, and default pages; evict the pool instead",
			gpu->driver->vendor->name, node_text(spec->node).s);
	if (!gpu->has_registration)
		return fail(-EOPNOTSUPP, "%s cannot use host pages; use device memory",
			    node_text(gpu->node).s);
	pages.flags &= ~BERTH_POOL_RDMA;
	ret = host_backend.describe(&pages, traits);
	if (ret)
		return ret;
	traits->caps &= CPU_CAPS | BERTH_CAP_EVICT | BERTH_CAP_EXPORT;
	traits->caps |= BERTH_CAP_STREAMS;
	traits->whole_blocks = true;
	return 0;
}

static int describe_host(struct gpu_device *gpu, const struct memory_spec *spec,
			 struct memory_traits *traits)
{
	CUmemAllocationProp prop = gpu_properties(gpu, spec);
	int works = 0;

	if (gpu->has_host_numa && placement_is_plain(spec->placement))
		works = host_numa_works(gpu, &prop);
	/* For a new pool the host's own pages will do, whatever the driver's reason. */
	if (works < 0 && node_is_cpu(spec->node))
		return works;
	if (works <= 0) {
		traits->passing_error = works;
		return describe_host_pages(gpu, spec, traits);
	}
	traits->caps = VMM_CAPS | CPU_CAPS | BERTH_CAP_MIGRATE | BERTH_CAP_MIGRATE_HOST;
	if (spec->flags & BERTH_POOL_EXPORTABLE)
		traits->caps |= BERTH_CAP_EXPORT;
	traits->whole_blocks = needs_one_handle(spec);
	traits->counts_as_host = true;
	return gpu_granules(gpu, &prop, &traits->granule, &traits->best_granule);
}

int gpu_describe(struct gpu_vendor *vendor, const struct memory_spec *spec,
		 struct memory_traits *traits)
{
	struct gpu_device *gpu;
	int ret = gpu_find(vendor, spec->node, &gpu);

	if (!ret)
		ret = check_spec(gpu, spec);
	if (ret)
		return ret;
	traits->backend = vendor->backend;
	switch (spec_memory(spec)) {
	case BERTH_MEMORY_DEVICE:
		return describe_device(gpu, spec, traits);
	case BERTH_MEMORY_HOST:
		return describe_host(gpu, spec, traits);
	default:
		return describe_managed(gpu, traits);
	}
}
