// SPDX-License-Identifier: MIT
/*
 * CuPy's function allocator. Its free names no stream, and a non-blocking
 * stream is ordered with no other, so only a drained GPU proves a block idle.
 * Frees therefore wait in batches, and one drain serves a whole batch.
 */
#include <stdlib.h>

#include "adapters/common.h"
#include "lib/fork.h"

#define CUPY_ALIGN 512

/* A free that takes its batch past either of these drains the GPU. */
#define BATCH_BYTES (64 * MiB)
#define BATCH_BLOCKS 4096

/* Never freed. */
struct gpu {
	struct gpu *next;
	int node;
	uint64_t frees;	  /* so far; each takes the next number */
	uint64_t drained; /* the frees up to this one are safe */
	size_t batch_bytes;
};

struct waiting {
	struct gpu *gpu;
	uint64_t number;
};

DEFINE_GLOBAL_LOCK(gpus_lock, RANK_LEAF);
static struct gpu *gpus;

/* Under gpus_lock. */
static struct gpu *find_or_add_gpu(int node)
{
	struct gpu *gpu;

	for (gpu = gpus; gpu; gpu = gpu->next)
		if (gpu->node == node)
			return gpu;
	gpu = malloc(sizeof(*gpu));
	if (gpu) {
		*gpu = (struct gpu){ .next = gpus, .node = node };
		gpus = gpu;
	}
	return gpu;
}

static int drain(struct gpu *gpu)
{
	/* Only frees made before the drain begins are covered by it. */
	uint64_t frees = load_acquire(&gpu->frees);
	int ret = berth_node_drain(gpu->node);

	if (ret)
		return ret;
	pthread_mutex_lock(&gpus_lock);
	if (frees > gpu->drained) {
		store_release(&gpu->drained, frees);
		gpu->batch_bytes = 0;
	}
	pthread_mutex_unlock(&gpus_lock);
	return 0;
}

static int waiting_poll(void *data)
{
	struct waiting *waiting = data;

	return load_acquire(&waiting->gpu->drained) >= waiting->number;
}

static int waiting_wait(void *data)
{
	struct waiting *waiting = data;

	return waiting_poll(waiting) ? 0 : drain(waiting->gpu);
}

/* Returns whether the batch is now full. Without memory, @waiting->gpu is NULL. */
static bool join_batch(struct waiting *waiting, int node, size_t size)
{
	struct gpu *gpu;
	bool full = false;

	pthread_mutex_lock(&gpus_lock);
	gpu = waiting->gpu = find_or_add_gpu(node);
	if (gpu) {
		waiting->number = gpu->frees + 1;
		store_release(&gpu->frees, waiting->number);
		gpu->batch_bytes += size;
		full = gpu->batch_bytes > BATCH_BYTES || gpu->frees - gpu->drained > BATCH_BLOCKS;
	}
	pthread_mutex_unlock(&gpus_lock);
	return full;
}

static int free_in_batch(void *ptr, const struct berth_ptr_info *info)
{
	struct waiting *waiting = malloc(sizeof(*waiting));
	struct berth_fence fence = { sizeof(fence), waiting, waiting_poll, waiting_wait, free };
	int ret;

	if (!waiting)
		return fail_no_metadata();
	/* During a graph capture the drain is refused, and the batch grows. */
	if (join_batch(waiting, info->node, info->size))
		drain(waiting->gpu);
	ret = waiting->gpu ? berth_free_after(ptr, &fence) : fail_no_metadata();
	if (ret)
		free(waiting);
	return ret;
}

void berth_cupy_free(void *param __maybe_unused, void *ptr, int device __maybe_unused)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	if (!ptr || berth_query(ptr, &info))
		return;
	if (free_in_batch(ptr, &info) == -ENOMEM && !berth_node_drain(info.node))
		berth_free(ptr);
}

static void *cupy_alloc(enum berth_node_kind kind, struct berth_pool *pool, size_t size, int device)
{
	void *ptr;
	int node;

	if (!size || device_node(kind, device, &node) ||
	    (pool ? pool_serves(pool, node) : berth_current_get(node, &pool)) ||
	    berth_alloc(pool, size, CUPY_ALIGN, &ptr))
		return NULL;
	return ptr;
}

void *berth_cupy_cuda_alloc(void *param, size_t size, int device)
{
	return cupy_alloc(BERTH_KIND_CUDA, param, size, device);
}

void *berth_cupy_hip_alloc(void *param, size_t size, int device)
{
	return cupy_alloc(BERTH_KIND_HIP, param, size, device);
}
