// SPDX-License-Identifier: MIT
/*
 * Streams, fences, and waiting for a whole GPU.
 *
 * That wait ruins any graph capture in progress, and the driver cannot be asked
 * whether there is one. Nor can a stream that was seen capturing be asked later,
 * as its owner may have destroyed it. So a stream of our own joins each capture
 * that we see. This witness adds no node, and is capturing for just as long.
 */
#include <stdlib.h>

#include "cuda/memory.h"
#include "lib/base/fork.h"

/* With a GPU's node, the id of its legacy stream, which is never destroyed. */
#define LEGACY_ID (UINT64_C(1) << 63)

struct event {
	struct list link;
	struct gpu *gpu;
	CUevent event;
};

/* Of each GPU's idle streams and events. */
DEFINE_GLOBAL_LOCK(idle_lock, RANK_LEAF);
/* Of each GPU's witnesses; held while they are asked. */
DEFINE_GLOBAL_LOCK(witness_lock, RANK_BACKEND);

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

int lane_get(const struct scope *scope, struct lane **lane)
{
	struct list *link = idle_take(&scope->gpu->idle_streams);
	int ret;

	if (link) {
		*lane = container_of(link, struct lane, link);
		return 0;
	}
	*lane = malloc(sizeof(**lane));
	if (!*lane)
		return fail_no_metadata();
	ret = gpu_try(scope->gpu,
		      scope->calls->StreamCreate(&(*lane)->stream, CU_STREAM_NON_BLOCKING),
		      "create a stream");
	if (ret)
		free(*lane);
	return ret;
}

void lane_stock(const struct scope *scope)
{
	struct saved_error cause;
	struct lane *lane;

	error_save(&cause);
	if (!lane_get(scope, &lane))
		idle_put(&lane->link, &scope->gpu->idle_streams);
	error_restore(&cause);
}

int lane_finish(const struct scope *scope, struct lane *lane, bool queued, int ret)
{
	CUresult result = queued ? scope->calls->StreamSynchronize(lane->stream) : CUDA_SUCCESS;

	/* Giving up is costly: work that may still be running makes its memory unusable. */
	if (result)
		result = scope->calls->StreamSynchronize(lane->stream);
	idle_put(&lane->link, &scope->gpu->idle_streams);
	if (!result)
		return ret;
	gpu_explain(scope->gpu, result, "finish a transfer");
	return -EIO;
}

static void event_put(void *data)
{
	struct event *event = data;

	idle_put(&event->link, &event->gpu->idle_events);
}

