// SPDX-License-Identifier: MIT
/* Graph capture. A graph is its work in the order in which it was captured. */
#include "models/cuda/driver.h"

struct CUgraph_st {
	enum object_kind kind;
	struct list work;
};

struct CUgraphExec_st {
	struct CUgraph_st graph;
};

struct capture {
	struct list link;
	uint64_t id;
	CUstreamCaptureMode mode;
	pthread_t thread;
	struct queue *origin;
	bool invalid;
	CUgraph graph;
};

static DEFINE_LIST(captures);
static __thread CUstreamCaptureMode thread_mode;

static void graph_add(CUgraph graph, const struct work *work)
{
	struct work *copy = must_calloc(sizeof(*copy));

	*copy = *work;
	list_add_tail(&copy->link, &graph->work);
}

static CUgraph graph_new(enum object_kind kind)
{
	CUgraph graph = object_new(kind, sizeof(*graph));

	list_init(&graph->work);
	return graph;
}

static void graph_clear(CUgraph graph)
{
	struct work *work, *next;

	list_for_each_entry_safe(work, next, &graph->work, link)
		free(work);
	list_init(&graph->work);
}

static CUresult graph_free(CUgraph graph, enum object_kind kind)
{
	if (!object_check(graph, kind))
		return CUDA_ERROR_INVALID_VALUE;
	graph_clear(graph);
	object_forget(graph);
	free(graph);
	return CUDA_SUCCESS;
}

static CUresult invalidate(struct capture *capture, CUresult why)
{
	capture->invalid = true;
	return why;
}

