// SPDX-License-Identifier: MIT
/* Which GPUs may map a buffer object, and MAP and UNMAP with their rollback. */
#include "kfd/bo.h"
#include "lib/driver/node.h"

/* GPUs for one MAP or UNMAP. */
struct gpu_list {
	unsigned int count;
	unsigned int indexes[KFD_MAX_GPUS];
	uint32_t ids[KFD_MAX_GPUS];
};

static int check_path(const struct kfd_bo *bo, const struct kfd_gpu *gpu)
{
	const struct kfd_node *owner = bo->owner;
	const char *reason;

	if (!owner || kfd_has_path(gpu->node, owner))
		return 0;
	if (!owner->large_bar)
		reason = "the owner has a small BAR (turn on Resizable BAR in the firmware)";
	else if (owner->xgmi_host)
		reason = "the owner is not on PCIe";
	else
		reason = "the driver lists no PCIe peer link (that needs CONFIG_HSA_AMD_P2P, "
			 "amdgpu.pcie_p2p=1 and a chipset that routes it)";
	return fail(
		-EOPNOTSUPP,
		"amd%u has no path to the memory of the GPU at %s: they share no XGMI hive, and "
		"%s; use host memory, berth_copy() or berth_migrate()",
		gpu->index, kfd_pci_text(owner).s, reason);
}

static bool is_fine_vram(const struct kfd_bo *bo)
{
	const uint32_t grain = KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | KFD_ALLOC_EXT_COHERENT;

	return bo->owner && (bo->flags & grain) == KFD_IOC_ALLOC_MEM_FLAGS_COHERENT;
}

/* The driver would map it, but PCIe does not keep it coherent, so ROCr refuses too. */
int kfd_bo_check_access(const struct kfd_bo *bo, const struct kfd_gpu *gpu)
{
	int ret = check_path(bo, gpu);

	if (ret || !is_fine_vram(bo) || gpu->node->hive_id == bo->owner->hive_id)
		return ret;
	return fail(
		-EOPNOTSUPP,
		"amd%u is outside the XGMI hive of amd%u, whose fine-grained memory is coherent "
		"only within it; use coarse or extended-fine grain",
		gpu->index, bo->gpu->index);
}

int kfd_bo_check_cpu(const struct kfd_bo *bo)
{
	if (!(bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM))
		return 0;
	if (bo->owner ? !bo->owner->large_bar : !(bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC))
		return fail(-EOPNOTSUPP,
			    "the CPU cannot reach the memory of amd%u through its small BAR; use "
			    "berth_copy(), or turn on Resizable BAR in the firmware",
			    bo->gpu->index);
	if (is_fine_vram(bo) && !kfd_cpu_in_hive(bo->owner))
		return fail(-EOPNOTSUPP,
			    "the CPU is outside the XGMI hive of amd%u, whose fine-grained memory "
			    "is coherent only within it; use coarse or extended-fine grain",
			    bo->gpu->index);
	return 0;
}

int kfd_refuse_read_only(int node)
{
	return fail(-EOPNOTSUPP,
		    "%s cannot have this memory read-only: KFD fixes writability for all GPUs at "
		    "once; use a buffer of an AMD GPU in a reservation (berth_vm_map)",
		    node_text(node).s);
}

int kfd_bo_check_lost(const struct kfd_bo *bo)
{
	if (!load_relaxed(&bo->lost))
		return 0;
	return fail(-EIO,
		    "a copy that timed out may yet touch %s at %p, so it stays as it is; restart "
		    "the process to get it back",
		    size_text(bo->size).s, (void *)bo->addr);
}

void kfd_bo_lose(struct kfd_bo *bo)
{
	store_relaxed(&bo->lost, true);
}

static void list_gpu(struct gpu_list *list, unsigned int index)
{
	list->indexes[list->count] = index;
	list->ids[list->count++] = kfd.gpus[index].id;
}

/*
 * The driver works from n_success and advances it, so a restart goes on where
 * it stopped. It undoes nothing: @done says how many GPUs it changed.
 */
static int send_list(struct kfd_bo *bo, const struct gpu_list *list, bool map, unsigned int *done)
{
	union {
		struct kfd_ioctl_map_memory_to_gpu_args map;
		struct kfd_ioctl_unmap_memory_from_gpu_args unmap; /* has the same layout */
	} args = { .map = { .handle = bo->handle,
			    .device_ids_array_ptr = (uintptr_t)list->ids,
			    .n_devices = list->count } };
	unsigned long request =
		map ? AMDKFD_IOC_MAP_MEMORY_TO_GPU : AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU;
	int ret = kfd_ioctl(kfd.fd, request, &args);

	*done = ret ? min_size(args.map.n_success, list->count) : list->count;
	/*
	 * A failure also skips the TLB flush and the DMA unmapping for those
	 * GPUs. A list that ends with them, and is all done, does just that.
	 */
	if (ret && *done) {
		args.map.n_devices = args.map.n_success = *done;
		kfd_ioctl(kfd.fd, request, &args);
	}
	for (unsigned int i = 0; i < *done; i++)
		bo->uses[list->indexes[i]].mapped = map;
	return ret;
}

