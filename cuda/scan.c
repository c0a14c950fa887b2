// SPDX-License-Identifier: MIT
/* The GPUs in a topology. It creates no context, as each would take memory from its GPU. */
#include <string.h>

#include "cuda/memory.h"
#include "lib/driver/topology.h"

static uint64_t number(const struct gpu_device *gpu, CUdevice_attribute attribute)
{
	int value;

	if (gpu->driver->vendor->attribute(gpu, attribute, &value) || value < 0)
		return BERTH_UNKNOWN;
	return value;
}

static int name_node(const struct gpu_device *gpu, struct topology *topology,
		     struct berth_node_info *node)
{
	uint64_t major = number(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
	uint64_t minor = number(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
	const struct calls *calls = &gpu->driver->calls;
	char product[256] = "";
	CUuuid uuid;

	if (major != BERTH_UNKNOWN && minor != BERTH_UNKNOWN) {
		node->target = topology_text(topology, "sm_%d%d", (int)major, (int)minor);
		if (!node->target)
			return fail_no_metadata();
	}
	if (!calls->DeviceGetName(product, sizeof(product) - 1, gpu->device) && *product) {
		node->product = topology_text(topology, "%s", product);
		if (!node->product)
			return fail_no_metadata();
	}
	if (!calls->DeviceGetUuid(&uuid, gpu->device)) {
		uint64_t halves[2];

		memcpy(halves, &uuid, sizeof(halves));
		node->unique_id = halves[0] ^ halves[1];
	}
	node->pci = topology_text(topology, "%s", gpu->pci);
	return node->pci ? 0 : fail_no_metadata();
}

static struct berth_region_info *add_region(const struct gpu_device *gpu, struct topology *topology,
					    enum berth_memory memory, bool allocatable)
{
	struct berth_region_info *region = topology_add_region(topology, gpu->node);
	bool own = memory == BERTH_MEMORY_DEVICE;

	if (!region)
		return NULL;
	region->heap = own ? BERTH_HEAP_VRAM_PRIVATE : BERTH_HEAP_SYSTEM;
	region->memory = memory;
	region->grain = own ? BERTH_GRAIN_COARSE : BERTH_GRAIN_FINE;
	region->flags = allocatable ? BERTH_REGION_ALLOCATABLE : 0;
	region->pool_flags = allocatable ? gpu_pool_flags(gpu, memory) : 0;
	region->granule = CHUNK_STEP;
	region->alignment = CHUNK_STEP;
	return region;
}

static int add_regions(const struct gpu_device *gpu, struct topology *topology,
		       struct berth_node_info *node)
{
	CUmemAllocationProp prop = gpu_properties(gpu, &(struct memory_spec){ .node = gpu->node });
	struct berth_region_info *own =
		add_region(gpu, topology, BERTH_MEMORY_DEVICE, gpu->has_vmm);
	uint64_t khz = number(gpu, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
	size_t least, best;

	if (!own)
		return fail_no_metadata();
	own->physical_size = node->memory_bytes;
	own->max_alloc = node->memory_bytes;
	own->bus_width = number(gpu, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
	if (khz != BERTH_UNKNOWN)
		own->clock_mhz = khz / 1000;
	if (gpu->has_vmm && !gpu_granules(gpu, &prop, &least, &best)) {
		own->granule = least;
		own->alignment = least;
	}
	if (gpu->has_registration && !add_region(gpu, topology, BERTH_MEMORY_HOST, true))
		return fail_no_metadata();
	if (gpu->has_managed && !add_region(gpu, topology, BERTH_MEMORY_SHARED, true))
		return fail_no_metadata();
	return 0;
}

static int add_gpu(struct gpu_device *gpu, struct topology *topology)
{
	const struct driver *driver = gpu->driver;
	struct berth_node_info *node = topology_add_node(topology, gpu->node);
	uint64_t unused, total;
	size_t size;
	int ret;

	if (!node)
		return fail_no_metadata();
	node->driver_id = gpu_index(gpu);
	if (gpu->near >= 0)
		node->near = BERTH_CPU(gpu->near);
	if (gpu->is_integrated)
		node->flags |= BERTH_NODE_APU;
	if (!driver->calls.DeviceTotalMem(&size, gpu->device))
		node->memory_bytes = size;
	if (load_acquire(&gpu->context) &&
	    !driver->vendor->backend->available(gpu->node, &unused, &total))
		node->free_bytes = unused;
	ret = name_node(gpu, topology, node);
	return ret ? ret : add_regions(gpu, topology, node);
}

/* Without @to_own, @from reaches the host and managed memory of @to, but not its own. */
static int add_link(struct topology *topology, int from, int to, bool to_own)
{
	struct berth_link_info *link = topology_add_link(topology, from, to);

	if (!link)
		return fail_no_metadata();
	link->reach = node_is_cpu(from) ? BERTH_REACH_ALWAYS : BERTH_REACH_ON_REQUEST;
	link->type = to_own && !node_is_cpu(to) ? BERTH_LINK_PEER : BERTH_LINK_PCIE;
	if (!to_own)
		topology_link_deny(link, BERTH_GRAIN_COARSE);
	return 0;
}

static int add_links(const struct gpu_device *gpu, struct topology *topology)
{
	const struct driver *driver = gpu->driver;
	int ret = 0;

	for (size_t i = 0; i < topology_count(topology) && !ret; i++) {
		int cpu = topology_node_at(topology, i)->node;

		if (!node_is_cpu(cpu))
			continue;
		ret = add_link(topology, cpu, gpu->node, false);
		if (!ret && gpu->has_registration)
			ret = add_link(topology, gpu->node, cpu, true);
	}
	for (int i = 0; i < driver->gpu_count && !ret; i++) {
		bool peer;

		if (i == gpu_index(gpu))
			continue;
		ret = gpu_reaches(gpu, &driver->gpus[i], &peer);
		if (!ret)
			ret = add_link(topology, gpu->node, driver->gpus[i].node, peer);
	}
	return ret;
}

int gpu_scan(struct gpu_vendor *vendor, struct topology *topology)
{
	struct driver *driver;
	int ret = driver_start(vendor, &driver);

	if (ret)
		return ret == -ENOENT ? 0 : ret;
	for (int i = 0; i < driver->gpu_count && !ret; i++)
		ret = add_gpu(&driver->gpus[i], topology);
	for (int i = 0; i < driver->gpu_count && !ret; i++)
		ret = add_links(&driver->gpus[i], topology);
	return ret;
}
