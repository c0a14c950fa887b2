// SPDX-License-Identifier: MIT
/*
 * Fences behind the work on a program's stream. A fence is an event, and may outlive the stream.
 *
 * Two kinds of stream cannot record that event themselves. On HIP, each query of an event looks at
 * the stream that recorded it: it reads freed memory if that was destroyed, and invalidates a
 * capture that began there later. And an event in a CUDA context that the program created would die
 * with that context. For both, a relay stream of Berth's waits for the work and records the event.
 */
#include "cuda/stream.h"
#include "lib/base/fork.h"

/*
 * HIP spreads the streams of one priority over a few hardware queues, where a relay's wait would
 * hold up the program's other streams. Programs seldom use the low priority. CUDA clamps it.
 */
#define RELAY_PRIORITY 1

/* Guards each GPU's relays, and is held while one is created. */
DEFINE_GLOBAL_LOCK(relay_lock, RANK_BACKEND);

static int event_poll(void *data)
{
	struct own_event *event = data;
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
	struct own_event *event = data;
	struct scope scope;
	int ret = scope_enter(&scope, event->gpu);

	if (ret)
		return ret;
	ret = gpu_try(event->gpu, scope.calls->EventSynchronize(event->event),
		      "wait for a stream's work");
	scope_leave(&scope);
	return ret;
}

static void event_release(void *data)
{
	own_event_put(data);
}

/*
 * Each stream has its own relay, so that its fences wait for no other stream. Beyond RELAYS_MAX
 * streams they share, which can delay a fence but never ends one early. Needs relay_lock.
 */
static CUresult relay_find(const struct scope *scope, CUstream source, CUstream *stream)
{
	struct gpu_device *gpu = scope->gpu;
	struct relay *relay = &gpu->relays[gpu->next_relay];
	CUresult result;

	for (size_t i = 0; i < RELAYS_MAX; i++) {
		*stream = gpu->relays[i].stream;
		if (*stream && gpu->relays[i].source == source)
			return CUDA_SUCCESS;
	}
	*stream = relay->stream;
	if (!*stream) {
		result = scope->calls->StreamCreateWithPriority(stream, CU_STREAM_NON_BLOCKING,
								RELAY_PRIORITY);
		if (result)
			return result;
	}
	*relay = (struct relay){ *stream, source };
	gpu->next_relay = (gpu->next_relay + 1) % RELAYS_MAX;
	return CUDA_SUCCESS;
}

static CUresult record_by_relay(const struct scope *scope, CUevent event, CUstream stream)
{
	CUresult result;
	CUstream relay;

	pthread_mutex_lock(&relay_lock);
	result = relay_find(scope, stream, &relay);
	pthread_mutex_unlock(&relay_lock);
	if (!result)
		result = stream_follow(scope, stream, relay, event);
	return result ? result : scope->calls->EventRecord(event, relay);
}

static CUresult record(const struct scope *scope, CUevent event, CUstream stream)
{
	if (scope->foreign)
		return record_by_relay(scope, event, stream);
	/* The legacy stream is never destroyed and cannot capture. */
	if (stream_is_legacy(stream))
		return scope->calls->EventRecord(event, NULL);
	if (scope->gpu->driver->vendor->events_keep_stream)
		return record_by_relay(scope, event, stream);
	return scope->calls->EventRecord(event, stream);
}

int gpu_stream_fence(int node, void *stream, struct berth_fence *fence)
{
	struct own_event *event;
	struct scope scope;
	int ret = stream_enter(&scope, node, stream);

	if (ret)
		return ret;
	ret = own_event_get(&scope, &event);
	if (ret)
		goto out_leave;
	ret = gpu_try(scope.gpu, record(&scope, event->event, stream),
		      "record an event on stream %p", stream);
	if (ret)
		own_event_put(event);
	else
		*fence = (struct berth_fence){ sizeof(*fence), event, event_poll, event_wait,
					       event_release };
out_leave:
	scope_leave(&scope);
	return ret;
}

int gpu_stream_wait(int node, void *stream, const struct berth_fence *fence)
{
	const struct own_event *event = fence->data;
	struct scope scope;
	CUresult result;
	int ret = stream_enter(&scope, node, stream);

	if (ret)
		return ret;
	result = in_stream_context(&scope, scope.calls->StreamWaitEvent(stream, event->event, 0));
	ret = gpu_try(scope.gpu, result, "make stream %p wait for an event", stream);
	scope_leave(&scope);
	return ret;
}
