// SPDX-License-Identifier: MIT
/*
 * Room for scratch memory. ROCr allocates that by itself when a kernel that has been queued lacks
 * it, and ends the program if too little is free. It tells tools just before.
 */
#include <errno.h>

#include "preload/hsa/front.h"

/* Each compute unit runs up to 32 waves of 64 lanes, and each lane has its own scratch. */
#define LANES_PER_CU (32 * 64)
#define LEAST_ROOM (2 * MiB)
#define PATIENCE_MS 1000

static enum rocr_status (*earlier_tool)(const struct rocr_scratch_event *event);

static size_t scratch_size(const struct rocr_scratch_event *event, uint64_t agent)
{
	const struct rocr_dispatch *ring = event->queue->ring;
	uint32_t cus = 0;

	rocr.agent_get_info(agent, ROCR_AGENT_COMPUTE_UNITS, &cus);
	return (size_t)ring[event->dispatch_id % event->queue->size].private_size * LANES_PER_CU *
	       cus;
}

/*
 * The kernel holds up this program's drain, for which a busy member may be waiting. So this waits
 * only as long as an idle one needs to give way. With less room, ROCr runs fewer waves at a time.
 */
static void make_room(int node, size_t size)
{
	int timeout_ms = PATIENCE_MS, ret;

	for (; size >= LEAST_ROOM && (ret = berth_node_make_room(node, size, timeout_ms));
	     size /= 2)
		if (ret == -ETIMEDOUT)
			timeout_ms = 0;
}

static enum rocr_status before_scratch(const struct rocr_scratch_event *event)
{
	struct rocm_gpu *gpu = NULL;
	uint64_t agent;

	if (!rocr.amd_queue_get_info(event->queue, ROCR_QUEUE_AGENT, &agent))
		gpu = gpu_of_agent(agent);
	if (gpu && load_acquire(&gpu->device)) {
		spares_drop();
		make_room(gpu_node(gpu), scratch_size(event, agent));
	}
	return earlier_tool ? earlier_tool(event) : ROCR_SUCCESS;
}

void hook_scratch(struct rocr_table *events)
{
	earlier_tool = events->entries[ROCR_BEFORE_SCRATCH];
	events->entries[ROCR_BEFORE_SCRATCH] = before_scratch;
}
