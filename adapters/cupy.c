// SPDX-License-Identifier: MIT
/* CuPy's function allocator. Its free names no stream, so the blocks wait in batches. */
#include "adapters/batch.h"
#include "adapters/common.h"

#define CUPY_ALIGN 512

void berth_cupy_free(void *param __maybe_unused, void *ptr, int device __maybe_unused)
{
	struct call call;

	call_enter(&call);
	call_leave(&call, ptr ? batch_free(ptr) : 0);
}

static void *cupy_alloc(enum berth_node_kind kind, struct berth_pool *pool, size_t size, int device)
{
	void *ptr;
	int node;

	if (!size || device_node(kind, device, &node) ||
	    (pool ? pool_serves(pool, node) : berth_current_get(node, &pool)))
		return NULL;
	batch_drain_if_full(node);
	return berth_alloc(pool, size, CUPY_ALIGN, &ptr) ? NULL : ptr;
}

void *berth_cupy_cuda_alloc(void *param, size_t size, int device)
{
	struct call call;

	call_enter(&call);
	return call_leave_with(&call, cupy_alloc(BERTH_KIND_CUDA, param, size, device));
}

void *berth_cupy_hip_alloc(void *param, size_t size, int device)
{
	struct call call;

	call_enter(&call);
	return call_leave_with(&call, cupy_alloc(BERTH_KIND_HIP, param, size, device));
}
