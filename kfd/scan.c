// SPDX-License-Identifier: MIT
/* AMD GPUs in a topology, with the regions and access rules that ROCr gives them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kfd/kfd.h"
#include "lib/base/addresses.h"
#include "lib/driver/node.h"
#include "lib/base/sysfs.h"
#include "lib/driver/topology.h"

#define GPU_PAGE_SIZE (4 * KiB)
#define COMMON_POOL_FLAGS \
	(BERTH_POOL_STRICT | BERTH_POOL_DEDICATED | BERTH_POOL_EXECUTABLE | BERTH_POOL_UNCACHED)

struct scan {
	struct topology *topology;
	const char *root;
	const struct kfd_machine *machine;
	/* What only /dev/kfd tells. Without it, @fd is negative and the rest zero. */
	int fd;
	unsigned int minor;
	bool xnack;
	struct kfd_process_device_apertures *apertures;
	int aperture_count;
};

static uint64_t known(uint64_t value)
{
	return value ? value : BERTH_UNKNOWN;
}

/* With no driver to ask, the hardware alone decides. */
static bool driver_has(const struct scan *scan, unsigned int minor)
{
	return scan->fd < 0 || kfd_minor_has(scan->minor, minor);
}

static int add_system_region(const struct scan *scan, int node, enum berth_grain grain)
{
	const struct berth_region_info *first = topology_region_at(scan->topology, node, 0);
	struct berth_region_info *region = topology_add_region(scan->topology, node);

	if (!region)
		return fail_no_metadata();
	if (first)
		*region = *first;
	else
		region->pool_flags = COMMON_POOL_FLAGS | BERTH_POOL_EXPORTABLE | BERTH_POOL_RDMA;
	region->heap = BERTH_HEAP_SYSTEM;
	region->memory = BERTH_MEMORY_HOST;
	region->grain = grain;
	region->flags = BERTH_REGION_ALLOCATABLE;
	return 0;
}

/* The host back end has listed the node and its regions, unless a capture has no NUMA tree. */
static int add_cpu(const struct scan *scan, const struct kfd_node *cpu)
{
	static const enum berth_grain grains[] = { BERTH_GRAIN_FINE, BERTH_GRAIN_KERNARG,
						   BERTH_GRAIN_COARSE, BERTH_GRAIN_EXTENDED_FINE };
	int node = BERTH_CPU(cpu->numa), ret = 0;
	struct berth_node_info *info = topology_find_node(scan->topology, node);

	if (!info && scan->root) {
		info = topology_add_node(scan->topology, node);
		if (!info)
			return fail_no_metadata();
		info->near = node;
		info->flags = BERTH_NODE_ALLOWED;
	}
	if (!info || !info->memory_bytes)
		return 0;
	if (info->memory_bytes == BERTH_UNKNOWN)
		info->memory_bytes = known(cpu->memory_bytes);
	for (size_t i = info->region_count; i < ARRAY_SIZE(grains) && !ret; i++)
		ret = add_system_region(scan, node, grains[i]);
	for (size_t i = 0; i < info->region_count; i++) {
		struct berth_region_info *region = topology_region_at(scan->topology, node, i);

		region->physical_size = region->max_alloc = info->memory_bytes;
		region->bus_width = known(cpu->bus_width);
		region->clock_mhz = known(cpu->clock_mhz);
	}
	return ret;
}

static const struct kfd_process_device_apertures *apertures_of(const struct scan *scan,
							       const struct kfd_node *gpu)
{
	for (int i = 0; i < scan->aperture_count; i++) {
		if (scan->apertures[i].gpu_id == gpu->gpu_id)
			return &scan->apertures[i];
	}
	return NULL;
}

static uint64_t vram_pool_flags(const struct scan *scan, const struct kfd_node *gpu)
{
	uint64_t flags = COMMON_POOL_FLAGS;

	if (gpu->large_bar)
		flags |= BERTH_POOL_RDMA;
	if (driver_has(scan, KFD_MINOR_EXPORT))
		flags |= BERTH_POOL_EXPORTABLE;
	if (driver_has(scan, KFD_MINOR_CONTIGUOUS) && !gpu->apu)
		flags |= BERTH_POOL_CONTIGUOUS;
	return flags;
}

