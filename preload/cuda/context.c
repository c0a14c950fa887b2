// SPDX-License-Identifier: MIT
/* The program's contexts. The driver cannot list them, and all must drain before a sleep. */
#include <pthread.h>
#include <stdlib.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

/* One of cuCtxCreate(). The primary context's wait covers the green contexts that are cut from it. */
struct context {
	struct list link;
	CUcontext handle;
	unsigned int waiters; /* It is not destroyed while the front waits for it. */
};

static DEFINE_LIST(contexts);
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wait_ended = PTHREAD_COND_INITIALIZER;

static CUresult synchronize(CUcontext handle)
{
	CUstreamCaptureMode mode = own_calls_begin(handle);
	CUresult result = driver.CtxSynchronize();

	own_calls_end(mode);
	return result;
}

/* Locked, but it drops the lock while it waits. */
static CUresult sync_created(struct context *context)
{
	CUresult result;

	context->waiters++;
	pthread_mutex_unlock(&contexts_lock);
	result = synchronize(context->handle);
	pthread_mutex_lock(&contexts_lock);
	context->waiters--;
	pthread_cond_broadcast(&wait_ended);
	return result;
}

static struct context *find_created(CUcontext handle)
{
	struct context *context;

	list_for_each_entry(context, &contexts, link)
		if (context->handle == handle)
			break;
	return context;
}

CUresult context_sync(CUcontext handle)
{
	struct context *context;
	CUresult result;

	pthread_mutex_lock(&contexts_lock);
	context = find_created(handle);
	result = context ? sync_created(context) : CUDA_SUCCESS;
	pthread_mutex_unlock(&contexts_lock);
	for_each_gpu(gpu)
		if (gpu->primary == handle)
			result = synchronize(handle);
	return result;
}

static bool primary_is_active(CUdevice device)
{
	unsigned int flags;
	int active;

	return !driver.DevicePrimaryCtxGetState(device, &flags, &active) && active;
}

/* It asks the driver for the primary contexts, since a runtime may have made one unseen. */
void contexts_drain(void)
{
	struct context *context;
	CUcontext primary;
	int count = 0;

	driver.DeviceGetCount(&count);
	for (CUdevice device = 0; device < count; device++) {
		if (!primary_is_active(device) || driver.DevicePrimaryCtxRetain(&primary, device))
			continue;
		synchronize(primary);
		driver.DevicePrimaryCtxRelease(device);
	}
	pthread_mutex_lock(&contexts_lock);
	list_for_each_entry(context, &contexts, link)
		sync_created(context);
	pthread_mutex_unlock(&contexts_lock);
}

static CUresult create_as_asked(void *unused __maybe_unused)
{
	return forward();
}

static CUresult admit(CUdevice device, struct front_gpu **gpu)
{
	return gpu_get(device, gpu) ?: result_of(gate_admit_fixed((*gpu)->shared, 0, "a context"));
}

static CUresult retain_primary(CUcontext *handle __maybe_unused, CUdevice device)
{
	struct front_gpu *gpu = gpu_if_started(device);
	bool unseen = !gpu && primary_is_active(device);
	CUresult result = gpu ? forward() : gpu_create_context(device, create_as_asked, NULL);

	if (result)
		return result;
	result = gpu ? CUDA_SUCCESS : admit(device, &gpu);
	if (result) {
		driver.DevicePrimaryCtxRelease(device);
		return result;
	}
	if (unseen)
		store_relaxed(&gpu->retained_unseen, true);
	__atomic_add_fetch(&gpu->retains, 1, __ATOMIC_RELAXED);
	return CUDA_SUCCESS;
}

/* The library has streams and registrations in the primary context, so that itself must live on. */
static void clear_primary(struct front_gpu *gpu)
{
	gate_enter_quietly();
	allocations_end_context(gpu->primary);
	fixed_end_context(gpu->primary, true);
	gate_leave_quietly();
}

