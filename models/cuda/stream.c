// SPDX-License-Identifier: MIT
/* Streams and events. Asking about work never advances it; only waiting does. */
#include "models/cuda/driver.h"

/* Freed when destroyed, so its address may name another stream while its work is pending. */
struct CUstream_st {
	enum object_kind kind;
	struct queue *queue;
	unsigned int resets; /* of its context, when it was made */
	CUgreenCtx green;
	bool by_green_call; /* cuGreenCtxStreamCreate made it */
};

DEFINE_LIST(queues);
static uint64_t last_serial;

static struct queue *queue_new(CUcontext context, bool blocking)
{
	struct queue *queue = must_calloc(sizeof(*queue));
	static uint64_t next_id;

	*queue = (struct queue){
		.context = context, .id = next_id++, .blocking = blocking, .refs = 1
	};
	list_init(&queue->work);
	list_add_tail(&queue->link, &queues);
	return queue;
}

/* Frees the queues that nothing refers to and that have no work left. */
static void sweep(void)
{
	struct queue *queue, *next;

	list_for_each_entry_safe(queue, next, &queues, link) {
		if (!queue->refs && queue->done == queue->queued) {
			list_del(&queue->link);
			free(queue);
		}
	}
}

static bool is_created(CUstream stream)
{
	return stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD;
}

CUresult queue_find(CUstream stream, struct queue **queue)
{
	static __thread struct queue *per_thread[MAX_CONTEXTS];
	CUcontext context = current_context();
	struct queue **special;

	if (is_created(stream)) {
		if (!object_check(stream, OBJECT_STREAM) ||
		    !context_check(stream->queue->context, stream->resets))
			return CUDA_ERROR_INVALID_HANDLE;
		*queue = stream->queue;
		return CUDA_SUCCESS;
	}
	if (!context)
		return CUDA_ERROR_INVALID_CONTEXT;
	special =
		stream == CU_STREAM_PER_THREAD ? &per_thread[context - contexts] : &context->legacy;
	if (!*special)
		*special = queue_new(context, true);
	*queue = *special;
	return CUDA_SUCCESS;
}

static void append(struct queue *queue, const struct work *work)
{
	struct work *copy = must_calloc(sizeof(*copy));
	uint64_t ready = call_work_ready();

	*copy = *work;
	list_add_tail(&copy->link, &queue->work);
	queue->queued++;
	copy->serial = ++last_serial;
	hazard_check_queued(queue->context->gpu, copy);
	if (work->kind == WORK_KERNEL)
		kernel_book(queue, copy, ready);
	if (ready && (work->kind == WORK_COPY || work->kind == WORK_FILL))
		queue->ends =
			transfer_book(queue->context->gpu, work, max_size(queue->ends, ready));
}

static void append_wait(struct queue *queue, struct queue *awaited, uint64_t until, uint64_t ends)
{
	queue->ends = max_size(queue->ends, ends);
	if (awaited == queue || awaited->done >= until)
		return;
	awaited->refs++;
	append(queue, &(struct work){ .kind = WORK_WAIT, .awaited = awaited, .until = until });
}

/* The legacy stream and the blocking streams of its context wait for each other. */
static void order_implicitly(struct queue *queue)
{
	struct queue *other;

	if (!queue->blocking)
		return;
	list_for_each_entry(other, &queues, link) {
		if (other->context == queue->context && other->blocking &&
		    (queue_is_legacy(queue) || queue_is_legacy(other)))
			append_wait(queue, other, other->queued, other->ends);
	}
}

CUresult queue_add(struct queue *queue, const struct work *work)
{
	CUresult result = capture_check_use(queue);

	if (result)
		return result;
	if (queue->capture) {
		capture_add(queue, work);
	} else {
		order_implicitly(queue);
		append(queue, work);
	}
	return CUDA_SUCCESS;
}

static bool queue_advance(struct queue *queue, uint64_t until);

/* Returns false if @work cannot end yet. */
static bool execute(const struct queue *queue, const struct work *work)
{
	int gpu = queue->context->gpu;

	if (work->kind == WORK_WAIT) {
		if (!queue_advance(work->awaited, work->until))
			return false;
		work->awaited->refs--;
	} else if (sticky_error) {
		return true;
	} else if (work->hazard) {
		model_fault("GPU %d: queued work cannot use its memory, which %s", gpu,
			    work->hazard);
		sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
	} else if (work->kind == WORK_KERNEL) {
		return kernel_run(gpu, work);
	} else if (work->kind == WORK_CALL) {
		in_host_function = true;
		work->function(work->data);
		in_host_function = false;
	} else {
		transfer_run(gpu, work);
	}
	return true;
}

