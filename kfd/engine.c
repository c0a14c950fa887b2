// SPDX-License-Identifier: MIT
#include "kfd/engine.h"

struct gpu_engines {
	pthread_mutex_t lock; /* guards all below; held while a queue is made or destroyed */
	struct sdma_queue queues[NR_SDMA_ROLES];
	unsigned int users[NR_SDMA_ROLES]; /* of each of @queues */
	/* The queue that serves each role: its own, or another's if the driver had none left. */
	struct sdma_queue *serving[NR_SDMA_ROLES];
	struct kfd_bo *idle_staging; /* linked by next_idle */
	size_t buffers;		     /* of device memory; atomic */
};

static struct gpu_engines all_engines[KFD_MAX_GPUS] = {
	[0 ... KFD_MAX_GPUS - 1] = { .lock = PTHREAD_MUTEX_INITIALIZER },
};

static struct sdma_queue *find_substitute(struct gpu_engines *engines, enum sdma_role role)
{
	for (size_t i = 0; i < NR_SDMA_ROLES; i++) {
		if (kfd_sdma_can_serve(&engines->queues[i], role))
			return &engines->queues[i];
	}
	return NULL;
}

static int assign_queue(struct gpu_engines *engines, struct kfd_gpu *gpu, enum sdma_role role)
{
	struct sdma_queue *queue = &engines->queues[role];
	int ret = kfd_sdma_start(queue, gpu, role);

	if (ret)
		queue = ret == -ENOMEM ? find_substitute(engines, role) : NULL;
	engines->serving[role] = queue;
	return queue ? 0 : ret;
}

int kfd_queue_get(struct kfd_gpu *gpu, enum sdma_role role, struct sdma_queue **queue)
{
	struct gpu_engines *engines = &all_engines[gpu->index];
	int ret = kfd_check_gpu(gpu);

	if (ret)
		return ret;
	if (role == SDMA_XGMI && !gpu->node->xgmi_engines)
		role = SDMA_DOWNLOAD;
	pthread_mutex_lock(&engines->lock);
	if (!engines->serving[role])
		ret = assign_queue(engines, gpu, role);
	if (!ret) {
		*queue = engines->serving[role];
		engines->users[*queue - engines->queues]++;
	}
	pthread_mutex_unlock(&engines->lock);
	return ret;
}

void kfd_queue_put(struct sdma_queue *queue)
{
	struct gpu_engines *engines = &all_engines[queue->gpu->index];

	pthread_mutex_lock(&engines->lock);
	engines->users[queue - engines->queues]--;
	pthread_mutex_unlock(&engines->lock);
}

static struct kfd_bo *take_idle_staging(struct gpu_engines *engines)
{
	struct kfd_bo *staging;

	pthread_mutex_lock(&engines->lock);
	staging = engines->idle_staging;
	if (staging)
		engines->idle_staging = staging->next_idle;
	pthread_mutex_unlock(&engines->lock);
	return staging;
}

int kfd_staging_get(struct kfd_gpu *gpu, struct kfd_bo **staging)
{
	*staging = take_idle_staging(&all_engines[gpu->index]);
	return *staging ? 0 : kfd_bo_alloc_staging(gpu, NR_SLOTS * SLOT_SIZE, staging);
}

void kfd_staging_put(struct kfd_bo *staging)
{
	struct gpu_engines *engines = &all_engines[staging->gpu->index];

	/* An engine that hung may still write to it, so it is never lent again. */
	if (load_relaxed(&staging->lost)) {
		kfd_bo_discard(staging);
		return;
	}
	pthread_mutex_lock(&engines->lock);
	staging->next_idle = engines->idle_staging;
	engines->idle_staging = staging;
	pthread_mutex_unlock(&engines->lock);
}

static void stop_idle_queues(struct gpu_engines *engines)
{
	pthread_mutex_lock(&engines->lock);
	for (size_t i = 0; i < NR_SDMA_ROLES; i++) {
		if (!engines->users[i] && !load_relaxed(&engines->queues[i].timed_out))
			kfd_sdma_stop(&engines->queues[i]);
		/* The next copy finds its queue anew, and may then get one of its own. */
		engines->serving[i] = NULL;
	}
	pthread_mutex_unlock(&engines->lock);
}

void kfd_engines_add_buffer(const struct kfd_gpu *gpu)
{
	__atomic_add_fetch(&all_engines[gpu->index].buffers, 1, __ATOMIC_RELAXED);
}

void kfd_engines_drop_buffer(const struct kfd_gpu *gpu)
{
	struct gpu_engines *engines = &all_engines[gpu->index];

	if (!__atomic_sub_fetch(&engines->buffers, 1, __ATOMIC_RELAXED))
		stop_idle_queues(engines);
}

static void trim_gpu(struct gpu_engines *engines)
{
	struct kfd_bo *staging;

	stop_idle_queues(engines);
	while ((staging = take_idle_staging(engines)))
		kfd_bo_discard(staging);
}

void kfd_engines_trim(void)
{
	for (size_t i = 0; i < kfd.machine->visible_count; i++)
		trim_gpu(&all_engines[i]);
}
