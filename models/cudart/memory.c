// SPDX-License-Identifier: MIT
/* Allocation, copies and fills. Addresses are unified, so the kind of a copy is not needed. */
#include "models/cudart/runtime.h"

#define MEMORY_TYPE_MANAGED 3

#define ADDRESS(ptr) ((CUdeviceptr)(uintptr_t)(ptr))

/* Unlike the driver, the runtime takes a size of 0. */
static CUresult no_memory(void **ptr)
{
	*ptr = NULL;
	return CUDA_SUCCESS;
}

/* The runtime's frees wait for the memory's device, and PyTorch's cache counts on that. */
static CUresult wait_for_owner(void *ptr)
{
	CUcontext owner;
	CUresult result =
		driver.PointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, ADDRESS(ptr));

	/* A stream-ordered block has no context, and its free waits for nothing. */
	if (result || !owner)
		return result;
	result = driver.CtxPushCurrent_v2(owner);
	if (result)
		return result;
	result = driver.CtxSynchronize();
	driver.CtxPopCurrent_v2(&owner);
	return result;
}

/* The model runs no kernel of the program's, so it takes each to use all of the device memory. */
static CUresult declare(CUresult result, void *const *ptr, size_t size)
{
	if (!result)
		kernels_may_touch(*ptr, size);
	return result;
}

static CUresult free_device(void *ptr)
{
	CUresult result = wait_for_owner(ptr);

	if (result)
		return result;
	kernels_may_touch(ptr, 0);
	return driver.MemFree_v2(ADDRESS(ptr));
}

static CUresult free_on(void *ptr, CUstream stream)
{
	kernels_may_touch(ptr, 0);
	return driver.MemFreeAsync(ADDRESS(ptr), stream);
}

static CUresult describe(struct pointer_attributes *answer, const void *ptr)
{
	CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
					CU_POINTER_ATTRIBUTE_HOST_POINTER,
					CU_POINTER_ATTRIBUTE_IS_MANAGED };
	unsigned int managed = 0;
	void *places[] = { &answer->type, &answer->device, &answer->devicePointer,
			   &answer->hostPointer, &managed };
	CUresult result =
		driver.PointerGetAttributes(ARRAY_SIZE(asked), asked, places, ADDRESS(ptr));

	if (managed)
		answer->type = MEMORY_TYPE_MANAGED;
	return result;
}

RUNTIME(PointerGetAttributes, struct pointer_attributes *answer, const void *ptr)
{
	return WITH_DRIVER(describe(answer, ptr));
}

static CUresult copy_rows(char *dst, size_t dst_pitch, const char *src, size_t src_pitch,
			  size_t width, size_t height, CUstream stream)
{
	CUresult result = CUDA_SUCCESS;

	if (width > dst_pitch || width > src_pitch)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t row = 0; row < height && !result; row++)
		result = driver.MemcpyAsync(ADDRESS(dst + row * dst_pitch),
					    ADDRESS(src + row * src_pitch), width, stream);
	return result;
}

/* clang-format off */
FORWARD(MemGetInfo, driver.MemGetInfo_v2(unused, total), size_t *unused, size_t *total)
FORWARD(Malloc,
	size ? declare(driver.MemAlloc_v2((CUdeviceptr *)ptr, size), ptr, size) : no_memory(ptr),
	void **ptr, size_t size)
FORWARD(MallocAsync, declare(driver.MemAllocAsync((CUdeviceptr *)ptr, size, stream), ptr, size),
	void **ptr, size_t size, CUstream stream)
FORWARD(MallocManaged, driver.MemAllocManaged((CUdeviceptr *)ptr, size, flags),
	void **ptr, size_t size, unsigned int flags)
FORWARD(HostAlloc, size ? driver.MemHostAlloc(ptr, size, flags) : no_memory(ptr),
	void **ptr, size_t size, unsigned int flags)
FORWARD(MallocHost, cudaHostAlloc(ptr, size, 0), void **ptr, size_t size)
FORWARD(Free, ptr ? free_device(ptr) : CUDA_SUCCESS, void *ptr)
FORWARD(FreeAsync, free_on(ptr, stream), void *ptr, CUstream stream)
FORWARD(FreeHost, ptr ? wait_for_owner(ptr) ?: driver.MemFreeHost(ptr) : CUDA_SUCCESS, void *ptr)

FORWARD(DeviceGetDefaultMemPool, driver.DeviceGetDefaultMemPool(pool, device),
	CUmemoryPool *pool, int device)
FORWARD(MemPoolGetAttribute, driver.MemPoolGetAttribute(pool, attribute, value),
	CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
FORWARD(MemPoolSetAttribute, driver.MemPoolSetAttribute(pool, attribute, value),
	CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
FORWARD(MemPoolSetAccess, driver.MemPoolSetAccess(pool, descs, count),
	CUmemoryPool pool, const CUmemAccessDesc *descs, size_t count)
FORWARD(MemPoolTrimTo, driver.MemPoolTrimTo(pool, kept), CUmemoryPool pool, size_t kept)

FORWARD(IpcGetMemHandle, driver.IpcGetMemHandle(handle, ADDRESS(ptr)),
	CUipcMemHandle *handle, void *ptr)
FORWARD(IpcOpenMemHandle, driver.IpcOpenMemHandle_v2((CUdeviceptr *)ptr, handle, flags),
	void **ptr, CUipcMemHandle handle, unsigned int flags)
FORWARD(IpcCloseMemHandle, driver.IpcCloseMemHandle(ADDRESS(ptr)), void *ptr)

FORWARD(HostRegister, driver.MemHostRegister_v2(ptr, size, flags),
	void *ptr, size_t size, unsigned int flags)
FORWARD(HostUnregister, driver.MemHostUnregister(ptr), void *ptr)
FORWARD(HostGetDevicePointer, driver.MemHostGetDevicePointer_v2((CUdeviceptr *)ptr, host, flags),
	void **ptr, void *host, unsigned int flags)

FORWARD(Memcpy, driver.Memcpy(ADDRESS(dst), ADDRESS(src), size),
	void *dst, const void *src, size_t size, int kind __maybe_unused)
FORWARD(MemcpyAsync, driver.MemcpyAsync(ADDRESS(dst), ADDRESS(src), size, stream),
	void *dst, const void *src, size_t size, int kind __maybe_unused, CUstream stream)
FORWARD(MemcpyPeerAsync, driver.MemcpyAsync(ADDRESS(dst), ADDRESS(src), size, stream),
	void *dst, int dst_device __maybe_unused, const void *src, int src_device __maybe_unused,
	size_t size, CUstream stream)
FORWARD(Memcpy2DAsync, copy_rows(dst, dst_pitch, src, src_pitch, width, height, stream),
	void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width, size_t height,
	int kind __maybe_unused, CUstream stream)
FORWARD(Memset, driver.MemsetD8Async(ADDRESS(dst), byte, size, NULL),
	void *dst, int byte, size_t size)
FORWARD(MemsetAsync, driver.MemsetD8Async(ADDRESS(dst), byte, size, stream),
	void *dst, int byte, size_t size, CUstream stream)
/* clang-format on */
