// SPDX-License-Identifier: MIT
/* Another tool. As AMD's profilers do, it has ROCr put a queue of its own before each real one. */
#include "lib/base/compiler.h"
#include "preload/hsa/rocr.h"

#define QUEUE_CREATE 7
#define INTERCEPT_CREATE 37
#define INTERCEPT_REGISTER 38
#define DISPATCH_PACKET 2

typedef void packet_writer(const void *packets, uint64_t count);

static struct rocr_calls below;
static enum rocr_status (*intercept_register)(struct rocr_queue *, void *, void *);
static struct rocr_table *events;
static struct rocr_queue *last_queue;
static int dispatches;

int profiler_count(void);
int profiler_lack_scratch(uint32_t private_size);
bool OnLoad(struct rocr_tables *tables);

int profiler_count(void)
{
	return load_relaxed(&dispatches);
}

/* No kernel of the model asks for scratch memory, so this tells the tools what ROCr would. */
int profiler_lack_scratch(uint32_t private_size)
{
	struct rocr_scratch_event event = { .queue = last_queue,
					    .dispatch_id = last_queue->size - 1 };
	enum rocr_status (*tell)(struct rocr_scratch_event *) =
		events->entries[ROCR_BEFORE_SCRATCH];
	struct rocr_dispatch *ring = last_queue->ring;

	ring[event.dispatch_id].private_size = private_size;
	return tell(&event);
}

static void see_packets(const struct rocr_barrier *packets, uint64_t count, uint64_t index,
			void *data, packet_writer *write)
{
	for (uint64_t i = 0; i < count; i++)
		if ((packets[i].header & 0xff) == DISPATCH_PACKET)
			__atomic_add_fetch(&dispatches, 1, __ATOMIC_RELAXED);
	write(packets, count);
}

static enum rocr_status queue_create(uint64_t agent, uint32_t size, uint32_t type, void *callback,
				     void *data, uint32_t private_size, uint32_t group_size,
				     struct rocr_queue **queue)
{
	enum rocr_status status = below.queue_create(agent, size, type, callback, data,
						     private_size, group_size, queue);

	if (status)
		return status;
	last_queue = *queue;
	return intercept_register(*queue, see_packets, NULL);
}

bool OnLoad(struct rocr_tables *tables)
{
	events = tables->events;
	below.queue_create = tables->amd->entries[INTERCEPT_CREATE];
	intercept_register = tables->amd->entries[INTERCEPT_REGISTER];
	tables->core->entries[QUEUE_CREATE] = queue_create;
	return true;
}
