// SPDX-License-Identifier: MIT
/* Berth's own streams and events, telling the program's streams apart, and waiting for a GPU. */
#include <stdlib.h>

#include "cuda/stream.h"
#include "lib/base/fork.h"

/* Combined with a GPU's node, this is the id of its legacy stream, which is never destroyed. */
#define LEGACY_ID (UINT64_C(1) << 63)

/* Guards each GPU's lists of idle streams and events. */
DEFINE_GLOBAL_LOCK(idle_lock, RANK_LEAF);

static struct list *idle_take(struct list *idle)
{
	struct list *link = NULL;

	pthread_mutex_lock(&idle_lock);
	if (!list_empty(idle)) {
		link = idle->next;
		list_del(link);
	}
	pthread_mutex_unlock(&idle_lock);
	return link;
}

static void idle_put(struct list *link, struct list *idle)
{
	pthread_mutex_lock(&idle_lock);
	list_add(link, idle);
	pthread_mutex_unlock(&idle_lock);
}

int own_stream_get(const struct scope *scope, struct own_stream **own)
{
	struct list *link = idle_take(&scope->gpu->idle_streams);
	int ret;

	if (link) {
		*own = container_of(link, struct own_stream, link);
		return 0;
	}
	*own = malloc(sizeof(**own));
	if (!*own)
		return fail_no_metadata();
	ret = gpu_try(scope->gpu,
		      scope->calls->StreamCreate(&(*own)->stream, CU_STREAM_NON_BLOCKING),
		      "create a stream");
	if (ret)
		free(*own);
	return ret;
}

void own_stream_stock(const struct scope *scope)
{
	struct saved_error cause;
	struct own_stream *own;

	error_save(&cause);
	if (!own_stream_get(scope, &own))
		idle_put(&own->link, &scope->gpu->idle_streams);
	error_restore(&cause);
}

int own_stream_finish(const struct scope *scope, struct own_stream *own, bool queued, int ret)
{
	CUresult result = queued ? scope->calls->StreamSynchronize(own->stream) : CUDA_SUCCESS;

	/* Try twice, since memory that a transfer may still use is lost to its pool for good. */
	if (result)
		result = scope->calls->StreamSynchronize(own->stream);
	idle_put(&own->link, &scope->gpu->idle_streams);
	if (!result)
		return ret;
	gpu_explain(scope->gpu, result, "finish a transfer");
	return -EIO;
}

void own_event_put(struct own_event *event)
{
	idle_put(&event->link, &event->gpu->idle_events);
}

int own_event_get(const struct scope *scope, struct own_event **event)
{
	struct list *link = idle_take(&scope->gpu->idle_events);
	int ret;

	if (link) {
		*event = container_of(link, struct own_event, link);
		return 0;
	}
	*event = malloc(sizeof(**event));
	if (!*event)
		return fail_no_metadata();
	(*event)->gpu = scope->gpu;
	ret = gpu_try(scope->gpu,
		      scope->calls->EventCreate(&(*event)->event, CU_EVENT_DISABLE_TIMING),
		      "create an event");
	if (ret)
		free(*event);
	return ret;
}

/* The CUDA context that is current on this thread, or NULL. Call it outside a scope. */
static CUcontext callers_context(const struct gpu_device *gpu)
{
	const struct calls *calls = &gpu->driver->calls;
	CUcontext context;

	return calls->CtxGetCurrent && !calls->CtxGetCurrent(&context) ? context : NULL;
}

/* Sets scope->foreign to the caller's @context, if the program created that on the scope's GPU. */
static int adopt_callers_context(struct scope *scope, CUcontext context)
{
	CUresult result;
	CUdevice device;

	if (!context || context == load_acquire(&scope->gpu->context))
		return 0;
	result = context_device(scope, context, &device);
	/* A context stays current after another thread has destroyed it, but has no work. */
	if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
		return 0;
	if (!result && device == scope->gpu->device)
		scope->foreign = context;
	return gpu_try(scope->gpu, result, "find the GPU of this thread's context");
}

/* Enters @gpu, with the caller's own context on it as scope->foreign. */
static int enter_as_caller(struct scope *scope, struct gpu_device *gpu)
{
	CUcontext context = callers_context(gpu);
	int ret = scope_enter(scope, gpu);

	if (ret)
		return ret;
	ret = adopt_callers_context(scope, context);
	if (ret)
		scope_leave(scope);
	return ret;
}

static int enter_device(struct scope *scope, const struct driver *driver, CUdevice device)
{
	for (int i = 0; i < driver->gpu_count; i++) {
		if (driver->gpus[i].device == device)
			return scope_enter(scope, &driver->gpus[i]);
	}
	return fail(-EINVAL, "the stream is on an unknown GPU; give a live stream");
}

int stream_enter(struct scope *scope, int node, CUstream stream)
{
	struct gpu_device *gpu;
	CUcontext context;
	CUdevice device;
	int ret = gpu_of(node, &gpu);

	if (ret)
		return ret;
	if (stream_is_special(stream))
		return enter_as_caller(scope, gpu);
	ret = scope_enter(scope, gpu);
	if (ret)
		return ret;
	ret = gpu->driver->vendor->stream_device(scope, stream, &device, &context);
	if (ret) {
		scope_leave(scope);
		return ret;
	}
	if (device != gpu->device) {
		scope_leave(scope);
		ret = enter_device(scope, gpu->driver, device);
		if (ret)
			return ret;
	}
	if (context != load_acquire(&scope->gpu->context))
		scope->foreign = context;
	return 0;
}

