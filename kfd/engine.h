/* SPDX-License-Identifier: MIT */
/*
 * What a GPU copies with: a queue for each role, which all threads share, and staging buffers,
 * which are lent to one thread at a time. Both are made at first need and kept until a trim.
 * All processes share a GPU's few queues, so those also go with the last of its device memory.
 */
#ifndef KFD_ENGINE_H
#define KFD_ENGINE_H

#include "kfd/sdma.h"

#define SLOT_SIZE MiB
#define NR_SLOTS 4

/* Gives a running queue that can do the work of @role. No trim stops it until it is put. */
int kfd_queue_get(struct kfd_gpu *gpu, enum sdma_role role, struct sdma_queue **queue);
void kfd_queue_put(struct sdma_queue *queue);

/* Lends NR_SLOTS slots of uncached host memory near @gpu, which has them mapped. */
int kfd_staging_get(struct kfd_gpu *gpu, struct kfd_bo **staging);
void kfd_staging_put(struct kfd_bo *staging);

/* Counts a buffer of @gpu's device memory that has come or gone. */
void kfd_engines_add_buffer(const struct kfd_gpu *gpu);
void kfd_engines_drop_buffer(const struct kfd_gpu *gpu);

/* Gives back the queues and staging buffers that no thread is using. */
void kfd_engines_trim(void);

#endif
