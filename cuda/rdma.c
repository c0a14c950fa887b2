// SPDX-License-Identifier: MIT
/*
 * Making device memory fit for network cards and for NVLink between machines.
 *
 * Both must be asked for when a buffer is created, and drivers advertise both where they do not
 * work. So Berth tries each once for a GPU, and does without it if that fails.
 */
#include "cuda/memory.h"

static bool is_shortage(CUresult result)
{
	return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_NOT_READY;
}

/* Under WSL, a buffer with the RDMA flag is created and mapped, and then cannot be given access. */
static CUresult use_trial_buffer(const struct scope *scope)
{
	const struct calls *calls = scope->calls;
	CUmemAllocationProp prop = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
				     .location = { CU_MEM_LOCATION_TYPE_DEVICE,
						   scope->gpu->device },
				     .allocFlags.gpuDirectRDMACapable = 1 };
	CUmemAccessDesc desc = { prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;
	CUdeviceptr ptr;
	CUresult result;

	result = calls->MemCreate(&handle, CHUNK_STEP, &prop, 0);
	if (result)
		return result;
	result = calls->MemAddressReserve(&ptr, CHUNK_STEP, 0, 0, 0);
	if (result)
		goto out_release;
	result = calls->MemMap(ptr, CHUNK_STEP, 0, handle, 0);
	if (result)
		goto out_free;
	result = calls->MemSetAccess(ptr, CHUNK_STEP, &desc, 1);
	leftover_undo(scope, LEFTOVER_MAPPING, ptr, CHUNK_STEP);
out_free:
	leftover_undo(scope, LEFTOVER_RESERVATION, ptr, CHUNK_STEP);
out_release:
	leftover_undo(scope, LEFTOVER_HANDLE, handle, 0);
	return result;
}

CUresult rdma_try(const struct scope *scope, bool *works)
{
	struct gpu_device *gpu = scope->gpu;
	CUresult result;

	*works = gpu->has_rdma;
	if (!gpu->has_rdma || !gpu->driver->vendor->has_rdma_flag)
		return CUDA_SUCCESS;
	if (load_relaxed(&gpu->rdma) == TRIAL_PENDING) {
		result = use_trial_buffer(scope);
		if (is_shortage(result))
			return result;
		store_relaxed(&gpu->rdma, result ? TRIAL_FAILED : TRIAL_PASSED);
	}
	*works = load_relaxed(&gpu->rdma) == TRIAL_PASSED;
	return CUDA_SUCCESS;
}

/* A fabric handle needs an IMEX channel, and drivers without one refuse it with various errors. */
CUresult fabric_create(const struct scope *scope, struct gpu_buffer *buffer,
		       const CUmemAllocationProp *prop)
{
	struct gpu_device *gpu = scope->gpu;
	CUmemAllocationProp fabric = *prop;
	size_t size = buffer->base.size;
	CUresult result;

	if (gpu->has_fabric && load_relaxed(&gpu->fabric) != TRIAL_FAILED) {
		fabric.requestedHandleTypes |= CU_MEM_HANDLE_TYPE_FABRIC;
		result = scope->calls->MemCreate(&buffer->handle, size, &fabric, 0);
		if (!result || is_shortage(result))
			return result;
	}
	result = scope->calls->MemCreate(&buffer->handle, size, prop, 0);
	if (!result)
		store_relaxed(&gpu->fabric, TRIAL_FAILED);
	return result;
}
