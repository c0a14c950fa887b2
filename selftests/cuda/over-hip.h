/* SPDX-License-Identifier: MIT */
/*
 * Part of gpu.h: fills its table from AMD's real HIP runtime, so that the tests of streams and
 * capture run there unchanged. HIP has a current device in place of contexts, so a "context" here
 * is a device's number plus one.
 */
#ifndef SELFTESTS_CUDA_OVER_HIP_H
#define SELFTESTS_CUDA_OVER_HIP_H

#include <string.h>

#define HIP_MEMCPY_DEFAULT 4

static struct {
	CUresult (*SetDevice)(int);
	CUresult (*StreamGetDevice)(CUstream, CUdevice *);
	CUresult (*MemcpyAsync)(CUdeviceptr, CUdeviceptr, size_t, int, CUstream);
} over_hip;

/* The devices that were current before each push. */
static __thread int over_hip_stack[8];
static __thread size_t over_hip_depth;

static inline CUresult over_hip_retain(CUcontext *context, CUdevice device)
{
	*context = (CUcontext)(uintptr_t)(device + 1);
	return CUDA_SUCCESS;
}

static inline CUresult over_hip_push(CUcontext context)
{
	return cuda_calls.CtxGetDevice(&over_hip_stack[over_hip_depth++]) ?:
		       over_hip.SetDevice((int)(uintptr_t)context - 1);
}

static inline CUresult over_hip_pop(CUcontext *context)
{
	*context = NULL;
	return over_hip.SetDevice(over_hip_stack[--over_hip_depth]);
}

static inline CUresult over_hip_current(CUcontext *context)
{
	CUdevice device = -1;

	return (over_hip_depth ? cuda_calls.CtxGetDevice(&device) : 0) ?:
		       over_hip_retain(context, device);
}

static inline CUresult over_hip_stream_context(CUstream stream, CUcontext *context)
{
	CUdevice device;

	return over_hip.StreamGetDevice(stream, &device) ?: over_hip_retain(context, device);
}

static inline CUresult over_hip_copy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return over_hip.MemcpyAsync(dst, src, size, HIP_MEMCPY_DEFAULT, stream);
}

/*
 * HIP fills with a kernel, which the KFD model does not run, so this copies from pinned memory.
 * That memory is kept, since a graph may replay the copy.
 */
static inline CUresult over_hip_fill(CUdeviceptr dst, unsigned char byte, size_t size,
				     CUstream stream)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	CUresult result;
	void *bytes;

	cuda_calls.ThreadExchangeStreamCaptureMode(&mode);
	result = cuda_calls.MemHostAlloc(&bytes, size, 0);
	cuda_calls.ThreadExchangeStreamCaptureMode(&mode);
	return result ?: over_hip_copy(dst, (uintptr_t)memset(bytes, byte, size), size, stream);
}

/* Whether the real runtime is preloaded. Tests reach the stand-in through the CUDA model. */
static inline bool over_hip_wanted(void)
{
	return !getenv("BERTH_MODEL_HIP") && dlsym(RTLD_DEFAULT, "hipInit");
}

#define OVER_HIP_FIND(name, version, suffix, twin, ...) \
	*(void **)&cuda_calls.name = dlsym(RTLD_DEFAULT, "hip" twin);

static inline void over_hip_load(void)
{
	DRIVER_CALLS(OVER_HIP_FIND)
	MORE_CALLS(OVER_HIP_FIND)
	*(void **)&cuda_calls.MemHostAlloc = dlsym(RTLD_DEFAULT, "hipHostMalloc");
	*(void **)&cuda_calls.MemFreeHost = dlsym(RTLD_DEFAULT, "hipHostFree");
	*(void **)&over_hip.SetDevice = dlsym(RTLD_DEFAULT, "hipSetDevice");
	*(void **)&over_hip.StreamGetDevice = dlsym(RTLD_DEFAULT, "hipStreamGetDevice");
	*(void **)&over_hip.MemcpyAsync = dlsym(RTLD_DEFAULT, "hipMemcpyAsync");
	cuda_calls.DevicePrimaryCtxRetain = over_hip_retain;
	cuda_calls.CtxPushCurrent = over_hip_push;
	cuda_calls.CtxPopCurrent = over_hip_pop;
	cuda_calls.CtxGetCurrent = over_hip_current;
	cuda_calls.StreamGetCtx = over_hip_stream_context;
	cuda_calls.MemcpyAsync = over_hip_copy;
	if (model_kfd())
		cuda_calls.MemsetD8Async = over_hip_fill;
}

#endif