static bool bans_this_thread(const struct capture *capture)
{
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return false;
	if (pthread_equal(capture->thread, pthread_self()))
		return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe(void)
{
	CUresult result = CUDA_SUCCESS;
	struct capture *capture;

	list_for_each_entry(capture, &captures, link) {
		if (bans_this_thread(capture))
			result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	}
	return result;
}

/* Whether a stream of @context is capturing; with @ruin, those captures become invalid. */
static bool context_captures(CUcontext context, bool blocking_only, bool ruin)
{
	struct queue *queue;
	bool found = false;

	list_for_each_entry(queue, &queues, link) {
		if (queue->context != context || !queue->capture ||
		    (blocking_only && !queue->blocking))
			continue;
		found = true;
		queue->capture->invalid |= ruin;
	}
	return found;
}

/* No mode allows a wait for a stream that is capturing, nor so for its context. */
CUresult capture_check_context(CUcontext context)
{
	return context_captures(context, false, true) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED :
							CUDA_SUCCESS;
}

CUresult capture_check_use(struct queue *queue)
{
	if (queue_is_legacy(queue) && context_captures(queue->context, true, true))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	return queue->capture && queue->capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED :
							   CUDA_SUCCESS;
}

CUresult capture_check_wait(struct queue *queue)
{
	if (queue->capture)
		return invalidate(queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	return capture_check_use(queue);
}

/* NULL once it has ended. */
static struct capture *capture_of(CUevent event)
{
	struct capture *capture = event->queue->capture;

	return capture && capture->id == event->capture ? capture : NULL;
}

CUresult capture_check_event(CUevent event)
{
	struct capture *capture = capture_of(event);

	return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

/* HIP takes the event off only its last stream's list, and writes to it when the capture ends. */
void capture_check_destroy(CUevent event)
{
	if (under_hip && event->capture && event->on_two_streams && capture_of(event))
		model_fault("HIP will write to the destroyed event %p", (void *)event);
}

void capture_add(struct queue *queue, const struct work *work)
{
	graph_add(queue->capture->graph, work);
	queue->captured++;
}

void capture_record(struct queue *queue, CUevent event)
{
	event->capture = queue->capture->id;
	event->until = queue->captured;
}

/* Waiting for a captured event draws @queue into the capture, and it must then be joined. */
CUresult capture_wait(struct queue *queue, CUevent event)
{
	struct capture *capture = capture_of(event);

	if (!event->capture)
		return invalidate(queue->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
	if (!capture)
		return CUDA_ERROR_INVALID_VALUE;
	if (queue_is_legacy(queue))
		return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	if (queue->capture && queue->capture != capture)
		return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
	if (under_hip && queue != capture->origin && event->queue->parent == queue)
		model_fault("HIP will recurse for ever, since two forks wait for each other");
	if (queue != capture->origin)
		queue->parent = event->queue;
	queue->capture = capture;
	/* HIP looks only for nodes that were not joined, and a wait adds none. */
	queue->captured += !under_hip;
	if (event->until > event->queue->joined)
		event->queue->joined = event->until;
	return CUDA_SUCCESS;
}

/* Takes every stream out of @capture, and hands over its graph. */
static CUresult finish(struct capture *capture, CUgraph *graph)
{
	CUresult result = capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
	struct queue *queue;

	list_for_each_entry(queue, &queues, link) {
		if (queue->capture != capture)
			continue;
		if (!result && queue != capture->origin && queue->joined < queue->captured)
			result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
		queue->capture = NULL;
		queue->parent = NULL;
		queue->captured = queue->joined = 0;
	}
	if (graph)
		*graph = result ? NULL : capture->graph;
	if (result || !graph)
		graph_free(capture->graph, OBJECT_GRAPH);
	list_del(&capture->link);
	free(capture);
	return result;
}

void capture_leave(struct queue *queue)
{
	if (queue->capture && queue->capture->origin == queue)
		finish(queue->capture, NULL);
	else if (queue->capture)
		queue->capture->invalid = true;
	queue->capture = NULL;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
	CALL(0);
	static uint64_t last_id;
	struct capture *capture;
	struct queue *queue;
	CUresult result = queue_find(stream, &queue);

	if (result || mode > CU_STREAM_CAPTURE_MODE_RELAXED)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	if (queue_is_legacy(queue))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (queue->capture)
		return CUDA_ERROR_ILLEGAL_STATE;
	capture = must_calloc(sizeof(*capture));
	*capture = (struct capture){ .id = ++last_id,
				     .mode = mode,
				     .thread = pthread_self(),
				     .origin = queue,
				     .graph = graph_new(OBJECT_GRAPH) };
	list_add(&capture->link, &captures);
	queue->capture = capture;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	CALL(0);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue);

	if (result || !queue->capture)
		return result ?: CUDA_ERROR_ILLEGAL_STATE;
	if (queue->capture->origin != queue)
		return invalidate(queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
	if (queue->capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
	    !pthread_equal(queue->capture->thread, pthread_self()))
		return invalidate(queue->capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
	return finish(queue->capture, graph);
}

static CUresult capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
			     CUgraph *graph)
{
	struct queue *queue;
	CUresult result = queue_find(stream, &queue);

	if (result || !status)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	if (queue_is_legacy(queue) && context_captures(queue->context, true, false))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	*status = CU_STREAM_CAPTURE_STATUS_NONE;
	if (queue->capture)
		*status = queue->capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED :
						    CU_STREAM_CAPTURE_STATUS_ACTIVE;
	if (id && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
		*id = queue->capture->id;
	if (graph && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
		*graph = queue->capture->graph;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
	CALL(0);
	return capture_info(stream, status, id, NULL);
}

/* The model's graphs have no edges, so the next node depends on none. */
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
	CALL(0);
	if (dependencies)
		*dependencies = NULL;
	if (count)
		*count = 0;
	return capture_info(stream, status, id, graph);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	CALL(0);
	return capture_info(stream, status, NULL, NULL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CALL(LOCAL);
	CUstreamCaptureMode old = thread_mode;

	if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
		return CUDA_ERROR_INVALID_VALUE;
	thread_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph,
				     unsigned long long flags __maybe_unused)
{
	CALL(ALLOCATES);
	struct work *work;

	if (!exec || !object_check(graph, OBJECT_GRAPH))
		return CUDA_ERROR_INVALID_VALUE;
	*exec = container_of(graph_new(OBJECT_EXEC), struct CUgraphExec_st, graph);
	list_for_each_entry(work, &graph->work, link)
		graph_add(&(*exec)->graph, work);
	return CUDA_SUCCESS;
}

/* Each node takes the parameters of its counterpart, which must be of the same kind. */
CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
	CALL(0);
	struct list *old, *new;
	struct work *work;

	if (!info || !object_check(exec, OBJECT_EXEC) || !object_check(graph, OBJECT_GRAPH))
		return CUDA_ERROR_INVALID_VALUE;
	*info = (CUgraphExecUpdateResultInfo){ CU_GRAPH_EXEC_UPDATE_SUCCESS };
	for (old = exec->graph.work.next, new = graph->work.next;
	     old != &exec->graph.work &&new != &graph->work; old = old->next, new = new->next)
		if (container_of(old, struct work, link)->kind !=
		    container_of(new, struct work, link)->kind)
			info->result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
	if (old != &exec->graph.work || new != &graph->work)
		info->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
	if (info->result)
		return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
	graph_clear(&exec->graph);
	list_for_each_entry(work, &graph->work, link)
		graph_add(&exec->graph, work);
	return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
	CALL(0);
	struct work *work;
	size_t found = 0;

	if (!count || !object_check(graph, OBJECT_GRAPH))
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; nodes && i < *count; i++)
		nodes[i] = NULL;
	list_for_each_entry(work, &graph->work, link) {
		if (nodes && found == *count)
			break;
		if (nodes)
			nodes[found] = (CUgraphNode)work;
		found++;
	}
	*count = found;
	return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
	CALL(0);
	struct queue *queue;
	struct work *work;
	CUresult result = queue_find(stream, &queue);

	if (result || !object_check(exec, OBJECT_EXEC))
		return result ?: CUDA_ERROR_INVALID_VALUE;
	launch_waits();
	list_for_each_entry(work, &exec->graph.work, link)
		result = result ?: queue_add(queue, work);
	return result;
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
	CALL(0);
	return graph_free((CUgraph)exec, OBJECT_EXEC);
}

CUresult cuGraphDestroy(CUgraph graph)
{
	CALL(0);
	return graph_free(graph, OBJECT_GRAPH);
}
