// SPDX-License-Identifier: MIT
/*
 * Knowing whether a graph capture is in progress.
 *
 * A wait for a whole GPU invalidates any capture, and the driver cannot be asked whether there is
 * one. Nor can a stream that was seen capturing be asked later, as its owner may have destroyed it.
 * So a stream of Berth's own enters each capture that Berth sees. This witness adds no node to the
 * graph, and is capturing for as long as the capture lasts.
 */
#include <stdlib.h>

#include "cuda/stream.h"
#include "lib/base/fork.h"

struct witness {
	struct list link;
	CUstream stream;
	CUstream source; /* the created stream on which the capture was seen, or NULL */
	cuuint64_t capture;
	bool entered; /* into the capture with that id */
};

/* Guards each GPU's witnesses, and is held while the driver is asked about them. */
DEFINE_GLOBAL_LOCK(witness_lock, RANK_BACKEND);

/* The legacy stream counts as capturing while a blocking stream is, since it cannot be used. */
static int is_capturing(const struct scope *scope, CUstream stream, bool *capturing)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	CUresult result =
		in_stream_context(scope, scope->calls->StreamIsCapturing(stream, &status));

	*capturing = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
		     (!result && status != CU_STREAM_CAPTURE_STATUS_NONE);
	if (*capturing)
		return 0;
	return gpu_try(scope->gpu, result, "ask whether stream %p is capturing", (void *)stream);
}

/*
 * When HIP ends an invalidated capture, it leaves the witness capturing. Only the program's stream
 * shows what happened, and only some releases can be asked about a stream that may be gone.
 */
static bool capture_has_failed(const struct scope *scope, const struct witness *witness)
{
	CUstreamCaptureStatus status;

	return scope->gpu->driver->checks_stream_handles && witness->source &&
	       !scope->calls->StreamIsCapturing(witness->source, &status) &&
	       status != CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/* Destroys the witnesses whose captures have ended. Needs witness_lock. */
static int dismiss_witnesses(const struct scope *scope)
{
	struct witness *witness, *next;

	list_for_each_entry_safe(witness, next, &scope->gpu->witnesses, link) {
		bool capturing;
		int ret = is_capturing(scope, witness->stream, &capturing);

		if (ret)
			return ret;
		if (capturing && !capture_has_failed(scope, witness))
			continue;
		list_del(&witness->link);
		/* It is not kept for copies, since HIP leaves traces of a capture in a stream. */
		scope->calls->StreamDestroy(witness->stream);
		free(witness);
	}
	return 0;
}

/*
 * Forks the capture on @stream to @witness. CUDA wants every fork joined again. HIP must not get
 * that join: ending the capture would write to the destroyed event, which two streams would have
 * recorded, and would recurse for ever if @stream is itself a fork.
 */
static CUresult enter_capture(const struct scope *scope, CUstream stream, struct witness *witness,
			      CUevent event)
{
	CUresult result = stream_follow(scope, stream, witness->stream, event);

	witness->entered = !result;
	if (result || !scope->gpu->driver->vendor->joins_empty_streams)
		return result;
	result = scope->calls->EventRecord(event, witness->stream);
	if (result)
		return result;
	return in_stream_context(scope, scope->calls->StreamWaitEvent(stream, event, 0));
}

/* Needs witness_lock. */
static int add_witness(const struct scope *scope, CUstream stream, cuuint64_t capture)
{
	struct witness *witness = malloc(sizeof(*witness));
	struct own_stream *own;
	struct own_event *event;
	CUresult result;
	int ret;

	if (!witness)
		return fail_no_metadata();
	ret = own_event_get(scope, &event);
	if (ret)
		goto out_free;
	ret = own_stream_get(scope, &own);
	if (ret)
		goto out_put;
	own_stream_drop_event(scope, own);
	*witness = (struct witness){ .stream = own->stream,
				     .source = stream_is_special(stream) ? NULL : stream,
				     .capture = capture };
	free(own);
	list_add(&witness->link, &scope->gpu->witnesses);
	result = enter_capture(scope, stream, witness, event->event);
	scope->calls->EventDestroy(event->event);
	free(event);
	return gpu_try(scope->gpu, result, "follow the graph capture on stream %p", (void *)stream);

out_put:
	own_event_put(event);
out_free:
	free(witness);
	return ret;
}

/* Needs witness_lock. */
static int ensure_witness(const struct scope *scope, CUstream stream, cuuint64_t capture)
{
	struct witness *witness;
	int ret;

	list_for_each_entry(witness, &scope->gpu->witnesses, link) {
		if (witness->entered && witness->capture == capture)
			return 0;
	}
	ret = dismiss_witnesses(scope);
	return ret ? ret : add_witness(scope, stream, capture);
}

int capture_notice(const struct scope *scope, CUstream stream, bool *capturing)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	cuuint64_t capture = 0;
	CUresult result;
	int ret = is_capturing(scope, stream, capturing);

	if (ret || !*capturing || stream_is_legacy(stream))
		return ret;
	result = in_stream_context(scope,
				   scope->calls->StreamGetCaptureInfo(stream, &status, &capture));
	ret = gpu_try(scope->gpu, result, "identify the graph capture on stream %p",
		      (void *)stream);
	/* A capture that is already invalid needs no protection. */
	if (ret || status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return ret;
	pthread_mutex_lock(&witness_lock);
	ret = ensure_witness(scope, stream, capture);
	pthread_mutex_unlock(&witness_lock);
	return ret;
}

int capture_refuse(const struct scope *scope)
{
	bool capturing;
	int ret;

	pthread_mutex_lock(&witness_lock);
	ret = dismiss_witnesses(scope);
	capturing = !list_empty(&scope->gpu->witnesses);
	pthread_mutex_unlock(&witness_lock);
	if (!ret && !capturing)
		ret = is_capturing(scope, NULL, &capturing);
	if (ret || !capturing)
		return ret;
	return fail(
		-EBUSY,
		"%s: a graph capture is in progress; end it first, or destroy its stream if it has failed",
		node_text(scope->gpu->node).s);
}
