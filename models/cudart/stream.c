// SPDX-License-Identifier: MIT
/* Streams, events and graphs. Streams have no priorities, and work takes no time. */
#include "models/cudart/runtime.h"

/* Those of an H100. PyTorch keeps a set of streams for each. */
#define LEAST_PRIORITY 0
#define GREATEST_PRIORITY (-5)

RUNTIME(DeviceGetStreamPriorityRange, int *least, int *greatest)
{
	if (least)
		*least = LEAST_PRIORITY;
	if (greatest)
		*greatest = GREATEST_PRIORITY;
	return note(runtime_start());
}

RUNTIME(StreamGetPriority, CUstream stream __maybe_unused, int *priority)
{
	*priority = LEAST_PRIORITY;
	return note(runtime_start());
}

RUNTIME(EventElapsedTime, float *milliseconds, CUevent start, CUevent end)
{
	*milliseconds = 0;
	return WITH_CONTEXT(driver.EventQuery(start) ?: driver.EventQuery(end));
}

RUNTIME(ThreadExchangeStreamCaptureMode, CUstreamCaptureMode *mode)
{
	return WITH_DRIVER(driver.ThreadExchangeStreamCaptureMode(mode));
}

/* clang-format off */
FORWARD(StreamCreate, driver.StreamCreate(stream, CU_STREAM_DEFAULT), CUstream *stream)
FORWARD(StreamCreateWithFlags, driver.StreamCreate(stream, flags),
	CUstream *stream, unsigned int flags)
FORWARD(StreamCreateWithPriority, driver.StreamCreate(stream, flags),
	CUstream *stream, unsigned int flags, int priority __maybe_unused)
FORWARD(StreamDestroy, driver.StreamDestroy_v2(stream), CUstream stream)
FORWARD(StreamQuery, driver.StreamQuery(stream), CUstream stream)
FORWARD(StreamSynchronize, driver.StreamSynchronize(stream), CUstream stream)
FORWARD(StreamWaitEvent, driver.StreamWaitEvent(stream, event, flags),
	CUstream stream, CUevent event, unsigned int flags)
FORWARD(LaunchHostFunc, driver.LaunchHostFunc(stream, function, data),
	CUstream stream, CUhostFn function, void *data)

FORWARD(EventCreate, driver.EventCreate(event, 0), CUevent *event)
FORWARD(EventCreateWithFlags, driver.EventCreate(event, flags), CUevent *event, unsigned int flags)
FORWARD(EventDestroy, driver.EventDestroy_v2(event), CUevent event)
FORWARD(EventRecord, driver.EventRecord(event, stream), CUevent event, CUstream stream)
FORWARD(EventRecordWithFlags, flags ? CUDA_ERROR_NOT_SUPPORTED : driver.EventRecord(event, stream),
	CUevent event, CUstream stream, unsigned int flags)
FORWARD(IpcGetEventHandle, driver.IpcGetEventHandle(handle, event),
	CUipcEventHandle *handle, CUevent event)
FORWARD(IpcOpenEventHandle, driver.IpcOpenEventHandle(event, handle),
	CUevent *event, CUipcEventHandle handle)
FORWARD(EventQuery, driver.EventQuery(event), CUevent event)
FORWARD(EventSynchronize, driver.EventSynchronize(event), CUevent event)

FORWARD(StreamBeginCapture, driver.StreamBeginCapture_v2(stream, mode),
	CUstream stream, CUstreamCaptureMode mode)
FORWARD(StreamEndCapture, driver.StreamEndCapture(stream, graph), CUstream stream, CUgraph *graph)
FORWARD(StreamIsCapturing, driver.StreamIsCapturing(stream, status),
	CUstream stream, CUstreamCaptureStatus *status)
FORWARD(StreamGetCaptureInfo_v2,
	driver.StreamGetCaptureInfo_v2(stream, status, id, graph, last_nodes, count),
	CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
	const CUgraphNode **last_nodes, size_t *count)
FORWARD(GraphGetNodes, driver.GraphGetNodes(graph, nodes, count),
	CUgraph graph, CUgraphNode *nodes, size_t *count)
FORWARD(GraphInstantiate, driver.GraphInstantiateWithFlags(exec, graph, flags),
	CUgraphExec *exec, CUgraph graph, unsigned long long flags)
FORWARD(GraphInstantiateWithFlags, driver.GraphInstantiateWithFlags(exec, graph, flags),
	CUgraphExec *exec, CUgraph graph, unsigned long long flags)
FORWARD(GraphExecUpdate, driver.GraphExecUpdate_v2(exec, graph, info),
	CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
FORWARD(GraphLaunch, driver.GraphLaunch(exec, stream), CUgraphExec exec, CUstream stream)
FORWARD(GraphExecDestroy, driver.GraphExecDestroy(exec), CUgraphExec exec)
FORWARD(GraphDestroy, driver.GraphDestroy(graph), CUgraph graph)
/* clang-format on */
