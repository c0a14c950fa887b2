/* SPDX-License-Identifier: MIT */
/* Freeing memory that queued work still uses. Part of <berth.h>. */
#ifndef BERTH_STREAM_H
#define BERTH_STREAM_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Work that will finish, such as a KFD signal or an OpenCL or SYCL event. Berth
 * holds no lock while it calls these functions.
 */
struct berth_fence {
	size_t sz;
	void *data;
	int (*poll)(void *data);     /* 1: finished, 0: not yet, or a negative errno */
	int (*wait)(void *data);     /* 0 once finished, or a negative errno */
	void (*release)(void *data); /* once, when Berth is done with it; may be NULL */
};

/*
 * Frees a block of any pool, and reuses its memory only once @fence has finished.
 * Later calls on the pool poll it; trimming, evicting, migrating or destroying the
 * pool, and an allocation that would otherwise fail, wait for it. On failure the
 * fence stays the caller's.
 */
BERTH_API int berth_free_after(void *ptr, const struct berth_fence *fence);

/*
 * These two need BERTH_CAP_STREAMS. @stream is a CUstream or hipStream_t. NULL is
 * the legacy stream of the pool's GPU, in the caller's current context if that is
 * on this GPU. A block freed on a stream is reused at once on that stream, and
 * elsewhere after the work queued before the free.
 *
 * A new block may therefore still have work queued on @stream, and any other use
 * of the block must be ordered behind that stream. Both calls are safe during
 * graph capture, and a block allocated or freed in a capture is not reused before
 * berth_pool_release_captured().
 */
BERTH_API int berth_alloc_on(struct berth_pool *pool, size_t size, size_t align, void *stream,
			     void **ptr);
BERTH_API int berth_free_on(void *ptr, void *stream);

/* Says that no graph captured so far is running or will run again. */
BERTH_API int berth_pool_release_captured(struct berth_pool *pool);

/*
 * Waits for the work queued on a cuda or hip node. On cuda that is the work of the
 * primary context and of the caller's current one. A CPU node has no work. An amd
 * node gives -EOPNOTSUPP, since only their owner knows its queues.
 *
 * During a graph capture it gives -EBUSY. The capture stays valid if Berth knows of
 * it: if it is on a blocking stream, or berth_alloc_on() or berth_free_on() was
 * called in it. Any other capture is invalidated.
 */
BERTH_API int berth_node_drain(int node);

#ifdef __cplusplus
}
#endif

#endif
