/* SPDX-License-Identifier: MIT */
/* What the files that queue work share. */
#ifndef CUDA_STREAM_H
#define CUDA_STREAM_H

#include "cuda/memory.h"

/* An event of Berth's own, in the primary context. */
struct own_event {
	struct list link;
	struct gpu_device *gpu;
	CUevent event;
};

static inline bool stream_is_legacy(CUstream stream)
{
	return !stream || stream == CU_STREAM_LEGACY;
}

/* Whether @stream is a constant, which names another stream in each context. */
static inline bool stream_is_special(CUstream stream)
{
	return stream_is_legacy(stream) || stream == CU_STREAM_PER_THREAD;
}

/* stream.c */

/* Destroys the event on which waits for @own sleep. That must go before the stream does. */
CUresult own_stream_drop_event(const struct scope *scope, struct own_stream *own);
/* Takes an idle event, or creates one. own_event_put() makes it idle again. */
int own_event_get(const struct scope *scope, struct own_event **event);
void own_event_put(struct own_event *event);
/* Enters the GPU of @stream, which may be a peer of @node, and sets scope->foreign. */
int stream_enter(struct scope *scope, int node, CUstream stream);
/* Makes @follower wait for the work now queued on the program's @stream. It may record @spare. */
CUresult stream_follow(const struct scope *scope, CUstream stream, CUstream follower,
		       CUevent spare);

/* access.c */

/* A GPU may only read the mapping. Its kernels may be doing so, so that access cannot change. */
#define ACCESS_IS_READ_ONLY 1

/* Lets @agent read, or @write too, until access_return(). It may return the value above. */
int access_lend(struct gpu_mapping *mapping, int agent, bool write);
/* Maps the buffer once more, at *@alias, where the scope's GPU may write. */
int alias_open(const struct scope *scope, const struct gpu_mapping *mapping, char **alias);
void alias_close(const struct scope *scope, const struct gpu_mapping *mapping, char *alias);

/* copy.c */

/* As access_lend() for the mapping of @span, if it has one, until span_give_back(). */
int span_borrow(const struct span *span, int agent, bool write);
/* Returns the first of @ret and its own error, with the message to match. */
int span_give_back(const struct span *span, int agent, int ret);
/* Sets *@queued if @stream got any work, which it may have even after a failure. */
int queue_copy(const struct scope *scope, CUstream stream, const struct transfer *t, bool *queued);
/* Copies on a stream of Berth's own, and waits. The scope's GPU has access to all the ends. */
int copy_by_gpu(const struct scope *scope, const struct transfer *transfers, size_t count);

/* capture.c */

/* Asks whether @stream is capturing. If it is, Berth keeps track of that capture. */
int capture_notice(const struct scope *scope, CUstream stream, bool *capturing);
/* -EBUSY if Berth knows of a capture that a wait for the scope's context would invalidate. */
int capture_refuse(const struct scope *scope);

#endif
