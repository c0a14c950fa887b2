/* SPDX-License-Identifier: MIT */
/*
 * A queue with its staging memory, lent to one thread at a time. Work piles up
 * from kfd_engine_get() on, and kfd_engine_put() waits for all of it.
 */
#ifndef KFD_ENGINE_H
#define KFD_ENGINE_H

#include "kfd/sdma.h"

#define SLOT_SIZE MiB
#define NR_SLOTS 4
#define MAX_HOLDS 64

/* A part of the staging memory. The CPU works on one while the GPU works on the others. */
struct slot {
	char *addr;
	struct sdma_queue *queue; /* that uses it until @fence, or NULL */
	uint32_t fence;
	void *out; /* where its first @size bytes go after that, or NULL */
	size_t size;
};

struct engine {
	pthread_mutex_t lock; /* of two, the lower GPU's is taken first */
	struct sdma_queue queue;
	struct kfd_bo *staging;
	struct slot slots[NR_SLOTS];
	unsigned int next_slot;
	struct kfd_bo *holds[MAX_HOLDS];
	unsigned int hold_count;
};

/* @xgmi asks for the kind of engine that serves a hive's links, if the GPU has it. */
int kfd_engine_get(struct kfd_gpu *gpu, bool xgmi, struct engine **engine);
/* Whether kfd_engine_get() would give @engine, with room for two more holds. */
bool kfd_engine_serves(const struct engine *engine, const struct kfd_gpu *gpu, bool xgmi);
/* Returns @ret, the outcome so far, unless it has something worse to report. */
int kfd_engine_put(struct engine *engine, int ret);

/* Keeps @bo mapped on the engine's GPU until kfd_engine_put(). */
int kfd_engine_hold(struct engine *engine, struct kfd_bo *bo);
/* The slot that was used longest ago, once it is free. */
int kfd_engine_slot(struct engine *engine, struct slot **slot);
/* Stops tracking the slots that @borrower uses. It must be put before the next kfd_engine_slot(). */
void kfd_engine_forget_slots(struct engine *engine, const struct engine *borrower);
/* Has @queue copy to or from @slot, which is in use until that is done. */
int kfd_slot_copy(struct slot *slot, struct sdma_queue *queue, void *dst, const void *src,
		  size_t size);

/* Gives back the queues and staging memory of idle engines. */
void kfd_engines_trim(void);

#endif
