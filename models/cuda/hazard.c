// SPDX-License-Identifier: MIT
/*
 * Work whose memory is taken from under it. On a GPU, queued work may run at any moment until it
 * has been waited for. The model runs it at the last of those moments, so it marks the work that
 * would have faulted at an earlier one, and that work faults when its turn comes.
 */
#include "models/cuda/driver.h"

/* Memory that the program says its kernels use, for those whose code the model cannot see. */
struct declared_range {
	struct list link;
	struct extent extent;
	int gpu;
};

static DEFINE_LIST(declared_ranges);

void hazard_declare(CUdeviceptr start, size_t size)
{
	struct declared_range *range, *next;

	list_for_each_entry_safe(range, next, &declared_ranges, link) {
		if (range->extent.start == start) {
			list_del(&range->link);
			free(range);
		}
	}
	if (!size || !current_context())
		return;
	range = must_calloc(sizeof(*range));
	range->extent = (struct extent){ start, size };
	range->gpu = current_context()->gpu;
	list_add(&range->link, &declared_ranges);
}

/* Whether @start and @size overlap @changed or, if that is NULL, are out of @gpu's reach. */
static bool is_lost(int gpu, CUdeviceptr start, size_t size, const struct extent *changed)
{
	if (!changed)
		return space_check(gpu, start, size, false);
	return size && start < changed->start + changed->size && changed->start < start + size;
}

static bool loses_memory(int gpu, const struct work *work, const struct extent *changed)
{
	struct declared_range *range;

	if (work->kind == WORK_COPY || work->kind == WORK_FILL)
		return (!work->dst_pageable && is_lost(gpu, work->dst, work->size, changed)) ||
		       (work->kind == WORK_COPY && !work->src_pageable &&
			is_lost(gpu, work->src, work->size, changed));
	if (work->kind != WORK_KERNEL)
		return false;
	if (work->twin && work->twin->run)
		return is_lost(gpu, work->src, work->size, changed);
	list_for_each_entry(range, &declared_ranges, link)
		if (range->gpu == gpu &&
		    is_lost(gpu, range->extent.start, range->extent.size, changed))
			return true;
	return false;
}

void hazard_check_queued(int gpu, struct work *work)
{
	if (loses_memory(gpu, work, NULL))
		work->hazard = "was absent when the work was queued";
}

void hazard_unmapping(const struct extent *mapping)
{
	struct queue *queue;
	struct work *work;

	list_for_each_entry(queue, &queues, link)
		list_for_each_entry(work, &queue->work, link)
			if (work->kind == WORK_KERNEL &&
			    loses_memory(queue->context->gpu, work, mapping))
				work->hazard = "was unmapped before the work had finished";
}

/*
 * NVIDIA's kernel module cannot change the rights of a mapping in place. It clears the page table
 * entries and then writes new ones (uvm_map_external.c), and a fault in between is fatal.
 */
void hazard_remapping(int gpu, const struct extent *mapping)
{
	struct queue *queue;
	struct work *work;

	list_for_each_entry(queue, &queues, link)
		list_for_each_entry(work, &queue->work, link)
			if (queue->context->gpu == gpu && loses_memory(gpu, work, mapping))
				work->hazard = "got other access before the work had finished";
}
