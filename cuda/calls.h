/* SPDX-License-Identifier: MIT */
/*
 * The driver calls that Berth makes, as X(name, version, suffix, HIP, parameters...).
 *
 * The version is that of the signature: a later one may give the same name to
 * a function with other parameters. "cu", the name and the suffix make the
 * symbol that libcuda exports. HIP is the name, less "hip", of the function
 * with the same parameters in the HIP runtime, or "" if it has none.
 */
#ifndef CUDA_CALLS_H
#define CUDA_CALLS_H

/* clang-format off */
#define DRIVER_CALLS(X) \
	X(Init, 2000, , "Init", unsigned int) \
	X(DriverGetVersion, 2020, , "RuntimeGetVersion", int *) \
	X(GetErrorName, 6000, , "DrvGetErrorName", CUresult, const char **) \
	X(DeviceGetCount, 2000, , "GetDeviceCount", int *) \
	X(DeviceGet, 2000, , "DeviceGet", CUdevice *, int) \
	X(DeviceGetAttribute, 2000, , "DeviceGetAttribute", int *, CUdevice_attribute, CUdevice) \
	X(DeviceGetName, 2000, , "DeviceGetName", char *, int, CUdevice) \
	X(DeviceGetUuid, 11040, _v2, "DeviceGetUuid", CUuuid *, CUdevice) \
	X(DeviceGetPCIBusId, 4010, , "DeviceGetPCIBusId", char *, int, CUdevice) \
	X(DeviceTotalMem, 3020, _v2, "DeviceTotalMem", size_t *, CUdevice) \
	X(DeviceCanAccessPeer, 4000, , "DeviceCanAccessPeer", int *, CUdevice, CUdevice) \
	X(DevicePrimaryCtxRetain, 7000, , "", CUcontext *, CUdevice) \
	X(CtxPushCurrent, 4000, _v2, "", CUcontext) \
	X(CtxPopCurrent, 4000, _v2, "", CUcontext *) \
	X(CtxGetCurrent, 4000, , "", CUcontext *) \
	X(CtxGetDevice, 2000, , "GetDevice", CUdevice *) \
	X(CtxSynchronize, 2000, , "DeviceSynchronize", void) \
	X(MemGetInfo, 3020, _v2, "MemGetInfo", size_t *, size_t *) \
	X(MemAddressReserve, 10020, , "MemAddressReserve", \
	  CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long) \
	X(MemAddressFree, 10020, , "MemAddressFree", CUdeviceptr, size_t) \
	X(MemGetAllocationGranularity, 10020, , "MemGetAllocationGranularity", \
	  size_t *, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) \
	X(MemCreate, 10020, , "MemCreate", \
	  CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long) \
	X(MemRelease, 10020, , "MemRelease", CUmemGenericAllocationHandle) \
	X(MemMap, 10020, , "MemMap", \
	  CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) \
	X(MemUnmap, 10020, , "MemUnmap", CUdeviceptr, size_t) \
	X(MemSetAccess, 10020, , "MemSetAccess", \
	  CUdeviceptr, size_t, const CUmemAccessDesc *, size_t) \
	X(MemGetAccess, 10020, , "MemGetAccess", \
	  unsigned long long *, const CUmemLocation *, CUdeviceptr) \
	X(MemExportToShareableHandle, 10020, , "MemExportToShareableHandle", \
	  void *, CUmemGenericAllocationHandle, CUmemAllocationHandleType, unsigned long long) \
	X(MemImportFromShareableHandle, 10020, , "MemImportFromShareableHandle", \
	  CUmemGenericAllocationHandle *, void *, CUmemAllocationHandleType) \
	X(MemGetAllocationPropertiesFromHandle, 10020, , "MemGetAllocationPropertiesFromHandle", \
	  CUmemAllocationProp *, CUmemGenericAllocationHandle) \
	X(MemAllocManaged, 6000, , "MallocManaged", CUdeviceptr *, size_t, unsigned int) \
	X(MemFree, 3020, _v2, "Free", CUdeviceptr) \
	X(MemPrefetchAsync, 8000, , "MemPrefetchAsync", CUdeviceptr, size_t, CUdevice, CUstream) \
	X(MemAdvise, 8000, , "MemAdvise", CUdeviceptr, size_t, CUmem_advise, CUdevice) \
	X(MemHostAlloc, 2020, , "", void **, size_t, unsigned int) \
	X(MemFreeHost, 2000, , "", void *) \
	X(PointerGetAttribute, 4000, , "", void *, CUpointer_attribute, CUdeviceptr) \
	X(MemHostRegister, 6050, _v2, "HostRegister", void *, size_t, unsigned int) \
	X(MemHostUnregister, 4000, , "HostUnregister", void *) \
	X(MemHostGetDevicePointer, 3020, _v2, "HostGetDevicePointer", \
	  CUdeviceptr *, void *, unsigned int) \
	X(MemcpyAsync, 4000, , "", CUdeviceptr, CUdeviceptr, size_t, CUstream) \
	X(MemsetD8Async, 3020, , "MemsetD8Async", CUdeviceptr, unsigned char, size_t, CUstream) \
	X(StreamCreate, 2000, , "StreamCreateWithFlags", CUstream *, unsigned int) \
	X(StreamCreateWithPriority, 5050, , "StreamCreateWithPriority", \
	  CUstream *, unsigned int, int) \
	X(StreamDestroy, 4000, _v2, "StreamDestroy", CUstream) \
	X(StreamSynchronize, 2000, , "StreamSynchronize", CUstream) \
	X(StreamWaitEvent, 3020, , "StreamWaitEvent", CUstream, CUevent, unsigned int) \
	X(StreamGetCtx, 9020, , "", CUstream, CUcontext *) \
	X(StreamGetGreenCtx, 12040, , "", CUstream, CUgreenCtx *) \
	X(StreamGetId, 12000, , "", CUstream, unsigned long long *) \
	X(StreamGetCaptureInfo, 10010, , "StreamGetCaptureInfo", \
	  CUstream, CUstreamCaptureStatus *, cuuint64_t *) \
	X(StreamIsCapturing, 10000, , "StreamIsCapturing", CUstream, CUstreamCaptureStatus *) \
	X(ThreadExchangeStreamCaptureMode, 10010, , "ThreadExchangeStreamCaptureMode", \
	  CUstreamCaptureMode *) \
	X(EventCreate, 2000, , "EventCreateWithFlags", CUevent *, unsigned int) \
	X(EventDestroy, 4000, _v2, "EventDestroy", CUevent) \
	X(EventRecord, 2000, , "EventRecord", CUevent, CUstream) \
	X(EventQuery, 2000, , "EventQuery", CUevent) \
	X(EventSynchronize, 2000, , "EventSynchronize", CUevent) \
	X(ModuleLoadData, 2000, , "", CUmodule *, const void *) \
	X(ModuleGetFunction, 2000, , "", CUfunction *, CUmodule, const char *) \
	X(ModuleGetGlobal, 3020, _v2, "", CUdeviceptr *, size_t *, CUmodule, const char *) \
	X(LaunchKernel, 4000, , "", CUfunction, unsigned int, unsigned int, unsigned int, \
	  unsigned int, unsigned int, unsigned int, unsigned int, CUstream, void **, void **)

/* Signatures that took over the name of one above. The name of their member has the suffix too. */
#define LATER_DRIVER_CALLS(X) \
	X(StreamGetCtx, 12050, _v2, "", CUstream, CUcontext *, CUgreenCtx *)
/* clang-format on */

/* Makes a struct of function pointers from such a list. */
#define CALL_MEMBER(name, version, suffix, hip, ...) CUresult (*name)(__VA_ARGS__);
#define LATER_CALL_MEMBER(name, version, suffix, hip, ...) CUresult (*name##suffix)(__VA_ARGS__);

/* cuGetProcAddress as drivers from 11.3 on export it. The one with five parameters is _v2. */
#define GET_PROC_ADDRESS(X) X(GetProcAddress, 11030, , "", const char *, void **, int, cuuint64_t)

#endif
