// SPDX-License-Identifier: MIT
/*
 * PyTorch's pluggable allocator. It frees a block with the stream that it was
 * allocated on, and does not wait for that stream: cudaFree() would.
 */
#include <search.h>

#include "adapters/batch.h"
#include "adapters/common.h"
#include "lib/base/fork.h"

/* What PyTorch's own allocator gives, and its kernels count on. */
#define TORCH_ALIGN 512

/* The blocks that a second stream uses, as a tree of their addresses. */
DEFINE_GLOBAL_LOCK(recorded_lock, RANK_LEAF);
static void *recorded;
/* The first spares the lock to programs that record nothing. The second: a record was lost. */
static bool any_recorded, all_recorded;

static int compare_addresses(const void *a, const void *b)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void berth_torch_record_stream(void *ptr, void *stream __maybe_unused)
{
	pthread_mutex_lock(&recorded_lock);
	if (ptr && !tsearch(ptr, &recorded, compare_addresses))
		all_recorded = true;
	store_release(&any_recorded, true);
	pthread_mutex_unlock(&recorded_lock);
}

/* Forgets the block at @ptr, and returns whether a second stream may use it. */
static bool take_record(void *ptr)
{
	bool found;

	if (!load_acquire(&any_recorded))
		return false;
	pthread_mutex_lock(&recorded_lock);
	found = tdelete(ptr, &recorded, compare_addresses) || all_recorded;
	pthread_mutex_unlock(&recorded_lock);
	return found;
}

static void *torch_alloc(enum berth_node_kind kind, size_t size, int device, void *stream)
{
	struct berth_pool *pool;
	void *ptr;
	int node;

	/* An empty tensor has no address. */
	if (!size || device_node(kind, device, &node) || berth_current_get(node, &pool) ||
	    berth_alloc_on(pool, size, TORCH_ALIGN, stream, &ptr))
		return NULL;
	/* By now the library knows of any capture on @stream, and a drain would not harm it. */
	if (load_acquire(&any_recorded))
		batch_drain_if_full(node);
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
	struct call call;

	if (!ptr)
		return;
	call_enter(&call);
	call_leave(&call, take_record(ptr) ? batch_free(ptr) : berth_free_on(ptr, stream));
}

static int free_segment(void *ptr)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	int ret = berth_query(ptr, &info);

	if (ret)
		return ret;
	/* A capture forbids the drain, and the block then waits for a later one. */
	return berth_node_drain(info.node) ? batch_free(ptr) : berth_free(ptr);
}

void berth_torch_free_segment(void *ptr, size_t size __maybe_unused, int device __maybe_unused,
			      void *stream __maybe_unused)
{
	struct call call;

	call_enter(&call);
	call_leave(&call, ptr ? free_segment(ptr) : 0);
}
