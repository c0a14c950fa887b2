/* SPDX-License-Identifier: MIT */
/* The CUDA driver's API as the model and the tests need it: Berth's part, and some more. */
#ifndef MODELS_CUDA_API_H
#define MODELS_CUDA_API_H

#include "cuda/calls.h"

#ifdef HAVE_CUDA_H
#include <cuda.h>
/* These name later signatures, and drivers still export the earlier ones. */
#undef cuGetProcAddress
#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuStreamGetCaptureInfo
#else
#include "models/cuda/types.h"
/* Only its size matters here, which is 144 bytes. */
typedef struct CUdevResource_st CUdevResource;
#endif

#include "models/cuda/more.h"

/* clang-format off */
/* As DRIVER_CALLS. */
#define MORE_CALLS(X) \
	X(GetErrorString, 6000, , "", CUresult, const char **) \
	X(PointerGetAttributes, 7000, , "", \
	  unsigned int, CUpointer_attribute *, void **, CUdeviceptr) \
	X(DevicePrimaryCtxRelease, 11000, _v2, "", CUdevice) \
	X(DevicePrimaryCtxGetState, 7000, , "", CUdevice, unsigned int *, int *) \
	X(DevicePrimaryCtxReset, 11000, _v2, "", CUdevice) \
	X(DeviceGetDevResource, 12040, , "", CUdevice, CUdevResource *, CUdevResourceType) \
	X(DevResourceGenerateDesc, 12040, , "", CUdevResourceDesc *, CUdevResource *, unsigned int) \
	X(GreenCtxCreate, 12040, , "", CUgreenCtx *, CUdevResourceDesc, CUdevice, unsigned int) \
	X(GreenCtxDestroy, 12040, , "", CUgreenCtx) \
	X(GreenCtxStreamCreate, 12050, , "", CUstream *, CUgreenCtx, unsigned int, int) \
	X(CtxFromGreenCtx, 12040, , "", CUcontext *, CUgreenCtx) \
	X(CtxCreate, 3020, _v2, "", CUcontext *, unsigned int, CUdevice) \
	X(CtxDestroy, 4000, _v2, "", CUcontext) \
	X(CtxSetCurrent, 4000, , "", CUcontext) \
	X(MemAlloc, 3020, _v2, "Malloc", CUdeviceptr *, size_t) \
	X(MemAllocAsync, 11020, , "", CUdeviceptr *, size_t, CUstream) \
	X(MemFreeAsync, 11020, , "", CUdeviceptr, CUstream) \
	X(MemGetAddressRange, 3020, _v2, "", CUdeviceptr *, size_t *, CUdeviceptr) \
	X(MemRetainAllocationHandle, 11000, , "", CUmemGenericAllocationHandle *, void *) \
	X(MemRangeGetAttribute, 8000, , "", \
	  void *, size_t, CUmem_range_attribute, CUdeviceptr, size_t) \
	X(Memcpy, 4000, , "", CUdeviceptr, CUdeviceptr, size_t) \
	X(ModuleUnload, 2000, , "", CUmodule) \
	X(StreamQuery, 2000, , "StreamQuery", CUstream) \
	X(LaunchHostFunc, 10000, , "LaunchHostFunc", CUstream, CUhostFn, void *) \
	X(StreamBeginCapture, 10010, _v2, "StreamBeginCapture", CUstream, CUstreamCaptureMode) \
	X(StreamEndCapture, 10000, , "StreamEndCapture", CUstream, CUgraph *) \
	X(GraphInstantiateWithFlags, 11040, , "GraphInstantiateWithFlags", \
	  CUgraphExec *, CUgraph, unsigned long long) \
	X(GraphExecUpdate, 12000, _v2, "", CUgraphExec, CUgraph, CUgraphExecUpdateResultInfo *) \
	X(GraphGetNodes, 10000, , "", CUgraph, CUgraphNode *, size_t *) \
	X(GraphLaunch, 10000, , "GraphLaunch", CUgraphExec, CUstream) \
	X(GraphExecDestroy, 10000, , "GraphExecDestroy", CUgraphExec) \
	X(GraphDestroy, 10000, , "GraphDestroy", CUgraph)

/* Signatures that took over the name of one above. */
#define LATER_CALLS(X) \
	LATER_DRIVER_CALLS(X) \
	X(GetProcAddress, 12000, _v2, "", \
	  const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *) \
	X(StreamGetCaptureInfo, 11030, _v2, "", CUstream, CUstreamCaptureStatus *, cuuint64_t *, \
	  CUgraph *, const CUgraphNode **, size_t *) \
	X(MemAdvise, 12020, _v2, "", CUdeviceptr, size_t, CUmem_advise, CUmemLocation) \
	X(MemPrefetchAsync, 12020, _v2, "", \
	  CUdeviceptr, size_t, CUmemLocation, unsigned int, CUstream) \
	X(CtxGetDevice, 13000, _v2, "", CUdevice *, CUcontext) \
	X(CtxSynchronize, 13000, _v2, "", CUcontext)
/* clang-format on */

#define ALL_CALLS(X) \
	GET_PROC_ADDRESS(X) DRIVER_CALLS(X) MORE_CALLS(X) SHARED_CALLS(X) LATER_CALLS(X)

#define CALL_PROTOTYPE(name, version, suffix, hip, ...) \
	__attribute__((visibility("default"))) CUresult cu##name##suffix(__VA_ARGS__);

#endif
