// SPDX-License-Identifier: MIT
/* cuMemAlloc() and cuMemFree(), and the records of all allocations. */
#include <stdlib.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

#define PITCH_STEP 512

static void *tree;
static DEFINE_LIST(live);
/* The program freed these during a capture, and queued work may still use them. */
static DEFINE_LIST(freed);

struct front_allocation *allocation_add(const struct front_allocation *fields)
{
	/* The top bit keeps these apart from the driver's own ids. */
	static uint64_t serials = 1ULL << 63;
	struct front_allocation *allocation = record_new(sizeof(*allocation));

	*allocation = *fields;
	allocation->serial = ++serials;
	list_add(&allocation->link, &live);
	extent_add(&tree, &allocation->extent);
	return allocation;
}

struct front_allocation *allocation_find(CUdeviceptr ptr)
{
	return extent_find(&tree, ptr, 1);
}

int allocations_visit(int (*visit)(struct front_allocation *allocation, void *data), void *data)
{
	struct front_allocation *allocation;
	int ret = 0;

	list_for_each_entry(allocation, &live, link)
		ret = ret ?: visit(allocation, data);
	return ret;
}

void allocation_remove(struct front_allocation *allocation)
{
	extent_remove(&tree, &allocation->extent);
	list_del(&allocation->link);
	if (allocation->mempool)
		mempool_uncount(allocation->mempool, allocation->extent.size);
}

void allocations_take_freed(struct list *list)
{
	memory_lock();
	list_splice_tail(&freed, list);
	memory_unlock();
}

void allocations_release(struct list *list)
{
	struct front_allocation *allocation, *next;

	memory_lock();
	list_for_each_entry_safe(allocation, next, list, link) {
		if (allocation->span)
			span_free(allocation->span, &allocation->extent);
		else
			berth_free((void *)allocation->extent.start);
		free(allocation);
	}
	memory_unlock();
	list_init(list);
}

/*
 * The driver's free waits for queued work, and programs count on that. Such a wait would ruin a
 * capture, so during one the memory stays until a later allocation, free or sleep.
 */
static CUresult release_after_work(struct list *list)
{
	CUresult result = CUDA_SUCCESS;
	struct front_allocation *allocation;
	CUcontext synced = NULL;

	if (!gate_begin_sync()) {
		memory_lock();
		list_splice_tail(list, &freed);
		memory_unlock();
		return CUDA_SUCCESS;
	}
	allocations_take_freed(list);
	if (!list_empty(list) && !driver.CtxGetCurrent(&synced))
		result = context_sync(synced);
	list_for_each_entry(allocation, list, link) {
		CUcontext owner = allocation->context ?: allocation->gpu->primary;

		if (owner != synced)
			result = context_sync(owner) ?: result;
		synced = owner;
	}
	gate_end_sync();
	allocations_release(list);
	return result;
}

CUresult allocation_free(struct front_allocation *allocation)
{
	DEFINE_LIST(list);
	CUresult result;

	list_add(&allocation->link, &list);
	gate_enter_quietly();
	result = release_after_work(&list);
	gate_leave_quietly();
	return result;
}

void allocations_end_context(CUcontext context)
{
	struct front_allocation *allocation, *next;
	DEFINE_LIST(list);

	memory_lock();
	list_for_each_entry_safe(allocation, next, &live, link) {
		if (allocation->context != context)
			continue;
		allocation_remove(allocation);
		list_add_tail(&allocation->link, &list);
	}
	memory_unlock();
	release_after_work(&list);
}

static CUresult allocate(CUdeviceptr *ptr, size_t size)
{
	struct front_allocation fields = { .extent.size = size };
	DEFINE_LIST(none);
	CUresult result;

	if (!ptr || !size)
		return forward();
	result = gpu_current(&fields.gpu, &fields.context);
	if (result)
		return result;
	release_after_work(&none);
	result = result_of(gate_enter());
	if (result)
		return result;
	result = span_alloc(fields.gpu, size, &fields.span, &fields.extent.start);
	gate_leave();
	if (result)
		return result;
	memory_lock();
	allocation_add(&fields);
	memory_unlock();
	*ptr = fields.extent.start;
	return CUDA_SUCCESS;
}

static CUresult allocate_pitched(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
				 unsigned int element_size)
{
	size_t row = align_up(width, PITCH_STEP), size;
	CUresult result;

	if (!ptr || !pitch || !width || !height ||
	    (element_size != 4 && element_size != 8 && element_size != 16))
		return CUDA_ERROR_INVALID_VALUE;
	if (row < width || __builtin_mul_overflow(row, height, &size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = allocate(ptr, size);
	if (!result)
		*pitch = row;
	return result;
}

static CUresult deallocate(CUdeviceptr ptr)
{
	struct front_allocation *allocation;
	bool valid;

	memory_lock();
	allocation = allocation_find(ptr);
	valid = allocation && allocation->extent.start == ptr && !allocation->opens;
	if (valid)
		allocation_remove(allocation);
	memory_unlock();
	if (allocation)
		return valid ? allocation_free(allocation) : CUDA_ERROR_INVALID_VALUE;
	return fixed_free(ptr);
}

const struct hook alloc_hooks[] = {
	{ "cuMemAlloc", 2, 3020, allocate },
	{ "cuMemAllocPitch", 2, 3020, allocate_pitched },
	{ "cuMemFree", 2, 3020, deallocate },
	{ NULL },
};
