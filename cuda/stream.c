// SPDX-License-Identifier: MIT
/* Berth's own streams and events, telling the program's streams apart, and waiting for a GPU. */
#include <stdlib.h>

#include "cuda/stream.h"
#include "lib/base/fork.h"

/* Combined with a GPU's node, this is the id of its legacy stream, which is never destroyed. */
#define LEGACY_ID (UINT64_C(1) << 63)

/* A wait for less than this is over sooner than a sleeping thread could be woken. */
#define SLEEP_MIN MiB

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
	*own = calloc(1, sizeof(**own));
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

/* A wait for a stream spins, which would take CPUs from the program for as long as a wake lasts. */
static CUresult sleep_until_done(const struct calls *calls, struct own_stream *own)
{
	CUevent event;
	CUresult result;

	if (!own->done) {
		result = calls->EventCreate(&event,
					    CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
		if (result)
			return result;
		own->done = event;
	}
	result = calls->EventRecord(own->done, own->stream);
	return result ? result : calls->EventSynchronize(own->done);
}

CUresult own_stream_drop_event(const struct scope *scope, struct own_stream *own)
{
	CUresult result = own->done ? scope->calls->EventDestroy(own->done) : CUDA_SUCCESS;

	if (!result)
		own->done = NULL;
	return result;
}

int own_stream_finish(const struct scope *scope, struct own_stream *own, bool queued, int ret)
{
	CUresult result = CUDA_SUCCESS;

	if (queued)
		result = own->bytes < SLEEP_MIN ? scope->calls->StreamSynchronize(own->stream) :
						  sleep_until_done(scope->calls, own);
	own->bytes = 0;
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

static int enter_device(struct scope *scope, const struct driver *driver, CUdevice device)
{
	for (int i = 0; i < driver->gpu_count; i++) {
		if (driver->gpus[i].device == device)
			return scope_enter(scope, &driver->gpus[i]);
	}
	return fail(-EINVAL, "the stream is on an unknown GPU; give a live stream");
}

static int enter_streams_gpu(struct scope *scope, int node, CUstream stream)
{
	struct gpu_device *gpu;
	CUcontext context;
	CUdevice device;
	int ret = gpu_of(node, &gpu);

	if (ret)
		return ret;
	ret = scope_enter(scope, gpu);
	if (ret)
		return ret;
	if (stream_is_special(stream)) {
		scope->foreign = scope->callers;
		return 0;
	}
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

int stream_enter(struct scope *scope, int node, CUstream stream)
{
	int ret = enter_streams_gpu(scope, node, stream);

	if (ret || !scope->foreign)
		return ret;
	ret = context_remember(scope, scope->foreign);
	if (ret)
		scope_leave(scope);
	return ret;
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
	 * context gets no id, so that lib/ fences each free on it: the less often gpu_drain() needs
	 * such a context, the less it can meet the program's destroying it.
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
	    load_relaxed(&gpu->driver->closed) || calls->StreamIsCapturing(stream, &status) ||
	    status != CU_STREAM_CAPTURE_STATUS_NONE || stream_context(calls, stream, &context) ||
	    context != load_acquire(&gpu->context) || calls->StreamGetId(stream, &number))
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

/* Waits for @context, or for the primary one if that is NULL. */
static int drain_context(struct scope *scope, CUcontext context)
{
	CUresult result;
	int ret;

	scope->foreign = context;
	ret = capture_refuse(scope);
	if (ret)
		return ret;
	result = in_stream_context(scope, scope->calls->CtxSynchronize());
	if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
		return fail(
			-EBUSY,
			"%s: waiting for its work has invalidated a graph capture that Berth could not see; pin pools while capturing, or allocate with berth_alloc_on() on the capturing stream",
			node_text(scope->gpu->node).s);
	return gpu_try(scope->gpu, result, "wait for its queued work");
}

/* A wait for the primary context covers its green contexts too. */
int gpu_drain(int node)
{
	CUcontext context = NULL;
	struct gpu_device *gpu;
	struct scope scope;
	int ret = gpu_of(node, &gpu);

	if (!ret)
		ret = scope_enter(&scope, gpu);
	if (ret)
		return ret;
	if (scope.callers)
		ret = context_remember(&scope, scope.callers);
	while (!ret && (context = context_next(&scope, context)))
		ret = drain_context(&scope, context);
	if (!ret)
		ret = drain_context(&scope, NULL);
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
		if (!next_own || own_stream_drop_event(scope, own) ||
		    scope->calls->StreamDestroy(own->stream))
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
		struct gpu_device *gpu = &driver->gpus[i];

		if ((!has_idle(gpu) && !contexts_are_stale(gpu)) || scope_enter(&scope, gpu))
			continue;
		trim_idle(&scope);
		if (contexts_are_stale(gpu))
			contexts_forget(&scope);
		scope_leave(&scope);
	}
}
