/* SPDX-License-Identifier: MIT */
/*
 * One thread's work on one queue. It piles up from kfd_batch_begin() on, and kfd_batch_end()
 * waits for all of it. A batch holds no lock, so those of several threads overlap.
 */
#ifndef KFD_BATCH_H
#define KFD_BATCH_H

#include "kfd/engine.h"

#define MAX_HOLDS 64

/* A part of the staging buffer. The CPU works on one while the GPU works on the others. */
struct staging_slot {
	char *addr;
	struct sdma_queue *queue; /* the one that uses the slot until @fence, or NULL */
	uint32_t fence;
	void *out; /* where the slot's first @size bytes go after that, or NULL */
	size_t size;
};

struct sdma_batch {
	struct kfd_gpu *gpu; /* NULL between batches; the rest then means nothing */
	enum sdma_role role;
	struct sdma_stream stream;
	struct kfd_bo *staging;
	struct staging_slot slots[NR_SLOTS];
	unsigned int next_slot;
	struct kfd_bo *holds[MAX_HOLDS];
	unsigned int hold_count;
};

/*
 * Makes @batch one for @role on @gpu, with room for two more holds. If it is that already, it
 * goes on; otherwise the work so far is ended first.
 */
int kfd_batch_begin(struct sdma_batch *batch, struct kfd_gpu *gpu, enum sdma_role role);
/* Returns @ret, the outcome so far, unless it has something worse to report. */
int kfd_batch_end(struct sdma_batch *batch, int ret);

/* Keeps @bo mapped on the batch's GPU until the batch ends. */
int kfd_batch_hold(struct sdma_batch *batch, struct kfd_bo *bo);
/* Gives the slot that was used longest ago, once it is free. */
int kfd_batch_slot(struct sdma_batch *batch, struct staging_slot **slot);
/* Copies to or from @slot, which may be another batch's, and marks it busy until that is done. */
int kfd_batch_copy_slot(struct sdma_batch *batch, struct staging_slot *slot, void *dst,
			const void *src, size_t size);

#endif
