/* SPDX-License-Identifier: MIT */
/*
 * The variants for programs that were built with a per-thread default stream. The list is
 * X(name, version, suffix, plain suffix, (arguments), parameters...), and the parameter "stream"
 * is the one whose NULL they read differently.
 */
#ifndef MODELS_CUDA_PER_THREAD_H
#define MODELS_CUDA_PER_THREAD_H

/* clang-format off */
#define PER_THREAD_CALLS(X) \
	X(LaunchKernel, 7000, _ptsz, , (kernel, gx, gy, gz, bx, by, bz, shared, stream, args, extra), \
	  CUfunction kernel, unsigned int gx, unsigned int gy, unsigned int gz, unsigned int bx, \
	  unsigned int by, unsigned int bz, unsigned int shared, CUstream stream, void **args, \
	  void **extra) \
	X(LaunchHostFunc, 10000, _ptsz, , (stream, function, data), \
	  CUstream stream, CUhostFn function, void *data) \
	X(GraphLaunch, 10000, _ptsz, , (exec, stream), CUgraphExec exec, CUstream stream) \
	X(MemsetD8Async, 7000, _ptsz, , (dst, byte, size, stream), \
	  CUdeviceptr dst, unsigned char byte, size_t size, CUstream stream) \
	X(MemcpyAsync, 7000, _ptsz, , (dst, src, size, stream), \
	  CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) \
	X(MemAllocAsync, 11020, _ptsz, , (ptr, size, stream), \
	  CUdeviceptr *ptr, size_t size, CUstream stream) \
	X(MemFreeAsync, 11020, _ptsz, , (ptr, stream), CUdeviceptr ptr, CUstream stream) \
	X(EventRecord, 7000, _ptsz, , (event, stream), CUevent event, CUstream stream) \
	X(StreamWaitEvent, 7000, _ptsz, , (stream, event, flags), \
	  CUstream stream, CUevent event, unsigned int flags) \
	X(StreamQuery, 7000, _ptsz, , (stream), CUstream stream) \
	X(StreamSynchronize, 7000, _ptsz, , (stream), CUstream stream) \
	X(StreamIsCapturing, 10000, _ptsz, , (stream, status), \
	  CUstream stream, CUstreamCaptureStatus *status) \
	X(StreamBeginCapture, 10010, _v2_ptsz, _v2, (stream, mode), \
	  CUstream stream, CUstreamCaptureMode mode) \
	X(StreamEndCapture, 10000, _ptsz, , (stream, graph), CUstream stream, CUgraph *graph)
/* clang-format on */

#define PER_THREAD_PROTOTYPE(name, version, suffix, plain, arguments, ...) \
	MODEL_EXPORT CUresult cu##name##suffix(__VA_ARGS__);

#endif
