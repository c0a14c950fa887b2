// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "kfd/engine.h"

/* For each GPU, one for PCIe and one for XGMI. Made at first need, and never freed. */
static struct engine *engines[KFD_MAX_GPUS][2];

static struct engine **place_of(const struct kfd_gpu *gpu, bool xgmi)
{
	return &engines[gpu->index][xgmi && gpu->node->xgmi_engines];
}

static struct engine *find_engine(struct kfd_gpu *gpu, bool xgmi)
{
	struct engine **place = place_of(gpu, xgmi);
	struct engine *engine = load_acquire(place), *new;

	if (engine)
		return engine;
	new = calloc(1, sizeof(*new));
	if (!new)
		return NULL;
	pthread_mutex_init(&new->lock, NULL);
	new->queue.gpu = gpu;
	new->queue.type = place == place_of(gpu, false) ? KFD_IOC_QUEUE_TYPE_SDMA :
							  KFD_IOC_QUEUE_TYPE_SDMA_XGMI;
	if (__atomic_compare_exchange_n(place, &engine, new, false, __ATOMIC_ACQ_REL,
					__ATOMIC_ACQUIRE))
		return new;
	free(new);
	return engine;
}

int kfd_engine_get(struct kfd_gpu *gpu, bool xgmi, struct engine **result)
{
	struct engine *engine = find_engine(gpu, xgmi);
	int ret;

	if (!engine)
		return fail_no_metadata();
	pthread_mutex_lock(&engine->lock);
	ret = kfd_sdma_start(&engine->queue);
	if (ret)
		pthread_mutex_unlock(&engine->lock);
	else
		*result = engine;
	return ret;
}

bool kfd_engine_serves(const struct engine *engine, const struct kfd_gpu *gpu, bool xgmi)
{
	return engine == load_relaxed(place_of(gpu, xgmi)) && engine->hold_count + 2 <= MAX_HOLDS;
}

int kfd_engine_hold(struct engine *engine, struct kfd_bo *bo)
{
	int ret;

	for (unsigned int i = 0; i < engine->hold_count; i++) {
		if (engine->holds[i] == bo)
			return 0;
	}
	ret = kfd_bo_hold(bo, engine->queue.gpu);
	if (!ret)
		engine->holds[engine->hold_count++] = bo;
	return ret;
}

static void drop_staging(struct engine *engine)
{
	kfd_bo_discard(engine->staging);
	engine->staging = NULL;
	memset(engine->slots, 0, sizeof(engine->slots));
}

static int retire(struct slot *slot)
{
	int ret;

	if (!slot->queue)
		return 0;
	ret = kfd_sdma_wait(slot->queue, slot->fence);
	if (ret)
		return ret;
	if (slot->out)
		memcpy(slot->out, slot->addr, slot->size);
	slot->queue = NULL;
	slot->out = NULL;
	return 0;
}

int kfd_engine_slot(struct engine *engine, struct slot **result)
{
	unsigned int index = engine->next_slot++ % NR_SLOTS;
	struct slot *slot = &engine->slots[index];
	int ret = 0;

	if (!engine->staging)
		ret = kfd_bo_alloc_staging(engine->queue.gpu, NR_SLOTS * SLOT_SIZE,
					   &engine->staging);
	if (ret)
		return ret;
	slot->addr = engine->staging->addr + index * SLOT_SIZE;
	*result = slot;
	return retire(slot);
}

int kfd_slot_copy(struct slot *slot, struct sdma_queue *queue, void *dst, const void *src,
		  size_t size)
{
	int ret = kfd_sdma_copy(queue, dst, src, size);

	if (ret)
		return ret;
	slot->queue = queue;
	slot->fence = queue->fence;
	slot->size = size;
	return 0;
}

void kfd_engine_forget_slots(struct engine *engine, const struct engine *borrower)
{
	for (unsigned int i = 0; i < NR_SLOTS; i++) {
		if (engine->slots[i].queue == &borrower->queue)
			engine->slots[i].queue = NULL;
	}
}

static int drain_slots(struct engine *engine)
{
	int ret = 0;

	for (unsigned int i = 0; i < NR_SLOTS && !ret; i++)
		ret = retire(&engine->slots[(engine->next_slot + i) % NR_SLOTS]);
	return ret;
}

/* The GPU may wake at any time, so all that its packets name stays as it is for good. */
static void abandon(struct engine *engine)
{
	while (engine->hold_count)
		kfd_bo_lose(engine->holds[--engine->hold_count]);
	if (engine->staging)
		kfd_bo_lose(engine->staging);
	drop_staging(engine);
}

/* Keeps the first failure, with its text. */
static int drop_holds(struct engine *engine, int ret)
{
	struct saved_error cause;

	while (engine->hold_count) {
		int err;

		if (ret)
			error_save(&cause);
		err = kfd_bo_unhold(engine->holds[--engine->hold_count], engine->queue.gpu);
		if (ret)
			error_restore(&cause);
		else
			ret = err;
	}
	return ret;
}

int kfd_engine_put(struct engine *engine, int ret)
{
	/* After a timeout, waiting again would only double it. */
	int err = engine->queue.timed_out ? -EIO : 0;

	/* Another GPU hung while it read from here. */
	if (engine->staging && load_relaxed(&engine->staging->lost))
		drop_staging(engine);
	if (!err)
		err = drain_slots(engine);
	if (!err)
		err = kfd_sdma_wait(&engine->queue, engine->queue.fence);
	if (err)
		abandon(engine);
	else
		err = drop_holds(engine, ret);
	pthread_mutex_unlock(&engine->lock);
	return err;
}

static void trim_engine(struct engine *engine)
{
	if (!engine || pthread_mutex_trylock(&engine->lock))
		return;
	if (!engine->queue.timed_out)
		kfd_sdma_stop(&engine->queue);
	drop_staging(engine);
	pthread_mutex_unlock(&engine->lock);
}

void kfd_engines_trim(void)
{
	for (size_t i = 0; i < kfd.machine->visible_count; i++) {
		trim_engine(load_acquire(&engines[i][0]));
		trim_engine(load_acquire(&engines[i][1]));
	}
}
