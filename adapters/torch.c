// SPDX-License-Identifier: MIT
/*
 * PyTorch's pluggable allocator. It frees a block with the stream that it was
 * allocated on, and does not wait for that stream: cudaFree() would.
 */
#include "adapters/common.h"

/* What PyTorch's own allocator gives, and its kernels count on. */
#define TORCH_ALIGN 512

static void *torch_alloc(enum berth_node_kind kind, size_t size, int device, void *stream)
{
	struct berth_pool *pool;
	void *ptr;
	int node;

	/* An empty tensor has no address. */
	if (!size || device_node(kind, device, &node) || berth_current_get(node, &pool) ||
	    berth_alloc_on(pool, size, TORCH_ALIGN, stream, &ptr))
		return NULL;
	return ptr;
}

void *berth_torch_cuda_alloc(size_t size, int device, void *stream)
{
	return torch_alloc(BERTH_KIND_CUDA, size, device, stream);
}

void *berth_torch_hip_alloc(size_t size, int device, void *stream)
{
	return torch_alloc(BERTH_KIND_HIP, size, device, stream);
}

void berth_torch_free(void *ptr, size_t size __maybe_unused, int device __maybe_unused,
		      void *stream)
{
	if (ptr)
		berth_free_on(ptr, stream);
}
