// SPDX-License-Identifier: MIT
/* What the ioctls and the SDMA packets cost in the timed mode. */
#include "models/kfd/driver.h"

/* When this thread's ioctl returns, by its costs so far. */
static __thread uint64_t call_ends __attribute__((tls_model("initial-exec")));

static uint64_t book(enum cost_kind kind, int gpu, uint64_t bytes, uint64_t ready)
{
	return timing_book(mi300x_costs, kind, gpu, bytes, ready);
}

void call_begin(void)
{
	call_ends = timing_now();
}

void call_costs(enum cost_kind kind, uint64_t bytes)
{
	call_ends = book(kind, 0, bytes, call_ends);
}

/* The mutex is held while the driver waits for the clear, so that wait is booked on both. */
void call_allocates(const struct object *object)
{
	uint64_t size = object->buffer->size;

	if (object->user) {
		call_costs(COST_REGISTER, size);
	} else if (object->flags & ALLOC(GTT)) {
		call_costs(COST_HOST_ALLOC, size);
	} else if (object->flags & ALLOC(VRAM)) {
		call_costs(COST_CREATE, 0);
		call_ends = book(COST_ON_DEVICE, object->gpu, size, call_ends);
		timing_hold_driver(call_ends);
	}
}

/* amdgpu_bo_release_notify: the wipe goes on after the call, and delays the next clear. */
void call_frees(const struct object *object)
{
	call_costs(object->user ? COST_UNREGISTER : COST_RELEASE, object->buffer->size);
	if (object->flags & ALLOC(VRAM))
		book(COST_ON_DEVICE, object->gpu, object->buffer->size, call_ends);
}

/* A real ioctl sleeps on mutexes and fences, which lets other threads in between two calls. */
static void yield(void)
{
	uint64_t nap = model_number("yield", 0) * 1000;

	if (nap)
		sleep_until(now_ns() + nap);
}

void call_end(void)
{
	uint64_t end = book(COST_OTHER, 0, 0, call_ends);

	while (timing_is_ahead(end))
		sleep_until(end);
	yield();
}

bool engine_is_busy(struct queue *queue)
{
	uint64_t rung = queue_doorbell(queue);

	if (!timing_is_ahead(queue->busy_until))
		return false;
	queue->backlog = rung;
	return true;
}

/* A packet that was waiting follows the last at once, however late the host gets round to it. */
void engine_costs(struct queue *queue, enum cost_kind kind, uint64_t bytes)
{
	uint64_t ready = queue->done < queue->backlog ? queue->busy_until :
							book(COST_LATENCY, 0, 0, timing_now());

	queue->busy_until = book(kind, queue->gpu, bytes, ready);
}