static int add_vram(const struct scan *scan, int node, const struct kfd_node *gpu,
		    enum berth_grain grain)
{
	const struct kfd_process_device_apertures *apertures = apertures_of(scan, gpu);
	size_t page = scan->root ? GPU_PAGE_SIZE : page_size();
	struct berth_region_info *region;

	if (!kfd_has_grain(gpu, grain))
		return 0;
	region = topology_add_region(scan->topology, node);
	if (!region)
		return fail_no_metadata();
	region->heap = gpu->large_bar ? BERTH_HEAP_VRAM_PUBLIC : BERTH_HEAP_VRAM_PRIVATE;
	region->memory = BERTH_MEMORY_DEVICE;
	region->grain = grain;
	if (grain != BERTH_GRAIN_EXTENDED_FINE || driver_has(scan, KFD_MINOR_EXT_COHERENT)) {
		region->flags = BERTH_REGION_ALLOCATABLE;
		region->pool_flags = vram_pool_flags(scan, gpu);
	}
	region->base = 0;
	region->physical_size = known(gpu->memory_bytes);
	if (apertures)
		region->virtual_size = apertures->gpuvm_limit + 1;
	region->max_alloc = known(align_down(gpu->memory_bytes, page));
	region->granule = region->alignment = page;
	region->bus_width = known(gpu->bus_width);
	region->clock_mhz = known(gpu->clock_mhz);
	return 0;
}

/* Memory that belongs to running kernels. @base to @limit is its aperture, if it has one. */
static int add_aperture(const struct scan *scan, int node, enum berth_heap heap, uint64_t size,
			uint64_t base, uint64_t limit)
{
	struct berth_region_info *region = topology_add_region(scan->topology, node);

	if (!region)
		return fail_no_metadata();
	region->heap = heap;
	region->physical_size = size;
	region->max_alloc = region->granule = region->alignment = 0;
	if (limit) {
		region->base = base;
		region->virtual_size = limit - base + 1;
	}
	return 0;
}

static int add_regions(const struct scan *scan, int node, const struct kfd_node *gpu)
{
	static const enum berth_grain grains[] = { BERTH_GRAIN_COARSE, BERTH_GRAIN_EXTENDED_FINE,
						   BERTH_GRAIN_FINE };
	static const struct kfd_process_device_apertures none;
	const struct kfd_process_device_apertures *found = apertures_of(scan, gpu);
	const struct kfd_process_device_apertures *ranges = found ? found : &none;
	int ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(grains) && !ret; i++)
		ret = add_vram(scan, node, gpu, grains[i]);
	if (!ret)
		ret = add_aperture(scan, node, BERTH_HEAP_LDS, gpu->lds_kib * KiB, ranges->lds_base,
				   ranges->lds_limit);
	if (!ret)
		ret = add_aperture(scan, node, BERTH_HEAP_GDS, gpu->gds_kib * KiB, 0, 0);
	if (!ret)
		ret = add_aperture(scan, node, BERTH_HEAP_SCRATCH,
				   found ? ranges->scratch_limit - ranges->scratch_base + 1 :
					   BERTH_UNKNOWN,
				   ranges->scratch_base, ranges->scratch_limit);
	return ret;
}

/* Boards with an EEPROM tell their name. KFD's own is the chip's, or a placeholder. */
static int add_product(const struct scan *scan, struct berth_node_info *info,
		       const struct kfd_node *gpu)
{
	char *text;
	int ret = sysfs_read(&text, scan->root, "/sys/bus/pci/devices/%s/product_name",
			     kfd_pci_text(gpu).s);

	if (ret != -ENOMEM && (!text || !*text)) {
		free(text);
		ret = sysfs_read(&text, scan->root, "%s/nodes/%u/name", scan->machine->tree,
				 gpu->id);
	}
	if (text && *text && strcmp(text, "ip discovery")) {
		info->product = topology_text(scan->topology, "%s", text);
		ret = info->product ? 0 : -ENOMEM;
	}
	free(text);
	return ret == -ENOMEM ? fail_no_metadata() : 0;
}

static uint64_t node_flags(const struct scan *scan, const struct kfd_node *gpu)
{
	return (gpu->large_bar ? BERTH_NODE_LARGE_BAR : 0) | (gpu->apu ? BERTH_NODE_APU : 0) |
	       (gpu->cpu ? BERTH_NODE_FULL_PROFILE : 0) | (scan->xnack ? BERTH_NODE_XNACK : 0) |
	       (gpu->capability & HSA_CAP_SRAM_EDCSUPPORTED ? BERTH_NODE_SRAMECC : 0);
}

