// SPDX-License-Identifier: MIT
/* The calls of <berth/kfd.h>, for a runtime that owns its queues. */
#include <berth/kfd.h>

#include "kfd/kfd.h"
#include "lib/base/addresses.h"
#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"

#define EOP_BUFFER_SIZE (4 * KiB)
#define SAVE_AREA_HEADER 40
#define GFX10_STACK_MAX (28 * KiB)
#define DEBUG_BYTES_PER_WAVE 32
#define DEBUG_ALIGNMENT 64

/* The buffers that hold one block each. Lookups are rare, so a list will do. */
DEFINE_GLOBAL_LOCK(dedicated_lock, RANK_LEAF);
static DEFINE_LIST(dedicated);

void kfd_dedicated_add(struct kfd_bo *bo)
{
	pthread_mutex_lock(&dedicated_lock);
	list_add(&bo->dedicated, &dedicated);
	pthread_mutex_unlock(&dedicated_lock);
}

void kfd_dedicated_del(struct kfd_bo *bo)
{
	pthread_mutex_lock(&dedicated_lock);
	list_del(&bo->dedicated);
	pthread_mutex_unlock(&dedicated_lock);
}

static bool find_handle(const void *ptr, uint64_t *handle)
{
	struct kfd_bo *bo;

	pthread_mutex_lock(&dedicated_lock);
	list_for_each_entry(bo, &dedicated, dedicated) {
		if (bo->addr == ptr) {
			*handle = bo->handle;
			break;
		}
	}
	pthread_mutex_unlock(&dedicated_lock);
	return bo;
}

DEFINE_CALL(berth_kfd_handle, const void *, ptr, uint64_t *, handle)
{
	int ret = kfd_check_process();

	if (ret)
		return ret;
	if (!handle)
		return fail(-EINVAL, "berth_kfd_handle needs a place for the handle");
	if (find_handle(ptr, handle))
		return 0;
	return fail(
		-ENOENT,
		"no KFD buffer of a single block starts at %p; pass a block of device or host "
		"memory from a BERTH_POOL_DEDICATED pool on an amd node, and not an evicted one",
		ptr);
}

/* gfx1151 has 384 KiB too, but every kernel that knows this also publishes the sizes. */
static uint64_t vector_register_bytes(uint64_t target)
{
	if (target == GFX(9, 0, 8) || target == GFX(9, 0, 10) ||
	    (target >= GFX(9, 4, 0) && target < GFX(10, 0, 0)))
		return 512 * KiB;
	if (target == GFX(11, 0, 0) || target == GFX(11, 0, 1) || target >= GFX(12, 0, 0))
		return 384 * KiB;
	return 256 * KiB;
}

/* What a preempted compute unit saves: vector, scalar and hardware registers, and its LDS. */
static uint64_t bytes_per_cu(const struct kfd_node *node)
{
	return vector_register_bytes(node->target) + 16 * KiB + 4 * KiB +
	       max_size(node->lds_kib, 64) * KiB;
}

/*
 * CREATE_QUEUE holds a compute queue to the sizes of kfd_queue_ctx_save_restore_size(). Only
 * recent kernels publish two of them, and none publishes the debugger's share.
 */
static void size_save_area(const struct kfd_node *node, struct berth_kfd_info *info)
{
	bool rdna = node->target >= GFX(10, 1, 0);
	uint64_t cus = info->cu_count / info->xcc_count;
	uint64_t shader_engines = node->shader_engines / info->xcc_count;
	uint64_t waves = rdna ? cus * 32 : min_size(cus * 40, shader_engines * 512);
	uint64_t stack = align_up(SAVE_AREA_HEADER + waves * (rdna ? 12 : 8) + 8, page_size());

	if (node->target / 10000 == 10)
		stack = min_size(stack, GFX10_STACK_MAX);
	info->ctl_stack_size = node->ctl_stack_size ? node->ctl_stack_size : stack;
	info->ctx_save_restore_size =
		node->cwsr_size ? node->cwsr_size :
				  stack + align_up(cus * bytes_per_cu(node), page_size());
	info->debug_size = align_up(waves * DEBUG_BYTES_PER_WAVE, DEBUG_ALIGNMENT);
	info->save_area_size = align_up(
		(info->ctx_save_restore_size + info->debug_size) * info->xcc_count, page_size());
}

/*
 * From gfx10, only this call turns on unaligned accesses and places the LDS and scratch apertures.
 * Those GPUs ignore its arguments, which are libhsakmt's, so it undoes nothing that ROCr has set.
 */
static int set_up_shader_memory(const struct kfd_gpu *gpu)
{
	struct kfd_ioctl_set_memory_policy_args args = {
		.gpu_id = gpu->id,
		.default_policy = KFD_IOC_CACHE_POLICY_NONCOHERENT,
		.alternate_policy = KFD_IOC_CACHE_POLICY_COHERENT,
	};
	int ret;

	if (gpu->node->target < GFX(10, 0, 0))
		return 0;
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_SET_MEMORY_POLICY, &args);
	return ret ? fail_driver(ret, "amd%u: cannot set its memory policy", gpu->index) : 0;
}

DEFINE_CALL(berth_kfd_info, int, node, struct berth_kfd_info *, info)
{
	const struct backend *backend;
	struct berth_kfd_info ours;
	const struct kfd_gpu *gpu;
	int ret = sized_can_out(info);

	if (ret)
		return ret;
	if (BERTH_NODE_KIND(node) != BERTH_KIND_AMD)
		return fail(-EINVAL, "berth_kfd_info describes amd nodes; pass BERTH_AMD(n)");
	ret = node_open(node, &backend);
	if (ret)
		return ret;
	gpu = kfd_gpu(node);
	ret = set_up_shader_memory(gpu);
	if (ret)
		return ret;
	ours = (struct berth_kfd_info){
		.kfd_fd = kfd.fd,
		.render_fd = gpu->render_fd,
		.ioctl_minor = kfd.minor,
		.gpu_id = gpu->id,
		.topology_node = gpu->node->id,
		.render_minor = gpu->node->render_minor,
		.gfx_version = gpu->node->target,
		.cu_count = gpu->node->cus,
		.xcc_count = gpu->node->xccs,
		.sdma_engines = gpu->node->pcie_engines,
		.sdma_xgmi_engines = gpu->node->xgmi_engines,
		.eop_buffer_size = EOP_BUFFER_SIZE,
	};
	size_save_area(gpu->node, &ours);
	return sized_out(info, &ours);
}