static int event_get(const struct scope *scope, struct event **event)
{
	struct list *link = idle_take(&scope->gpu->idle_events);
	int ret;

	if (link) {
		*event = container_of(link, struct event, link);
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

static int event_poll(void *data)
{
	struct event *event = data;
	struct scope scope;
	CUresult result;
	int ret = scope_enter(&scope, event->gpu);

	if (ret)
		return ret;
	result = scope.calls->EventQuery(event->event);
	if (result != CUDA_ERROR_NOT_READY)
		ret = result ? gpu_fail(event->gpu, result, "ask about a stream's work") : 1;
	scope_leave(&scope);
	return ret;
}

static int event_wait(void *data)
{
	struct event *event = data;
	struct scope scope;
	int ret = scope_enter(&scope, event->gpu);

	if (ret)
		return ret;
	ret = gpu_try(event->gpu, scope.calls->EventSynchronize(event->event),
		      "wait for a stream's work");
	scope_leave(&scope);
	return ret;
}

static bool is_legacy(CUstream stream)
{
	return !stream || stream == CU_STREAM_LEGACY;
}

/* Enters the GPU of @stream, which may be a peer of @node. Special streams are @node's. */
static int enter_stream(struct scope *scope, int node, CUstream stream)
{
	struct driver *driver;
	CUdevice device;
	struct gpu *gpu;
	int ret = gpu_of(node, &gpu);

	if (!ret)
		ret = scope_enter(scope, gpu);
	if (ret || is_legacy(stream) || stream == CU_STREAM_PER_THREAD)
		return ret;
	driver = gpu->driver;
	ret = driver->vendor->stream_device(scope, stream, &device);
	if (!ret && device == gpu->device)
		return 0;
	scope_leave(scope);
	if (ret)
		return ret;
	for (int i = 0; i < driver->gpu_count; i++) {
		if (driver->gpus[i].device == device)
			return scope_enter(scope, &driver->gpus[i]);
	}
	return fail(-EINVAL, "stream %p is on an unknown GPU", (void *)stream);
}

int gpu_stream_fence(int node, void *stream, struct berth_fence *fence)
{
	struct event *event;
	struct scope scope;
	int ret = enter_stream(&scope, node, stream);

	if (ret)
		return ret;
	ret = event_get(&scope, &event);
	if (!ret) {
		ret = gpu_try(scope.gpu, scope.calls->EventRecord(event->event, stream),
			      "record an event on stream %p", stream);
		if (ret)
			event_put(event);
		else
			*fence = (struct berth_fence){ sizeof(*fence), event, event_poll,
						       event_wait, event_put };
	}
	scope_leave(&scope);
	return ret;
}

int gpu_stream_wait(int node, void *stream, const struct berth_fence *fence)
{
	const struct event *event = fence->data;
	struct scope scope;
	int ret = enter_stream(&scope, node, stream);

	if (ret)
		return ret;
	ret = gpu_try(scope.gpu, scope.calls->StreamWaitEvent(stream, event->event, 0),
		      "make stream %p wait for an event", stream);
	scope_leave(&scope);
	return ret;
}

/* The legacy stream counts as capturing while a blocking stream is: it cannot be used. */
static int is_capturing(const struct scope *scope, CUstream stream, bool *capturing)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	CUresult result = scope->calls->StreamIsCapturing(stream, &status);

	*capturing = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
		     (!result && status != CU_STREAM_CAPTURE_STATUS_NONE);
	if (*capturing)
		return 0;
	return gpu_try(scope->gpu, result, "ask whether stream %p is capturing", (void *)stream);
}

/* Lets go of witnesses whose captures have ended. Under witness_lock. */
static int dismiss_witnesses(const struct scope *scope)
{
	struct lane *lane, *next;

	list_for_each_entry_safe(lane, next, &scope->gpu->witnesses, link) {
		bool capturing;
		int ret = is_capturing(scope, lane->stream, &capturing);

		if (ret)
			return ret;
		if (capturing)
			continue;
		list_del(&lane->link);
		/* Not kept for copies: HIP leaves traces of a capture in its streams. */
		scope->calls->StreamDestroy(lane->stream);
		free(lane);
	}
	return 0;
}

static CUresult order(const struct scope *scope, CUevent event, CUstream first, CUstream second)
{
	CUresult result = scope->calls->EventRecord(event, first);

	return result ? result : scope->calls->StreamWaitEvent(second, event, 0);
}

/* Forks the capture to a new witness, and joins it again at once. Under witness_lock. */
static int add_witness(const struct scope *scope, CUstream stream, uint64_t capture)
{
	struct event *event;
	struct lane *lane;
	CUresult result;
	int ret = event_get(scope, &event);

	if (ret)
		return ret;
	ret = lane_get(scope, &lane);
	if (ret) {
		event_put(event);
		return ret;
	}
	result = order(scope, event->event, stream, lane->stream);
	lane->capture = result ? 0 : capture;
	list_add(&lane->link, &scope->gpu->witnesses);
	if (!result)
		result = order(scope, event->event, lane->stream, stream);
	scope->calls->EventDestroy(event->event);
	free(event);
	return gpu_try(scope->gpu, result, "follow the graph capture on stream %p", (void *)stream);
}

static int witness_locked(const struct scope *scope, CUstream stream, uint64_t capture)
{
	struct lane *lane;
	int ret;

	list_for_each_entry(lane, &scope->gpu->witnesses, link) {
		if (lane->capture == capture)
			return 0;
	}
	ret = dismiss_witnesses(scope);
	return ret ? ret : add_witness(scope, stream, capture);
}

static int witness(const struct scope *scope, CUstream stream)
{
	CUstreamCaptureStatus status;
	cuuint64_t capture = 0;
	int ret = gpu_try(scope->gpu, scope->calls->StreamGetCaptureInfo(stream, &status, &capture),
			  "identify the graph capture on stream %p", (void *)stream);

	/* One that is already invalid has nothing to lose. */
	if (ret || status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return ret;
	pthread_mutex_lock(&witness_lock);
	ret = witness_locked(scope, stream, capture + 1);
	pthread_mutex_unlock(&witness_lock);
	return ret;
}

static int inspect_stream(const struct scope *scope, CUstream stream, uint64_t *id, bool *capturing)
{
	int ret = is_capturing(scope, stream, capturing);

	*id = 0;
	if (ret)
		return ret;
	/* Asking a capturing stream for its id would invalidate the capture. */
	if (*capturing)
		return is_legacy(stream) ? 0 : witness(scope, stream);
	if (!is_legacy(stream))
		return scope->gpu->driver->vendor->stream_id(scope, stream, id);
	*id = LEGACY_ID | (uint64_t)scope->gpu->node;
	return 0;
}

/*
 * Every allocation on a stream asks this. A created CUDA stream knows its context, and
 * neither call disturbs a capture, so two calls do in place of a scope's seven.
 */
static bool identify_quickly(const struct gpu *gpu, CUstream stream, uint64_t *id)
{
	const struct calls *calls = &gpu->driver->calls;
	CUstreamCaptureStatus status;
	unsigned long long number;

	if (!calls->StreamGetId || is_legacy(stream) || stream == CU_STREAM_PER_THREAD ||
	    calls->StreamIsCapturing(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE ||
	    calls->StreamGetId(stream, &number))
		return false;
	*id = cuda_id_of(number);
	return true;
}

int gpu_stream_info(int node, void *stream, uint64_t *id, bool *capturing)
{
	struct scope scope;
	struct gpu *gpu;
	int ret = gpu_of(node, &gpu);

	if (ret)
		return ret;
	*capturing = false;
	if (identify_quickly(gpu, stream, id))
		return 0;
	ret = enter_stream(&scope, node, stream);
	if (ret)
		return ret;
	ret = inspect_stream(&scope, stream, id, capturing);
	scope_leave(&scope);
	return ret;
}

static int refuse_during_capture(const struct scope *scope)
{
	bool capturing;
	int ret;

	pthread_mutex_lock(&witness_lock);
	ret = dismiss_witnesses(scope);
	capturing = !list_empty(&scope->gpu->witnesses);
	pthread_mutex_unlock(&witness_lock);
	if (!ret && !capturing)
		ret = is_capturing(scope, NULL, &capturing);
	if (!ret && capturing)
		return fail(-EBUSY, "%s: a graph capture is in progress; end it first",
			    node_text(scope->gpu->node).s);
	return ret;
}

int gpu_drain(int node)
{
	struct scope scope;
	struct gpu *gpu;
	int ret = gpu_of(node, &gpu);

	if (!ret)
		ret = scope_enter(&scope, gpu);
	if (ret)
		return ret;
	ret = refuse_during_capture(&scope);
	if (!ret)
		ret = gpu_try(gpu, scope.calls->CtxSynchronize(), "wait for its queued work");
	scope_leave(&scope);
	return ret;
}

static void idle_take_all(struct list *to, struct list *idle)
{
	struct list *link;

	while ((link = idle_take(idle)))
		list_add(link, to);
}

/* One stream stays idle, as lane_stock() wants, and so does what the driver will not destroy. */
static void trim_idle(const struct scope *scope)
{
	struct gpu *gpu = scope->gpu;
	struct event *event, *next_event;
	struct lane *lane, *next_lane;
	DEFINE_LIST(events);
	DEFINE_LIST(lanes);

	idle_take_all(&lanes, &gpu->idle_streams);
	list_for_each_entry_safe(lane, next_lane, &lanes, link) {
		if (!next_lane || scope->calls->StreamDestroy(lane->stream))
			idle_put(&lane->link, &gpu->idle_streams);
		else
			free(lane);
	}
	idle_take_all(&events, &gpu->idle_events);
	list_for_each_entry_safe(event, next_event, &events, link) {
		if (scope->calls->EventDestroy(event->event))
			event_put(event);
		else
			free(event);
	}
}

static bool has_idle(struct gpu *gpu)
{
	bool some;

	pthread_mutex_lock(&idle_lock);
	some = !list_empty(&gpu->idle_streams) || !list_empty(&gpu->idle_events);
	pthread_mutex_unlock(&idle_lock);
	return some;
}

void gpu_trim(struct vendor *vendor)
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