static int add_gpu(const struct scan *scan, int node, const struct kfd_node *gpu)
{
	struct berth_node_info *info = topology_add_node(scan->topology, node);
	int ret;

	if (!info)
		return fail_no_metadata();
	if (gpu->numa >= 0 && topology_find_node(scan->topology, BERTH_CPU(gpu->numa)))
		info->near = BERTH_CPU(gpu->numa);
	info->flags = node_flags(scan, gpu);
	info->memory_bytes = known(gpu->memory_bytes);
	info->driver_id = known(gpu->gpu_id);
	info->unique_id = known(gpu->unique_id);
	info->hive_id = known(gpu->hive_id);
	info->pci = topology_text(scan->topology, "%s", kfd_pci_text(gpu).s);
	if (gpu->target)
		info->target = topology_text(scan->topology, "%s", kfd_target_text(gpu).s);
	if (!info->pci || (gpu->target && !info->target))
		return fail_no_metadata();
	if (scan->fd >= 0 && scan->minor >= KFD_MINOR_AVAILABLE &&
	    kfd_free_bytes(scan->fd, gpu->gpu_id, &info->free_bytes))
		topology_note(scan->topology, "%s", berth_last_error());
	ret = add_product(scan, info, gpu);
	return ret ? ret : add_regions(scan, node, gpu);
}

static enum berth_link link_type(const struct kfd_link *link)
{
	switch (link->type) {
	case HSA_IOLINK_TYPE_PCIEXPRESS:
		return BERTH_LINK_PCIE;
	case HSA_IOLINK_TYPE_XGMI:
		return BERTH_LINK_XGMI;
	case HSA_IOLINK_TYPE_HYPERTRANSPORT:
	case HSA_IOLINK_TYPE_QPI_1_1:
		return BERTH_LINK_CPU;
	default:
		return BERTH_LINK_PEER;
	}
}

/* The driver gives a whole route as one link, so it is one hop, as in ROCr. */
static int add_link(const struct scan *scan, int from, int to, const struct kfd_link *link,
		    bool coherent)
{
	struct berth_link_info *info = topology_add_link(scan->topology, from, to);
	bool among_cpus = node_is_cpu(from) && node_is_cpu(to);

	if (!info)
		return fail_no_metadata();
	info->reach = among_cpus ? BERTH_REACH_ALWAYS : BERTH_REACH_ON_REQUEST;
	info->type = link_type(link);
	info->hops = 1;
	info->weight = known(link->weight);
	info->min_bandwidth = known(link->min_bandwidth);
	info->max_bandwidth = known(link->max_bandwidth);
	if (!coherent)
		topology_link_deny(info, BERTH_GRAIN_FINE);
	return 0;
}

static const struct kfd_node *cpu_of(const struct kfd_machine *machine, int node)
{
	for (size_t i = 0; i < machine->node_count; i++) {
		if (machine->nodes[i].cpu && BERTH_CPU(machine->nodes[i].numa) == node)
			return &machine->nodes[i];
	}
	return NULL;
}

/* Host memory maps on any GPU, even that of a NUMA node which KFD does not list. */
static int link_with_cpu(const struct scan *scan, int node, const struct kfd_node *gpu,
			 int cpu_node)
{
	const struct kfd_link unlisted = { .type = gpu->xgmi_host ? HSA_IOLINK_TYPE_XGMI :
								    HSA_IOLINK_TYPE_PCIEXPRESS };
	const struct kfd_node *cpu = cpu_of(scan->machine, cpu_node);
	const struct kfd_link *there = cpu ? kfd_link_find(gpu, cpu) : NULL;
	const struct kfd_link *back = cpu ? kfd_link_find(cpu, gpu) : NULL;
	int ret = add_link(scan, node, cpu_node, there ? there : &unlisted, true);

	if (ret || !cpu || !gpu->large_bar)
		return ret;
	return add_link(scan, cpu_node, node, back ? back : &unlisted, kfd_cpu_in_hive(gpu));
}