/* Runs work until @until pieces of it are done. Returns false if a kernel that lasts is in the way. */
static bool queue_advance(struct queue *queue, uint64_t until)
{
	struct work *work, *next;

	list_for_each_entry_safe(work, next, &queue->work, link) {
		if (queue->done >= until)
			break;
		if (!execute(queue, work))
			return false;
		queue->done++;
		list_del(&work->link);
		free(work->staged);
		free(work);
	}
	return true;
}

/* A kernel may be waiting for work in any other stream, or for another thread's next call. */
static void let_others_run(void)
{
	struct queue *queue;

	list_for_each_entry(queue, &queues, link)
		queue_advance(queue, queue->queued);
	call_pause();
}

static void queue_run(struct queue *queue, uint64_t until)
{
	queue->refs++;
	while (!queue_advance(queue, until))
		let_others_run();
	queue->refs--;
}

void queue_finish(struct queue *queue)
{
	call_lasts_until(queue->ends);
	queue_run(queue, queue->queued);
}

/* A wait for work that has finished is no work, so it does not keep its stream busy. */
static void queue_pass_waits(struct queue *queue)
{
	uint64_t until = queue->done;
	struct work *work;

	list_for_each_entry(work, &queue->work, link) {
		if (work->kind != WORK_WAIT || work->awaited->done < work->until)
			break;
		until++;
	}
	queue_run(queue, until);
}

/* Runs the work of @context up to the one numbered @serial. Returns whether all that has ended. */
static bool context_advance(CUcontext context, uint64_t serial)
{
	bool ended = true;
	struct queue *queue;
	struct work *work;

	list_for_each_entry(queue, &queues, link) {
		uint64_t until = queue->done;

		if (queue->context != context)
			continue;
		list_for_each_entry(work, &queue->work, link)
			until += work->serial <= serial;
		ended &= queue_advance(queue, until);
	}
	return ended;
}

void context_run(CUcontext context)
{
	uint64_t serial = last_serial;
	struct queue *queue;

	list_for_each_entry(queue, &queues, link) {
		if (queue->context == context)
			call_lasts_until(queue->ends);
	}
	while (!context_advance(context, serial))
		let_others_run();
	sweep();
}

static CUstream stream_new(CUcontext context, CUgreenCtx green, bool blocking)
{
	CUstream stream = object_new(OBJECT_STREAM, sizeof(*stream));

	call_costs(COST_QUEUE, 0);
	stream->queue = queue_new(context, blocking);
	stream->resets = context->resets;
	stream->green = green;
	return stream;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	CALL(NEEDS_CONTEXT | ALLOCATES);
	if (!stream || flags > CU_STREAM_NON_BLOCKING)
		return CUDA_ERROR_INVALID_VALUE;
	*stream = stream_new(current_context(), current_green_context(), !flags);
	return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned int flags,
				int priority __maybe_unused)
{
	CALL(ALLOCATES);
	if (!stream || flags != CU_STREAM_NON_BLOCKING || !green_is_live(green))
		return CUDA_ERROR_INVALID_VALUE;
	*stream = stream_new(green_primary(green), green, false);
	(*stream)->by_green_call = true;
	return CUDA_SUCCESS;
}

/* Work runs only when it is waited for, so priorities change nothing. */
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags,
				    int priority __maybe_unused)
{
	return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	CALL(0);
	if (!object_check(stream, OBJECT_STREAM))
		return CUDA_ERROR_INVALID_HANDLE;
	call_costs(COST_QUEUE, 0);
	capture_leave(stream->queue);
	stream->queue->destroyed = true;
	stream->queue->refs--;
	object_forget(stream);
	free(stream);
	sweep();
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	CALL(UNSAFE | WAITS);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_wait(queue);

	if (result)
		return result;
	if (queue_is_legacy(queue))
		order_implicitly(queue);
	call_spins();
	queue_finish(queue);
	return sticky_error ?: call.outcome;
}

CUresult cuStreamQuery(CUstream stream)
{
	CALL(UNSAFE);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_wait(queue);

	if (!result && (queue->done != queue->queued || timing_is_ahead(queue->ends)))
		return CUDA_ERROR_NOT_READY;
	return result;
}

