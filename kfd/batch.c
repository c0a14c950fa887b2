// SPDX-License-Identifier: MIT
#include <string.h>

#include "kfd/batch.h"

int kfd_batch_begin(struct sdma_batch *batch, struct kfd_gpu *gpu, enum sdma_role role)
{
	struct sdma_queue *queue;
	int ret;

	if (batch->gpu == gpu && batch->role == role && batch->hold_count + 2 <= MAX_HOLDS)
		return 0;
	ret = kfd_batch_end(batch, 0);
	if (ret)
		return ret;
	ret = kfd_queue_get(gpu, role, &queue);
	if (ret)
		return ret;
	*batch = (struct sdma_batch){ .gpu = gpu, .role = role, .stream.queue = queue };
	return 0;
}

int kfd_batch_hold(struct sdma_batch *batch, struct kfd_bo *bo)
{
	int ret;

	for (unsigned int i = 0; i < batch->hold_count; i++) {
		if (batch->holds[i] == bo)
			return 0;
	}
	ret = kfd_bo_hold(bo, batch->gpu);
	if (!ret)
		batch->holds[batch->hold_count++] = bo;
	return ret;
}

/* Waits until the GPU is done with @slot, and hands its bytes to whoever is to get them. */
static int retire(struct staging_slot *slot)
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

int kfd_batch_slot(struct sdma_batch *batch, struct staging_slot **result)
{
	unsigned int index = batch->next_slot++ % NR_SLOTS;
	struct staging_slot *slot = &batch->slots[index];
	int ret = batch->staging ? 0 : kfd_staging_get(batch->gpu, &batch->staging);

	if (ret)
		return ret;
	slot->addr = batch->staging->addr + index * SLOT_SIZE;
	*result = slot;
	return retire(slot);
}

int kfd_batch_copy_slot(struct sdma_batch *batch, struct staging_slot *slot, void *dst,
			const void *src, size_t size)
{
	int ret = kfd_sdma_copy(&batch->stream, dst, src, size);

	if (ret)
		return ret;
	ret = kfd_sdma_fence(&batch->stream);
	if (ret)
		return ret;
	slot->queue = batch->stream.queue;
	slot->fence = batch->stream.fence;
	slot->size = size;
	return 0;
}

/* Slots that hold the caller's bytes are emptied oldest first, while the GPU fills the next. */
static int wait_for_all(struct sdma_batch *batch)
{
	for (unsigned int i = 0; i < NR_SLOTS; i++) {
		struct staging_slot *slot = &batch->slots[(batch->next_slot + i) % NR_SLOTS];
		int ret = slot->out ? retire(slot) : 0;

		if (ret)
			return ret;
	}
	return kfd_sdma_close(&batch->stream);
}

/* A hung GPU may wake at any time, so all that its packets name stays as it is for good. */
static void abandon(struct sdma_batch *batch)
{
	while (batch->hold_count)
		kfd_bo_lose(batch->holds[--batch->hold_count]);
	if (batch->staging)
		kfd_bo_lose(batch->staging);
}

/* Keeps the first failure, with its text. */
static int drop_holds(struct sdma_batch *batch, int ret)
{
	struct saved_error cause;

	while (batch->hold_count) {
		int err;

		if (ret)
			error_save(&cause);
		err = kfd_bo_unhold(batch->holds[--batch->hold_count], batch->gpu);
		if (ret)
			error_restore(&cause);
		else
			ret = err;
	}
	return ret;
}

int kfd_batch_end(struct sdma_batch *batch, int ret)
{
	int err;

	if (!batch->gpu)
		return ret;
	err = wait_for_all(batch);
	if (err)
		abandon(batch);
	else
		err = drop_holds(batch, ret);
	if (batch->staging)
		kfd_staging_put(batch->staging);
	kfd_queue_put(batch->stream.queue);
	batch->gpu = NULL;
	return err;
}