static int link_gpu(const struct scan *scan, size_t index, size_t cpu_count)
{
	const struct kfd_machine *machine = scan->machine;
	const struct kfd_node *gpu = machine->gpus[index];
	int ret = 0;

	for (size_t i = 0; i < cpu_count && !ret; i++)
		ret = link_with_cpu(scan, BERTH_AMD(index), gpu,
				    topology_node_at(scan->topology, i)->node);
	for (size_t i = 0; i < machine->visible_count && !ret; i++) {
		const struct kfd_node *peer = machine->gpus[i];
		const struct kfd_link *link = kfd_link_find(gpu, peer);

		if (link && peer != gpu)
			ret = add_link(scan, BERTH_AMD(index), BERTH_AMD(i), link,
				       peer->hive_id == gpu->hive_id);
	}
	return ret;
}

/* These links name NUMA ids, and weigh what the NUMA tree's distances say. */
static int link_cpu(const struct scan *scan, const struct kfd_node *cpu)
{
	int ret = 0;

	for (size_t i = 0; i < cpu->link_count && !ret; i++) {
		const struct kfd_link *link = &cpu->links[i];

		if (link_type(link) == BERTH_LINK_CPU && link->to <= BERTH_NODE_INDEX(-1) &&
		    (int)link->to != cpu->numa)
			ret = add_link(scan, BERTH_CPU(cpu->numa), BERTH_CPU(link->to), link, true);
	}
	return ret;
}

static int add_machine(const struct scan *scan)
{
	const struct kfd_machine *machine = scan->machine;
	size_t cpu_count;
	int ret = 0;

	for (size_t i = 0; i < machine->node_count && !ret; i++) {
		if (!machine->nodes[i].cpu)
			continue;
		ret = add_cpu(scan, &machine->nodes[i]);
		if (!ret)
			ret = link_cpu(scan, &machine->nodes[i]);
	}
	/* Only the host back end has gone before. */
	cpu_count = topology_count(scan->topology);
	for (size_t i = 0; i < machine->visible_count && !ret; i++) {
		ret = add_gpu(scan, BERTH_AMD(i), machine->gpus[i]);
		if (!ret)
			ret = link_gpu(scan, i, cpu_count);
	}
	return ret;
}

static void note_absentees(const struct scan *scan)
{
	const struct kfd_machine *machine = scan->machine;

	if (machine->hidden_count)
		topology_note(scan->topology, "AMD GPUs that a cgroup or container hides: %zu",
			      machine->hidden_count);
	if (machine->broken_count)
		topology_note(scan->topology, "KFD nodes left out for lack of properties: %zu",
			      machine->broken_count);
	if (machine->visible_count && !machine->gpus[0]->memory_bytes)
		topology_note(
			scan->topology,
			"the KFD tree has no mem_banks: a GPU that a CPU links to is taken to "
			"have a large BAR");
	if (machine->visible_count < machine->gpu_count)
		topology_note(scan->topology, "ROCR_VISIBLE_DEVICES leaves out %zu of %zu AMD GPUs",
			      machine->gpu_count - machine->visible_count, machine->gpu_count);
}

/* A file of its own, so that looking starts nothing and a later child can still use the GPUs. */
static void ask_driver(struct scan *scan)
{
	int ret = scan->fd = kfd_connect(&scan->minor);

	if (ret >= 0)
		ret = scan->aperture_count = kfd_apertures(scan->fd, &scan->apertures);
	if (ret >= 0)
		ret = kfd_xnack(scan->fd, &scan->xnack);
	if (ret < 0)
		topology_note(scan->topology, "%s", berth_last_error());
}

int kfd_scan(struct topology *topology, const char *root)
{
	struct scan scan = { .topology = topology, .root = root, .fd = -1 };
	struct kfd_machine *fresh = NULL;
	int ret = 0;

	/* Once in use, GPUs keep their numbers whatever happens to the environment. */
	if (!root && kfd_started()) {
		scan.machine = kfd.machine;
	} else {
		ret = kfd_machine_read(root, &fresh);
		scan.machine = fresh;
	}
	if (ret)
		return ret;
	note_absentees(&scan);
	if (!root && scan.machine->visible_count)
		ask_driver(&scan);
	ret = add_machine(&scan);
	if (scan.fd >= 0)
		close(scan.fd);
	free(scan.apertures);
	if (fresh)
		kfd_machine_free(fresh);
	return ret;
}