static CUresult find_contexts(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
	struct queue *queue;
	CUresult result = queue_find(stream, &queue);

	if (result)
		return result;
	if (context)
		*context = queue->context;
	if (green)
		*green = is_created(stream) ? stream->green : current_green_context();
	return CUDA_SUCCESS;
}

/* The header of 12.9 announces the refusal, and that of 13 has dropped it. */
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
	CALL(LOCAL);
	CUgreenCtx green;
	CUresult result = find_contexts(stream, context, &green);

	if (result || !green)
		return result;
	if (is_created(stream) && stream->by_green_call && driver_version < 13000)
		return CUDA_ERROR_NOT_SUPPORTED;
	*context = (CUcontext)green;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
	CALL(LOCAL);
	return find_contexts(stream, context, green);
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green)
{
	CALL(LOCAL);
	return find_contexts(stream, NULL, green);
}

/* NVIDIA's CCCL reports that this invalidates the stream's capture. */
CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
	CALL(0);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_wait(queue);

	if (!result)
		*id = queue->id;
	return result;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
	CALL(0);
	struct work work = { .kind = WORK_CALL, .function = function, .data = data };
	struct queue *queue;

	return queue_find(stream, &queue) ?: queue_add(queue, &work);
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	CALL(NEEDS_CONTEXT | ALLOCATES);
	if (!event || flags > 7)
		return CUDA_ERROR_INVALID_VALUE;
	*event = object_new(OBJECT_EVENT, sizeof(**event));
	(*event)->context = current_context();
	(*event)->resets = current_context()->resets;
	(*event)->sleeps = flags & CU_EVENT_BLOCKING_SYNC;
	return CUDA_SUCCESS;
}

#define CHECK_EVENT(event)                                     \
	if (!object_check(event, OBJECT_EVENT) ||              \
	    !context_check((event)->context, (event)->resets)) \
	return CUDA_ERROR_INVALID_HANDLE

CUresult cuEventDestroy_v2(CUevent event)
{
	CALL(0);
	CHECK_EVENT(event);
	capture_check_destroy(event);
	if (event->queue)
		event->queue->refs--;
	object_forget(event);
	free(event);
	sweep();
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	CALL(0);
	CHECK_EVENT(event);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_use(queue);

	if (result || queue->context != event->context)
		return result ?: CUDA_ERROR_INVALID_HANDLE;
	event->on_two_streams = event->capture && (event->on_two_streams || event->queue != queue);
	if (event->queue)
		event->queue->refs--;
	event->queue = queue;
	queue->refs++;
	if (queue->capture) {
		capture_record(queue, event);
	} else {
		order_implicitly(queue);
		event->until = queue->queued;
		event->ends = queue->ends;
		event->capture = 0;
	}
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	CALL(0);
	CHECK_EVENT(event);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_use(queue);

	if (result || flags)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	if (event->capture || (queue->capture && event->queue))
		return capture_wait(queue, event);
	if (event->queue)
		append_wait(queue, event->queue, event->until, event->ends);
	return CUDA_SUCCESS;
}

/* HIP looks at the stream that recorded @event, as that stream is now (clr's hip_event.cpp). */
static CUresult check_asking(CUevent event)
{
	if (event->capture)
		return capture_check_event(event);
	if (!under_hip || !event->queue)
		return CUDA_SUCCESS;
	if (event->queue->destroyed)
		model_fault("HIP reads the destroyed stream of event %p", (void *)event);
	if (event->queue->capture && capture_check_wait(event->queue))
		return CUDA_ERROR_CAPTURED_EVENT;
	return CUDA_SUCCESS;
}

static bool has_finished(CUevent event)
{
	if (!event->queue)
		return true;
	queue_pass_waits(event->queue);
	return event->queue->done >= event->until && !timing_is_ahead(event->ends);
}

CUresult cuEventQuery(CUevent event)
{
	CALL(UNSAFE);
	CHECK_EVENT(event);
	return check_asking(event) ?: has_finished(event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
	CALL(UNSAFE | WAITS);
	CHECK_EVENT(event);
	CUresult result = check_asking(event);

	if (result)
		return result;
	if (!event->sleeps)
		call_spins();
	call_lasts_until(event->ends);
	if (event->queue)
		queue_run(event->queue, event->until);
	return sticky_error ?: call.outcome;
}