static CUresult follow_by(const struct calls *calls, CUstream stream, CUstream follower,
			  CUevent event)
{
	CUresult result = calls->EventRecord(event, stream);

	return result ? result : calls->StreamWaitEvent(follower, event, 0);
}

/* A stream records only events of its own context, and Berth keeps none in a foreign one. */
static CUresult follow_foreign(const struct calls *calls, CUstream stream, CUstream follower)
{
	CUevent event;
	CUresult result = calls->EventCreate(&event, CU_EVENT_DISABLE_TIMING);

	if (result)
		return result;
	result = follow_by(calls, stream, follower, event);
	calls->EventDestroy(event);
	return result;
}

CUresult stream_follow(const struct scope *scope, CUstream stream, CUstream follower, CUevent spare)
{
	if (!scope->foreign)
		return follow_by(scope->calls, stream, follower, spare);
	return in_stream_context(scope, follow_foreign(scope->calls, stream, follower));
}

static int inspect_stream(const struct scope *scope, CUstream stream, uint64_t *id, bool *capturing)
{
	int ret = capture_notice(scope, stream, capturing);

	/*
	 * Asking a capturing stream for its id would invalidate the capture. A stream of a foreign
	 * context gets no id, so that lib/ fences each free on it: gpu_drain() on another thread
	 * would not wait for that stream.
	 */
	*id = 0;
	if (ret || *capturing || scope->foreign)
		return ret;
	if (!stream_is_legacy(stream))
		return scope->gpu->driver->vendor->stream_id(scope, stream, id);
	*id = LEGACY_ID | (uint64_t)scope->gpu->node;
	return 0;
}

/*
 * Every allocation on a stream asks for its id. A created CUDA stream needs no current context,
 * and none of these calls disturbs a capture, so the usual case does without a scope.
 */
static bool identify_quickly(const struct gpu_device *gpu, CUstream stream, uint64_t *id)
{
	const struct calls *calls = &gpu->driver->calls;
	CUstreamCaptureStatus status;
	unsigned long long number;
	CUcontext context;

	if (!calls->StreamGetId || stream_is_special(stream) ||
	    calls->StreamIsCapturing(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE ||
	    calls->StreamGetCtx(stream, &context) || context != load_acquire(&gpu->context) ||
	    calls->StreamGetId(stream, &number))
		return false;
	*id = cuda_id_of(number);
	return true;
}

int gpu_stream_info(int node, void *stream, uint64_t *id, bool *capturing)
{
	struct scope scope;
	struct gpu_device *gpu;
	int ret = gpu_of(node, &gpu);

	if (ret)
		return ret;
	*capturing = false;
	if (identify_quickly(gpu, stream, id))
		return 0;
	ret = stream_enter(&scope, node, stream);
	if (ret)
		return ret;
	ret = inspect_stream(&scope, stream, id, capturing);
	scope_leave(&scope);
	return ret;
}

static int drain_context(const struct scope *scope)
{
	int ret = capture_refuse(scope);

	if (ret)
		return ret;
	return gpu_try(scope->gpu, in_stream_context(scope, scope->calls->CtxSynchronize()),
		       "wait for its queued work");
}

/*
 * Access to mapped memory is granted to a GPU, so every context on it may have work queued there.
 * The driver cannot list contexts, and one that Berth remembered might have been destroyed since.
 * That leaves the primary context and the caller's.
 */
int gpu_drain(int node)
{
	struct gpu_device *gpu;
	struct scope scope;
	int ret = gpu_of(node, &gpu);

	if (!ret)
		ret = enter_as_caller(&scope, gpu);
	if (ret)
		return ret;
	ret = drain_context(&scope);
	if (!ret && scope.foreign) {
		scope.foreign = NULL;
		ret = drain_context(&scope);
	}
	scope_leave(&scope);
	return ret;
}

static void idle_take_all(struct list *to, struct list *idle)
{
	struct list *link;

	while ((link = idle_take(idle)))
		list_add(link, to);
}

/* Keeps one stream for the next eviction, and whatever the driver refuses to destroy. */
static void trim_idle(const struct scope *scope)
{
	struct gpu_device *gpu = scope->gpu;
	struct own_event *event, *next_event;
	struct own_stream *own, *next_own;
	DEFINE_LIST(events);
	DEFINE_LIST(streams);

	idle_take_all(&streams, &gpu->idle_streams);
	list_for_each_entry_safe(own, next_own, &streams, link) {
		if (!next_own || scope->calls->StreamDestroy(own->stream))
			idle_put(&own->link, &gpu->idle_streams);
		else
			free(own);
	}
	idle_take_all(&events, &gpu->idle_events);
	list_for_each_entry_safe(event, next_event, &events, link) {
		if (scope->calls->EventDestroy(event->event))
			own_event_put(event);
		else
			free(event);
	}
}

static bool has_idle(struct gpu_device *gpu)
{
	bool some;

	pthread_mutex_lock(&idle_lock);
	some = !list_empty(&gpu->idle_streams) || !list_empty(&gpu->idle_events);
	pthread_mutex_unlock(&idle_lock);
	return some;
}

void gpu_trim(struct gpu_vendor *vendor)
{
	struct driver *driver = driver_running(vendor);
	struct scope scope;

	if (!driver)
		return;
	leftovers_retry();
	for (int i = 0; i < driver->gpu_count; i++) {
		if (!has_idle(&driver->gpus[i]) || scope_enter(&scope, &driver->gpus[i]))
			continue;
		trim_idle(&scope);
		scope_leave(&scope);
	}
}
