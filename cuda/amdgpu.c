// SPDX-License-Identifier: MIT
/*
 * What HIP neither tells nor does, asked of the kernel driver under it.
 *
 * HIP maps and unmaps virtual memory by GEM_VA, which does not flush the GPU's TLBs where the CPU
 * writes the page tables. A copy or kernel could then reach freed memory through an old entry.
 * KFD's MAP flushes the whole address space, so a flush maps and unmaps a spare page. ROCr has
 * already acquired that address space, and any descriptor of /dev/kfd in the process reaches it.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/kfd_ioctl.h>

#include "cuda/memory.h"
#include "lib/base/addresses.h"
#include "lib/base/fork.h"
#include "lib/base/sysfs.h"
#include "lib/driver/topology.h"

#define KFD_PATH "/dev/kfd"
#define MAX_HIP_GPUS 256
#define MAX_PARTITIONS 8
/* "0000:c1:00", without the function, in whose place HIP gives a partition's index. */
#define PACKAGE_NAME_LENGTH 10

/* The KFD nodes at a HIP GPU's PCI address. It has none under WSL. */
struct amdgpu {
	uint32_t gpu_ids[MAX_PARTITIONS];
	uint32_t count;
	bool has_carve_out;
	bool has_page;
	bool page_mapped; /* perhaps, since the last flush failed */
	uint64_t page;	  /* KFD's handle */
};

/* Guards all below. It is held for a whole flush, since each needs a MAP of its own. */
DEFINE_GLOBAL_LOCK(amdgpus_lock, RANK_LEAF);
static struct amdgpu amdgpus[MAX_HIP_GPUS];
static int kfd_fd = -1;

static void add_node(struct amdgpu *amdgpu, const struct berth_node_info *node)
{
	uint64_t vram;

	if (amdgpu->count < MAX_PARTITIONS)
		amdgpu->gpu_ids[amdgpu->count++] = node->driver_id;
	amdgpu->has_carve_out =
		!(node->flags & BERTH_NODE_APU) &&
		!sysfs_read_u64(&vram, NULL, "/sys/bus/pci/devices/%s/mem_info_vram_total",
				node->pci) &&
		vram == node->memory_bytes;
}

int amdgpu_inspect(const struct gpu_device *gpu)
{
	struct amdgpu found = { 0 };
	struct topology *topology;
	int ret;

	if (access(KFD_PATH, F_OK))
		return 0;
	if (!backend_of_kind(BERTH_KIND_AMD) || gpu_index(gpu) >= MAX_HIP_GPUS)
		return fail(-ENODEV, "%s needs Berth's KFD back end; build with CONFIG_KFD=y",
			    node_text(gpu->node).s);
	ret = topology_scan(NULL, BERTH_KIND_AMD, &topology);
	if (ret)
		return ret;
	for (size_t i = 0; i < topology_count(topology); i++) {
		const struct berth_node_info *node = topology_node_at(topology, i);

		if (node->pci && !strncmp(node->pci, gpu->pci, PACKAGE_NAME_LENGTH))
			add_node(&found, node);
	}
	topology_free(topology);
	pthread_mutex_lock(&amdgpus_lock);
	/* A thread that races to start HIP may be using the entry already. */
	if (!amdgpus[gpu_index(gpu)].count)
		amdgpus[gpu_index(gpu)] = found;
	pthread_mutex_unlock(&amdgpus_lock);
	return 0;
}

bool amdgpu_has_carve_out(const struct gpu_device *gpu)
{
	return gpu_index(gpu) < MAX_HIP_GPUS && amdgpus[gpu_index(gpu)].has_carve_out;
}

static int ask_kfd(unsigned long request, void *args)
{
	return TEMP_FAILURE_RETRY(ioctl(kfd_fd, request, args));
}

/* The page stays until the process ends, so that the flush of an unmap allocates nothing. */
static bool make_page(struct amdgpu *amdgpu)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args args = { .size = page_size(),
							   .gpu_id = amdgpu->gpu_ids[0],
							   .flags = KFD_IOC_ALLOC_MEM_FLAGS_GTT };
	void *addr;

	if (kfd_fd < 0)
		kfd_fd = open(KFD_PATH, O_RDWR | O_CLOEXEC);
	if (kfd_fd < 0 || addresses_reserve(args.size, args.size, NULL, &addr))
		return false;
	args.va_addr = (uintptr_t)addr;
	amdgpu->has_page = !ask_kfd(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &args);
	amdgpu->page = args.handle;
	if (!amdgpu->has_page)
		addresses_free(addr, args.size);
	return amdgpu->has_page;
}

/* MAP waits for its own page-table job, which is queued behind those of GEM_VA. */
static bool flush_node(const struct amdgpu *amdgpu, const uint32_t *gpu_id)
{
	struct kfd_ioctl_map_memory_to_gpu_args map = { amdgpu->page, (uintptr_t)gpu_id, 1 };
	struct kfd_ioctl_unmap_memory_from_gpu_args unmap = { amdgpu->page, (uintptr_t)gpu_id, 1 };

	return !ask_kfd(AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map) &&
	       !ask_kfd(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, &unmap);
}

/* Mapping a page that is mapped already would queue no job, so a failure is made up for first. */
static bool flush(struct amdgpu *amdgpu)
{
	for (uint32_t i = 0; i < amdgpu->count; i++) {
		const uint32_t *gpu_id = &amdgpu->gpu_ids[i];

		if (amdgpu->page_mapped && !flush_node(amdgpu, gpu_id))
			return false;
		if (!flush_node(amdgpu, gpu_id)) {
			amdgpu->page_mapped = true;
			return false;
		}
	}
	amdgpu->page_mapped = false;
	return true;
}

bool amdgpu_flush(int index)
{
	struct amdgpu *amdgpu = &amdgpus[index];
	bool done = true;

	if (index >= MAX_HIP_GPUS)
		return true;
	pthread_mutex_lock(&amdgpus_lock);
	if (amdgpu->count)
		done = (amdgpu->has_page || make_page(amdgpu)) && flush(amdgpu);
	pthread_mutex_unlock(&amdgpus_lock);
	return done;
}

int amdgpu_flush_used(const struct driver *driver)
{
	int ret = 0;

	if (driver->vendor != &hip_vendor)
		return 0;
	pthread_mutex_lock(&amdgpus_lock);
	for (int i = 0; i < driver->gpu_count && i < MAX_HIP_GPUS && !ret; i++)
		if (amdgpus[i].has_page && !flush(&amdgpus[i]))
			ret = fail(-ENOMEM, "cannot flush the TLBs of hip%d: %s; free some memory",
				   i, errno_text(errno).s);
	pthread_mutex_unlock(&amdgpus_lock);
	return ret;
}