static int explain_map(int err, const struct kfd_bo *bo, unsigned int index, bool map)
{
	if (err == -ENOMEM)
		return fail(err, "amd%u is out of memory for the page tables of %s; free some",
			    index, size_text(bo->size).s);
	if (err == -EBUSY && !map)
		return fail(
			err,
			"amd%u: %s at %p is still in use by a queue, as its ring, pointers, EOP "
			"buffer or save area; destroy the queue first",
			index, size_text(bo->size).s, (void *)bo->addr);
	if (err == -EINVAL && map)
		return fail(err,
			    "amd%u refuses to map %s at %p: another runtime has mapped those "
			    "addresses, or the GPU has no path to the memory",
			    index, size_text(bo->size).s, (void *)bo->addr);
	return fail_driver(err, "amd%u: cannot %s %s at %p", index, map ? "map" : "unmap",
			   size_text(bo->size).s, (void *)bo->addr);
}

/* For all of @list or, as far as the driver allows, none. The lock is held. */
static int change(struct kfd_bo *bo, struct gpu_list *list, bool map)
{
	unsigned int done;
	int ret;

	if (!list->count)
		return 0;
	ret = send_list(bo, list, map, &done);
	if (!ret)
		return 0;
	explain_map(ret, bo, list->indexes[min_size(done, list->count - 1)], map);
	list->count = done;
	if (done)
		send_list(bo, list, !map, &done);
	return ret;
}

static int want(struct kfd_bo *bo, const struct gpu_list *gpus, bool wanted)
{
	struct gpu_list list;
	int ret = kfd_bo_check_lost(bo);

	if (ret)
		return ret;
	list.count = 0;
	pthread_mutex_lock(&bo->lock);
	for (unsigned int i = 0; i < gpus->count; i++) {
		const struct bo_use *use = &bo->uses[gpus->indexes[i]];

		if (use->mapped != (wanted || use->holds))
			list_gpu(&list, gpus->indexes[i]);
	}
	ret = change(bo, &list, wanted);
	for (unsigned int i = 0; i < gpus->count && !ret; i++) {
		bo->uses[gpus->indexes[i]].wanted = wanted;
		bo->uses[gpus->indexes[i]].kept = false;
	}
	pthread_mutex_unlock(&bo->lock);
	return ret;
}

int kfd_bo_set_access(struct kfd_bo *bo, const int *nodes, size_t count, enum berth_access access)
{
	struct gpu_list gpus;

	gpus.count = 0;
	for (size_t i = 0; i < count; i++) {
		int ret = 0;

		if (node_is_cpu(nodes[i]))
			continue;
		if (access == BERTH_ACCESS_READ)
			return kfd_refuse_read_only(nodes[i]);
		if (access != BERTH_ACCESS_NONE)
			ret = kfd_bo_check_access(bo, kfd_gpu(nodes[i]));
		if (ret)
			return ret;
		list_gpu(&gpus, BERTH_NODE_INDEX(nodes[i]));
	}
	return want(bo, &gpus, access != BERTH_ACCESS_NONE);
}

int kfd_bo_unmap_all(struct kfd_bo *bo)
{
	struct gpu_list gpus;

	gpus.count = 0;
	for (size_t i = 0; i < kfd.machine->visible_count; i++)
		list_gpu(&gpus, i);
	return want(bo, &gpus, false);
}

size_t kfd_bo_wanted(struct kfd_bo *bo, int *nodes)
{
	size_t count = 0;

	pthread_mutex_lock(&bo->lock);
	for (size_t i = 0; i < kfd.machine->visible_count; i++) {
		if (bo->uses[i].wanted)
			nodes[count++] = BERTH_AMD(i);
	}
	pthread_mutex_unlock(&bo->lock);
	return count;
}

bool kfd_bo_is_mapped(struct kfd_bo *bo, const struct kfd_gpu *gpu)
{
	bool mapped;

	pthread_mutex_lock(&bo->lock);
	mapped = bo->uses[gpu->index].mapped;
	pthread_mutex_unlock(&bo->lock);
	return mapped;
}

static int count_hold(struct kfd_bo *bo, const struct kfd_gpu *gpu, bool more)
{
	struct bo_use *use = &bo->uses[gpu->index];
	struct gpu_list list;
	int ret;

	list.count = 0;
	pthread_mutex_lock(&bo->lock);
	if (!more)
		use->holds--;
	if (use->mapped != (more || use->wanted || use->kept || use->holds))
		list_gpu(&list, gpu->index);
	ret = change(bo, &list, !use->mapped);
	if (more && !ret) {
		use->holds++;
		use->kept = bo->stays_mapped;
	}
	pthread_mutex_unlock(&bo->lock);
	return ret;
}

int kfd_bo_hold(struct kfd_bo *bo, const struct kfd_gpu *gpu)
{
	int ret = kfd_bo_check_lost(bo);

	return ret ? ret : count_hold(bo, gpu, true);
}

int kfd_bo_unhold(struct kfd_bo *bo, const struct kfd_gpu *gpu)
{
	return count_hold(bo, gpu, false);
}
