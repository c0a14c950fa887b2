/* SPDX-License-Identifier: MIT */
/* An SDMA queue: its ring, its packets, and waiting for it. Its user serialises. */
#ifndef KFD_SDMA_H
#define KFD_SDMA_H

#include "kfd/bo.h"

/* Set @gpu and @type, and leave the rest zero. */
struct sdma_queue {
	struct kfd_gpu *gpu;
	uint32_t type; /* KFD_IOC_QUEUE_TYPE_SDMA, or its XGMI kind */
	struct kfd_bo *ring, *control;
	bool created; /* the driver knows it as @id */
	uint32_t id;
	uint64_t doorbell_offset;
	char *doorbells;
	uint64_t written;  /* bytes ever put in the ring */
	uint32_t fence;	   /* follows the last work submitted */
	uint64_t patience; /* nanoseconds without progress before a wait gives up */
	bool timed_out;
};

/* Cheap once it runs. */
int kfd_sdma_start(struct sdma_queue *queue);
/* The queue is idle. What the driver will not take back stays for the next call. */
void kfd_sdma_stop(struct sdma_queue *queue);

/*
 * These take GPU addresses, and fail only by timing out: -EIO, and the GPU is
 * hung. A fill is of whole, aligned dwords.
 */
int kfd_sdma_copy(struct sdma_queue *queue, void *dst, const void *src, size_t size);
int kfd_sdma_fill(struct sdma_queue *queue, void *dst, uint8_t byte, size_t size);
int kfd_sdma_wait(struct sdma_queue *queue, uint32_t fence);

#endif
