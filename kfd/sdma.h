/* SPDX-License-Identifier: MIT */
/* An SDMA queue. queue.c makes and destroys it; sdma.c writes its packets and waits for them. */
#ifndef KFD_SDMA_H
#define KFD_SDMA_H

#include "kfd/bo.h"

#define SDMA_RING_SIZE (64 * KiB)
#define QUEUES_PER_ENGINE 8
#define NS_PER_MS UINT64_C(1000000)

/* The work that a queue is made for, which decides its engine. */
enum sdma_role {
	SDMA_UPLOAD,   /* copies from the host to the device */
	SDMA_DOWNLOAD, /* copies to the host, within the device or to a PCIe peer, and fills */
	SDMA_XGMI,     /* copies within a hive */
	NR_SDMA_ROLES,
};

/* The driver wants each pointer in a mapping of exactly one page. */
struct sdma_control {
	uint64_t read __cacheline_aligned;
	uint64_t write __cacheline_aligned;
	uint32_t fence __cacheline_aligned;
};

/* All zeros when it is stopped. Any number of threads may use a running queue. */
struct sdma_queue {
	struct kfd_gpu *gpu;
	struct kfd_bo *ring, *control;
	bool created; /* the driver knows it as @id */
	uint32_t id;
	/* The ids of queues that the driver put on a forbidden engine. None is left once it runs. */
	uint32_t spares[QUEUES_PER_ENGINE + 1];
	size_t spare_count;
	uint64_t doorbell_offset;
	char *doorbells;    /* the mapped slice of doorbells; set last, so it means "running" */
	uint64_t *doorbell; /* the queue's own, in that slice */
	uint64_t patience;  /* nanoseconds without progress before a wait gives up */
	bool timed_out;	    /* never cleared */

	pthread_mutex_t lock; /* guards the ring and the next two; never held while waiting */
	uint64_t written;     /* bytes ever put in the ring */
	uint32_t fence;	      /* the value of the last fence packet in the ring */
};

static inline struct sdma_control *sdma_control(const struct sdma_queue *queue)
{
	return (struct sdma_control *)queue->control->addr;
}

/* The caller serialises these three. -ENOMEM from the first may mean that no queue is left. */
int kfd_sdma_start(struct sdma_queue *queue, struct kfd_gpu *gpu, enum sdma_role role);
/* The queue is idle. If the driver will not destroy it, it stays as it is. */
void kfd_sdma_stop(struct sdma_queue *queue);
/* Whether @queue is running, on an engine that may do the work of @role. */
bool kfd_sdma_can_serve(const struct sdma_queue *queue, enum sdma_role role);

#define SDMA_STREAM_DWORDS 512

/*
 * One thread's packets on their way into a queue. Caches are flushed before the first and
 * written back by kfd_sdma_close(), and not in between. Set @queue, and zero the rest.
 */
struct sdma_stream {
	struct sdma_queue *queue;
	bool open;	/* packets have been emitted since the caches were last written back */
	bool fenced;	/* no work follows its last fence */
	uint32_t fence; /* the value of its last fence */
	size_t count;	/* of @dwords, which are not in the ring yet */
	uint32_t dwords[SDMA_STREAM_DWORDS];
};

/*
 * These fail only by timing out: -EIO, and the GPU is hung. They take GPU addresses, and a fill
 * is of whole, aligned dwords. Packets may not reach the engine before the next fence.
 */
int kfd_sdma_copy(struct sdma_stream *stream, void *dst, const void *src, size_t size);
int kfd_sdma_fill(struct sdma_stream *stream, void *dst, uint8_t byte, size_t size);
/* Submits with a fence, which vouches only for uncached memory. */
int kfd_sdma_fence(struct sdma_stream *stream);
/* Writes the caches back, and waits for all of the stream's work. */
int kfd_sdma_close(struct sdma_stream *stream);
int kfd_sdma_wait(struct sdma_queue *queue, uint32_t fence);

#endif
