// SPDX-License-Identifier: MIT
/*
 * Frees that name no stream. A non-blocking stream is ordered with no other,
 * so only a drained GPU proves such a block idle. The frees therefore wait in
 * batches, and one drain serves a whole batch. The next allocation makes it:
 * Python frees at any moment, and a drain would invalidate a graph capture.
 */
#include <stdlib.h>

#include "adapters/batch.h"
#include "adapters/common.h"
#include "lib/base/fork.h"

/* A batch is full once it is past either of these. */
#define BATCH_BYTES (64 * MiB)
#define BATCH_BLOCKS 4096

struct gpu {
	struct node_record record;
	uint64_t frees;	  /* so far; each takes the next number */
	uint64_t drained; /* the frees up to this one are safe */
	size_t batch_bytes;
};

struct waiting {
	struct gpu *gpu;
	uint64_t number;
};

DEFINE_GLOBAL_LOCK(gpus_lock, RANK_LEAF);
static struct node_record *gpus;

static int drain(struct gpu *gpu)
{
	/* Only frees made before the drain begins are covered by it. */
	uint64_t frees = load_acquire(&gpu->frees);
	int ret = berth_node_drain(gpu->record.node);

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

void batch_drain_if_full(int node)
{
	struct gpu *gpu;
	bool full;

	pthread_mutex_lock(&gpus_lock);
	gpu = node_record_find(&gpus, node);
	full = gpu && (gpu->batch_bytes > BATCH_BYTES || gpu->frees - gpu->drained > BATCH_BLOCKS);
	pthread_mutex_unlock(&gpus_lock);
	if (full)
		drain(gpu);
}

/* Without memory, @waiting->gpu is NULL. */
static void join_batch(struct waiting *waiting, int node, size_t size)
{
	struct gpu *gpu;

	pthread_mutex_lock(&gpus_lock);
	gpu = waiting->gpu = node_record_get(&gpus, node, sizeof(*gpu));
	if (gpu) {
		waiting->number = gpu->frees + 1;
		store_release(&gpu->frees, waiting->number);
		gpu->batch_bytes += size;
	}
	pthread_mutex_unlock(&gpus_lock);
}

static int free_in_batch(void *ptr, const struct berth_ptr_info *info)
{
	struct waiting *waiting = malloc(sizeof(*waiting));
	struct berth_fence fence = { sizeof(fence), waiting, waiting_poll, waiting_wait, free };
	int ret;

	if (!waiting)
		return fail_no_metadata();
	join_batch(waiting, info->node, info->size);
	ret = waiting->gpu ? berth_free_after(ptr, &fence) : fail_no_metadata();
	if (ret)
		free(waiting);
	return ret;
}

int batch_free(void *ptr)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	int ret = berth_query(ptr, &info) ?: free_in_batch(ptr, &info);

	return ret == -ENOMEM ? berth_node_drain(info.node) ?: berth_free(ptr) : ret;
}
