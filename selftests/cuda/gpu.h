/* SPDX-License-Identifier: MIT */
/*
 * Streams, queued work and graph capture for tests, through the CUDA driver's
 * own API, on a model or on hardware. There is nothing to link. Where AMD's real
 * HIP runtime is preloaded, the same helpers go through that.
 *
 * The helpers return the driver's result, 0 for success, and leave the thread's
 * current context alone. cuda() gives every call: cuda()->StreamQuery(stream).
 */
#ifndef SELFTESTS_CUDA_GPU_H
#define SELFTESTS_CUDA_GPU_H

#include <pthread.h>
#include <unistd.h>

#include "models/control.h"
#include "models/cuda/api.h"

struct cuda_api {
	GET_PROC_ADDRESS(CALL_MEMBER)
	DRIVER_CALLS(CALL_MEMBER)
	MORE_CALLS(CALL_MEMBER)
	int version;
};

static struct cuda_api cuda_calls;

#define CUDA_FIND(name, version, ...) \
	cuda_calls.GetProcAddress("cu" #name, (void **)&cuda_calls.name, version, 0);

#include "selftests/cuda/over-hip.h"

static inline void cuda_find_calls(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	*(void **)&cuda_calls.GetProcAddress = library ? dlsym(library, "cuGetProcAddress") : NULL;
	if (!cuda_calls.GetProcAddress)
		return;
	DRIVER_CALLS(CUDA_FIND)
	MORE_CALLS(CUDA_FIND)
}

static inline void cuda_load(void)
{
	if (over_hip_wanted())
		over_hip_load();
	else
		cuda_find_calls();
	if (cuda_calls.Init && !cuda_calls.Init(0))
		cuda_calls.DriverGetVersion(&cuda_calls.version);
}

/* Starts the driver. NULL if there is none. Calls that it lacks are NULL. */
static inline const struct cuda_api *cuda(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, cuda_load);
	return cuda_calls.version ? &cuda_calls : NULL;
}

static inline int cuda_gpu_count(void)
{
	int count;

	return cuda() && !cuda()->DeviceGetCount(&count) ? count : 0;
}

/* Makes the primary context of @gpu current, until cuda_pop(). */
static inline int cuda_push(int gpu)
{
	CUcontext context;

	if (!cuda())
		return CUDA_ERROR_NO_DEVICE;
	return cuda()->DevicePrimaryCtxRetain(&context, gpu) ?: cuda()->CtxPushCurrent(context);
}

/* The same for the context of @stream. The null stream is the current context's, or GPU 0's. */
static inline int cuda_push_stream(void *stream)
{
	CUcontext context;

	if (cuda() && !cuda()->StreamGetCtx((CUstream)stream, &context))
		return cuda()->CtxPushCurrent(context);
	return cuda_push(0);
}

/* Yields @result. */
static inline int cuda_pop(int result)
{
	CUcontext context;

	cuda()->CtxPopCurrent(&context);
	return result;
}

/* A stream that is not ordered with the null stream, as frameworks make them. */
static inline int cuda_stream_create(int gpu, void **stream)
{
	return cuda_push(gpu) ?:
		       cuda_pop(cuda()->StreamCreate((CUstream *)stream, CU_STREAM_NON_BLOCKING));
}

/* It does not wait for the stream's work. */
static inline int cuda_stream_destroy(void *stream)
{
	return cuda()->StreamDestroy((CUstream)stream);
}

/*
 * From cuda_hold() until cuda_let_go(), the work of cuda_write_later() does not start. So a test
 * can assert that a call did not wait for it, however slowly the test itself runs. If the call does
 * wait, the hold ends by itself after ten seconds, and the assertion fails.
 */
static bool cuda_holding;

static inline void cuda_hold(void)
{
	__atomic_store_n(&cuda_holding, true, __ATOMIC_RELAXED);
}

static inline void cuda_let_go(void)
{
	__atomic_store_n(&cuda_holding, false, __ATOMIC_RELAXED);
}

/* A host function. Its last pause only makes a missing wait show; no right result depends on it. */
static inline void cuda_dawdle(void *data)
{
	(void)data;
	for (int ms = 0; ms < 10000 && __atomic_load_n(&cuda_holding, __ATOMIC_RELAXED); ms++)
		usleep(1000);
	usleep(50000);
}

/* Also ends a hold. */
static inline int cuda_stream_wait(void *stream)
{
	cuda_let_go();
	return cuda_push_stream(stream) ?: cuda_pop(cuda()->StreamSynchronize((CUstream)stream));
}

/* Whether @stream has work left. On the model it has until something waits for it. */
static inline bool cuda_stream_busy(void *stream)
{
	return !cuda_push_stream(stream) &&
	       cuda_pop(cuda()->StreamQuery((CUstream)stream)) == CUDA_ERROR_NOT_READY;
}

/* Queues a fill that runs late: on the model when waited for, elsewhere behind cuda_dawdle(). */
static inline int cuda_write_later(void *stream, void *ptr, unsigned char byte, size_t size)
{
	int result = cuda_push_stream(stream);

	if (result)
		return result;
	if (!model_cuda())
		result = cuda()->LaunchHostFunc((CUstream)stream, cuda_dawdle, NULL);
	return cuda_pop(
		result ?: cuda()->MemsetD8Async((uintptr_t)ptr, byte, size, (CUstream)stream));
}

/* In global mode, the strictest: an unsafe call from any thread invalidates it. */
static inline int cuda_capture_begin(void *stream)
{
	return cuda_push_stream(stream) ?:
					  cuda_pop(cuda()->StreamBeginCapture((CUstream)stream,
									      CU_STREAM_CAPTURE_MODE_GLOBAL));
}

/* 901 if the capture was invalidated. @graph, unless NULL, gets what can be launched. */
static inline int cuda_capture_end(void *stream, void **graph)
{
	CUgraph captured;
	int result = cuda_push_stream(stream);

	if (result)
		return result;
	result = cuda()->StreamEndCapture((CUstream)stream, &captured);
	if (result)
		return cuda_pop(result);
	if (graph)
		result = cuda()->GraphInstantiateWithFlags((CUgraphExec *)graph, captured, 0);
	cuda()->GraphDestroy(captured);
	return cuda_pop(result);
}

static inline int cuda_graph_launch(void *graph, void *stream)
{
	return cuda_push_stream(stream) ?:
		       cuda_pop(cuda()->GraphLaunch((CUgraphExec)graph, (CUstream)stream));
}

static inline int cuda_graph_destroy(void *graph)
{
	return cuda()->GraphExecDestroy((CUgraphExec)graph);
}

#endif
