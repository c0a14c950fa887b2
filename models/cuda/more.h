/* SPDX-License-Identifier: MIT */
/* Calls that unmodified programs make, and Berth itself does not. api.h includes this. */
#ifndef MODELS_CUDA_MORE_H
#define MODELS_CUDA_MORE_H

/* clang-format off */
/* As DRIVER_CALLS. */
#define SHARED_CALLS(X) \
	X(MemAllocPitch, 3020, _v2, "", CUdeviceptr *, size_t *, size_t, size_t, unsigned int) \
	X(MemAllocFromPoolAsync, 11020, , "", CUdeviceptr *, size_t, CUmemoryPool, CUstream) \
	X(DeviceGetDefaultMemPool, 11020, , "", CUmemoryPool *, CUdevice) \
	X(DeviceGetMemPool, 11020, , "", CUmemoryPool *, CUdevice) \
	X(DeviceGetGraphMemAttribute, 11040, , "", CUdevice, CUgraphMem_attribute, void *) \
	X(MemPoolCreate, 11020, , "", CUmemoryPool *, const CUmemPoolProps *) \
	X(MemPoolDestroy, 11020, , "", CUmemoryPool) \
	X(MemPoolGetAttribute, 11020, , "", CUmemoryPool, CUmemPool_attribute, void *) \
	X(MemPoolSetAttribute, 11020, , "", CUmemoryPool, CUmemPool_attribute, void *) \
	X(MemPoolSetAccess, 11020, , "", CUmemoryPool, const CUmemAccessDesc *, size_t) \
	X(MemPoolTrimTo, 11020, , "", CUmemoryPool, size_t) \
	X(IpcGetEventHandle, 4010, , "", CUipcEventHandle *, CUevent) \
	X(IpcOpenEventHandle, 4010, , "", CUevent *, CUipcEventHandle) \
	X(IpcGetMemHandle, 4010, , "", CUipcMemHandle *, CUdeviceptr) \
	X(IpcOpenMemHandle, 11000, _v2, "", CUdeviceptr *, CUipcMemHandle, unsigned int) \
	X(IpcCloseMemHandle, 4010, , "", CUdeviceptr)
/* clang-format on */

#endif
