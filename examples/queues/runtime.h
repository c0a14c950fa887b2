/* SPDX-License-Identifier: MIT */
/* The least that a GPU runtime has: two queues and an event, all in Berth's memory. */
#ifndef RUNTIME_H
#define RUNTIME_H

#include <stdbool.h>

#include <berth/kfd.h>

/* A signal as the command processor knows it. It is done when @value is 0. */
struct signal {
	int64_t kind;
	int64_t value;
	uint64_t mailbox; /* where the GPU writes @event_id before it interrupts, or 0 */
	uint32_t event_id;
	uint32_t unused[9];
};

struct queue {
	uint32_t id;
	void *ring;
	struct queue_pointers *pointers;
	uint64_t *doorbell;
};

struct runtime {
	struct berth_kfd_info gpu;
	struct berth_pool *host, *device; /* of the queues' buffers; never evicted */
	char *doorbells;
	struct queue sdma, aql;
	struct signal *copied, *done;
};

/* These all exit with a message on failure. */
void check(int ret);
void runtime_start(struct runtime *runtime, int node);
void runtime_stop(struct runtime *runtime);
/* Queues a copy of up to 1 MiB from the host to the device, once the last one has finished. */
void runtime_upload(struct runtime *runtime, void *dst, const void *src, uint32_t size);
bool runtime_is_idle(const struct runtime *runtime);
void runtime_wait(const struct runtime *runtime);

#endif
