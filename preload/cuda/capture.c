// SPDX-License-Identifier: MIT
/* Graph captures, from the call that begins one to whichever call ends it. */
#include <pthread.h>
#include <stdlib.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

struct front_capture {
	struct list link;
	CUstream origin;
	/* The handle of a per-thread stream means another stream in each thread and context. */
	pthread_t thread;
	CUcontext context;
};

static DEFINE_LIST(captures);
static pthread_mutex_t captures_lock = PTHREAD_MUTEX_INITIALIZER;

bool stream_is_capturing(CUstream stream)
{
	CUstreamCaptureStatus status;

	return !driver.StreamIsCapturing(stream, &status) &&
	       status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUresult begin_capture(CUstream stream)
{
	struct front_capture *capture;
	CUcontext context;
	struct front_gpu *gpu;
	CUresult result = driver.StreamGetCtx(stream_of_call(stream), &context);

	result = result ?: gpu_of_context(context, &gpu);
	result = result ?: result_of(gate_begin_capture());
	if (result)
		return result;
	result = forward();
	if (result) {
		gate_end_capture();
	} else {
		capture = record_new(sizeof(*capture));
		*capture = (struct front_capture){ .origin = stream_of_call(stream),
						   .thread = pthread_self(),
						   .context = context };
		pthread_mutex_lock(&captures_lock);
		list_add(&capture->link, &captures);
		pthread_mutex_unlock(&captures_lock);
	}
	gate_leave();
	return result;
}

static bool began_on(const struct front_capture *capture, CUstream stream)
{
	CUcontext current;

	if (capture->origin != stream || stream != CU_STREAM_PER_THREAD)
		return capture->origin == stream;
	return pthread_equal(capture->thread, pthread_self()) && !driver.CtxGetCurrent(&current) &&
	       current == capture->context;
}

/* Takes the record out first, since another thread may begin on the stream once this has ended. */
static struct front_capture *take_capture(CUstream stream, CUcontext context)
{
	struct front_capture *capture;

	pthread_mutex_lock(&captures_lock);
	list_for_each_entry(capture, &captures, link)
		if (context ? capture->context == context : began_on(capture, stream))
			break;
	if (capture)
		list_del(&capture->link);
	pthread_mutex_unlock(&captures_lock);
	return capture;
}

static void settle_capture(struct front_capture *capture, bool ended)
{
	if (ended) {
		free(capture);
		gate_end_capture();
		return;
	}
	pthread_mutex_lock(&captures_lock);
	list_add(&capture->link, &captures);
	pthread_mutex_unlock(&captures_lock);
}

/* Most failures end the capture too, but not one from the wrong thread. */
static CUresult end_capture(CUstream stream)
{
	struct front_capture *capture = take_capture(stream_of_call(stream), NULL);
	CUresult result = forward_quietly();

	if (capture)
		settle_capture(capture, !result || !stream_is_capturing(capture->origin));
	return result;
}

static CUresult destroy_stream(CUstream stream)
{
	struct front_capture *capture = take_capture(stream, NULL);
	CUresult result = forward_quietly();

	if (capture)
		settle_capture(capture, !result);
	return result;
}

void captures_end_context(CUcontext context)
{
	struct front_capture *capture;

	while ((capture = take_capture(NULL, context)))
		settle_capture(capture, true);
}

const struct hook capture_hooks[] = {
	{ "cuStreamBeginCapture", 1, 10000, begin_capture },
	{ "cuStreamBeginCapture", 2, 10010, begin_capture },
	{ "cuStreamBeginCaptureToGraph", 1, 12030, begin_capture },
	{ "cuStreamEndCapture", 1, 10000, end_capture },
	{ "cuStreamDestroy", 1, 2000, destroy_stream },
	{ "cuStreamDestroy", 2, 4000, destroy_stream },
	{ NULL },
};