static CUresult release_primary(CUdevice device)
{
	struct front_gpu *gpu = gpu_if_started(device);
	unsigned int retains;
	CUresult result;

	if (!gpu || load_relaxed(&gpu->retained_unseen))
		return forward();
	/* One release too many would take the front's own hold. */
	retains = load_relaxed(&gpu->retains);
	do {
		if (!retains)
			return CUDA_ERROR_INVALID_CONTEXT;
	} while (!__atomic_compare_exchange_n(&gpu->retains, &retains, retains - 1, true,
					      __ATOMIC_RELAXED, __ATOMIC_RELAXED));
	result = forward();
	if (retains == 1)
		clear_primary(gpu);
	return result;
}

static CUresult reset_primary(CUdevice device)
{
	struct front_gpu *gpu = gpu_if_started(device);

	if (!gpu)
		return forward();
	clear_primary(gpu);
	return CUDA_SUCCESS;
}

static CUresult create_on(CUcontext *handle, CUdevice device)
{
	CUresult result = gpu_create_context(device, create_as_asked, NULL);
	struct context *context;
	struct front_gpu *gpu;

	if (result)
		return result;
	result = admit(device, &gpu);
	if (result) {
		driver.CtxDestroy(*handle);
		return result;
	}
	context = record_new(sizeof(*context));
	context->handle = *handle;
	pthread_mutex_lock(&contexts_lock);
	list_add_tail(&context->link, &contexts);
	pthread_mutex_unlock(&contexts_lock);
	return CUDA_SUCCESS;
}

/* Each revision has put one more parameter before the device, or taken one away. */
static CUresult create_v2(CUcontext *handle)
{
	return create_on(handle, (CUdevice)this_call->words[2]);
}

static CUresult create_v3(CUcontext *handle)
{
	return create_on(handle, (CUdevice)this_call->words[4]);
}

static CUresult create_v4(CUcontext *handle)
{
	return create_on(handle, (CUdevice)this_call->words[3]);
}

static bool is_created(CUcontext handle)
{
	bool found;

	pthread_mutex_lock(&contexts_lock);
	found = find_created(handle);
	pthread_mutex_unlock(&contexts_lock);
	return found;
}

static void forget_created(CUcontext handle)
{
	struct context *context;

	pthread_mutex_lock(&contexts_lock);
	while ((context = find_created(handle)) && context->waiters)
		pthread_cond_wait(&wait_ended, &contexts_lock);
	if (context)
		list_del(&context->link);
	pthread_mutex_unlock(&contexts_lock);
	free(context);
}

/* Its work must have ended by the time that a drain no longer knows of it. */
static CUresult destroy(CUcontext handle)
{
	struct front_gpu *gpu;
	CUresult result;

	if (!is_created(handle) || gpu_of_context(handle, &gpu))
		return forward();
	gate_enter_quietly();
	context_sync(handle);
	allocations_end_context(handle);
	fixed_end_context(handle, false);
	forget_created(handle);
	gate_hold_evictions(gpu->shared);
	result = forward();
	gate_allow_evictions(gpu->shared);
	captures_end_context(handle);
	gate_leave_quietly();
	return result;
}

static CUresult get_memory_info(size_t *free_bytes)
{
	CUresult result = forward();
	CUcontext context;
	struct front_gpu *gpu;

	if (result || !free_bytes)
		return result;
	return gpu_current(&gpu, &context) ?: result_of(gate_free_memory(gpu->shared, free_bytes));
}

const struct hook context_hooks[] = {
	{ "cuDevicePrimaryCtxRetain", 1, 7000, retain_primary },
	{ "cuDevicePrimaryCtxRelease", 1, 7000, release_primary },
	{ "cuDevicePrimaryCtxRelease", 2, 11000, release_primary },
	{ "cuDevicePrimaryCtxReset", 1, 7000, reset_primary },
	{ "cuDevicePrimaryCtxReset", 2, 11000, reset_primary },
	{ "cuCtxCreate", 2, 3020, create_v2 },
	{ "cuCtxCreate", 3, 11040, create_v3 },
	{ "cuCtxCreate", 4, 12050, create_v4 },
	{ "cuCtxDestroy", 1, 2000, destroy },
	{ "cuCtxDestroy", 2, 4000, destroy },
	{ "cuMemGetInfo", 2, 3020, get_memory_info },
	{ NULL },
};
