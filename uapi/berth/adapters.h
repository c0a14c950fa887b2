/* SPDX-License-Identifier: MIT */
/*
 * Entry points with the signatures that frameworks expect. None of their
 * headers is needed. An allocator that returns NULL leaves the reason in
 * berth_last_error(), and so does a free that is refused. A framework must be
 * done with its blocks before their pool is destroyed.
 */
#ifndef BERTH_ADAPTERS_H
#define BERTH_ADAPTERS_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * The current pool, for callbacks that carry no context. Each GPU has its own,
 * and the host has one: BERTH_CURRENT_HOST or any CPU node names it. It is the
 * pool that the thread pushed last, else the process's default, else a pool
 * named "default" that is made on first use. A destroyed pool is passed over.
 *
 * A GPU's pool must be on that GPU; the host's must have BERTH_CAP_CPU_ACCESS.
 */
#define BERTH_CURRENT_HOST 0

BERTH_API int berth_current_push(int node, struct berth_pool *pool);
BERTH_API int berth_current_pop(int node);
/* For all threads. NULL takes it back. */
BERTH_API int berth_current_set_default(int node, struct berth_pool *pool);
BERTH_API int berth_current_get(int node, struct berth_pool **pool);

/* PyTorch's CUDAPluggableAllocator, on CUDA and on ROCm. Reuse is ordered by @stream. */
BERTH_API void *berth_torch_cuda_alloc(size_t size, int device, void *stream);
BERTH_API void *berth_torch_hip_alloc(size_t size, int device, void *stream);
BERTH_API void berth_torch_free(void *ptr, size_t size, int device, void *stream);
/* The free for a MemPool. Like cudaFree() it waits for the GPU, so @stream may be gone. */
BERTH_API void berth_torch_free_segment(void *ptr, size_t size, int device, void *stream);
/* For set_record_stream_fn(): after its free, the block is not reused before the GPU has drained. */
BERTH_API void berth_torch_record_stream(void *ptr, void *stream);
/*
 * For the Python package's guards. @tensors is a list of weak references, and @classes a dict from
 * old class to new. Returns how many tensors it left, as their class is not in it. Hold the GIL.
 */
BERTH_API int berth_torch_retype(void *tensors, void *classes, size_t keys_offset, uint64_t clear,
				 uint64_t set);

/*
 * CuPy's CFunctionAllocator. @param is a pool, or NULL for the current one.
 * Its free names no stream, so a block is reused only after the GPU has drained.
 * An allocation drains it now and then, which invalidates a graph capture.
 */
BERTH_API void *berth_cupy_cuda_alloc(void *param, size_t size, int device);
BERTH_API void *berth_cupy_hip_alloc(void *param, size_t size, int device);
BERTH_API void berth_cupy_free(void *param, void *ptr, int device);

/*
 * A new capsule for NumPy's PyDataMem_SetHandler(). It holds a reference to
 * @owner, a Python object or NULL, until its last array has gone. Hold the GIL.
 */
BERTH_API int berth_numpy_handler(struct berth_pool *pool, void *owner, void **capsule);

/* For dnnl_graph_allocator_create(). These and the four below use the host's current pool. */
BERTH_API void *berth_onednn_alloc(size_t size, size_t align);
BERTH_API void berth_onednn_free(void *ptr);
/* Waits for the events of earlier frees, then trims that pool. */
BERTH_API int berth_onednn_clear_cache(void);

/*
 * For dnnl_graph_ocl_interop_allocator_create(). A device that cannot use
 * ordinary host pointers is refused. The block is not reused before @event.
 */
struct _cl_context;
struct _cl_device_id;
struct _cl_event;

BERTH_API void *berth_onednn_ocl_alloc(size_t size, size_t align, struct _cl_device_id *device,
				       struct _cl_context *context);
BERTH_API void berth_onednn_ocl_free(void *ptr, struct _cl_device_id *device,
				     struct _cl_context *context, struct _cl_event *event);

/* SYCL's objects are C++, so the program lends the two operations that look into them. */
struct berth_sycl_ops {
	size_t sz;
	/* Nonzero if the sycl::device can use ordinary host pointers. */
	int (*reaches_host)(const void *device, const void *context);
	/* Fills in @fence for a copy of the sycl::event. 0 or a negative errno. */
	int (*fence)(void *event, struct berth_fence *fence);
};

/* Once, before the two below, which are for dnnl_graph_sycl_interop_allocator_create(). */
BERTH_API int berth_onednn_sycl_init(const struct berth_sycl_ops *ops);
BERTH_API void *berth_onednn_sycl_alloc(size_t size, size_t align, const void *device,
					const void *context);
BERTH_API void berth_onednn_sycl_free(void *ptr, const void *device, const void *context,
				      void *event);

/*
 * For umfMemoryProviderCreate(), whose params is a pool, or NULL for the host's
 * current one. IPC needs a BERTH_POOL_EXPORTABLE pool on the exporting side.
 */
struct umf_memory_provider_ops_t;

BERTH_API const struct umf_memory_provider_ops_t *berth_umf_provider(void);

#ifdef __cplusplus
}
#endif

#endif
