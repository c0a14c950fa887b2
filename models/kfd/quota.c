// SPDX-License-Identifier: MIT
/* The limits that all processes share, after amdgpu_amdkfd_reserve_mem_limit. */
#include "models/kfd/driver.h"

static uint64_t less(uint64_t limit, uint64_t used)
{
	return limit - min_size(limit, used);
}

/* An APU's VRAM is host memory too. */
static uint64_t gtt_held(void)
{
	uint64_t held = model_held(MODEL_HOST);

	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		held += machine.gpus[gpu].apu ? model_held(gpu) : 0;
	return held;
}

/* amdgpu_amdkfd_gpuvm_init_mem_limits */
static uint64_t system_limit(uint64_t ram)
{
	uint64_t limit = ram - ram / 64, reserve = 3 * GiB / 2;

	if (!since(SINCE_EXPORT))
		return ram - ram / 16;
	return limit < 2 * reserve ? limit / 2 : limit - reserve;
}

uint64_t quota_left(int gpu, uint32_t kind)
{
	uint64_t ram = model_number("ram", machine.ram), gtt, left;

	if (kind & ALLOC(VRAM) && !machine.gpus[gpu].apu)
		return UINT64_MAX;
	gtt = gtt_held();
	left = less(system_limit(ram), gtt + model_held(MODEL_LENT));
	if (kind & ALLOC(USERPTR))
		return left;
	return min_size(left, less(since(SINCE_EXPORT) ? ram / 2 : ram / 8 * 3, gtt));
}

/* amdgpu_amdkfd_get_available_memory */
int ioctl_available(void *data)
{
	struct kfd_ioctl_get_available_memory_args *args = data;
	int gpu = gpu_by_id(args->gpu_id);
	uint64_t left;

	if (gpu < 0)
		return refuse(EINVAL, "kfd_ioctl_get_available_memory", "no such GPU");
	left = min_size(model_available(gpu), quota_left(gpu, ALLOC(VRAM)));
	if (machine.gpus[gpu].apu)
		args->available = align_down(left, GPU_PAGE);
	else
		args->available = align_down(less(left, model_slack(gpu)), 2 * MiB);
	return 0;
}
