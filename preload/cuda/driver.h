/* SPDX-License-Identifier: MIT */
/* The real driver, as the front itself calls it. */
#ifndef PRELOAD_CUDA_DRIVER_H
#define PRELOAD_CUDA_DRIVER_H

#include "cuda/front_types.h"
#include "preload/shim/shim.h"

/* X(name, suffix of its symbol, parameters...). Every driver that Berth takes has them all. */
/* clang-format off */
#define FRONT_CALLS(X) \
	X(DeviceCanAccessPeer, , int *, CUdevice, CUdevice) \
	X(DeviceGetAttribute, , int *, CUdevice_attribute, CUdevice) \
	X(DeviceGetCount, , int *) \
	X(DeviceGetDefaultMemPool, , CUmemoryPool *, CUdevice) \
	X(DeviceGetGraphMemAttribute, , CUdevice, unsigned int, void *) \
	X(DeviceGetMemPool, , CUmemoryPool *, CUdevice) \
	X(DeviceGetPCIBusId, , char *, int, CUdevice) \
	X(DevicePrimaryCtxGetState, , CUdevice, unsigned int *, int *) \
	X(DevicePrimaryCtxRelease, _v2, CUdevice) \
	X(DevicePrimaryCtxRetain, , CUcontext *, CUdevice) \
	X(DeviceTotalMem, _v2, size_t *, CUdevice) \
	X(CtxDestroy, _v2, CUcontext) \
	X(CtxGetCurrent, , CUcontext *) \
	X(CtxGetDevice, , CUdevice *) \
	X(CtxPopCurrent, _v2, CUcontext *) \
	X(CtxPushCurrent, _v2, CUcontext) \
	X(CtxSynchronize, , void) \
	X(MemAddressFree, , CUdeviceptr, size_t) \
	X(MemAddressReserve, , CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long) \
	X(MemAlloc, _v2, CUdeviceptr *, size_t) \
	X(MemExportToShareableHandle, , void *, CUmemGenericAllocationHandle, \
	  CUmemAllocationHandleType, unsigned long long) \
	X(MemFree, _v2, CUdeviceptr) \
	X(MemImportFromShareableHandle, , CUmemGenericAllocationHandle *, void *, \
	  CUmemAllocationHandleType) \
	X(MemMap, , CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) \
	X(MemRelease, , CUmemGenericAllocationHandle) \
	X(MemRetainAllocationHandle, , CUmemGenericAllocationHandle *, void *) \
	X(MemSetAccess, , CUdeviceptr, size_t, const CUmemAccessDesc *, size_t) \
	X(MemUnmap, , CUdeviceptr, size_t) \
	X(StreamGetCtx, , CUstream, CUcontext *) \
	X(StreamIsCapturing, , CUstream, CUstreamCaptureStatus *) \
	X(ThreadExchangeStreamCaptureMode, , CUstreamCaptureMode *)
/* clang-format on */

#define FRONT_MEMBER(name, suffix, ...) CUresult (*name)(__VA_ARGS__);

extern struct real_driver {
	FRONT_CALLS(FRONT_MEMBER)
} driver;

extern const struct shim *shim;

/* The real function with this symbol, or NULL. The second takes the library from library_of(). */
void *library_symbol(const char *soname, const char *name);
void *driver_symbol(const char *name);
/* Fills in @driver. Any number of threads may call it. */
void driver_load(void);

/*
 * These go around the front's own calls. They make @context current, and keep those calls from
 * ruining a capture in global mode. The second takes what the first returned.
 */
CUstreamCaptureMode own_calls_begin(CUcontext context);
void own_calls_end(CUstreamCaptureMode mode);

/* What the program is told of an error of the gate's or the library's. */
CUresult result_of(int err);

#endif
