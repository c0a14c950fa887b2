// SPDX-License-Identifier: MIT
/* Memory that cannot sleep. The driver provides it as before, and the front only counts it. */
#include <stdlib.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

struct fixed {
	struct front_extent key; /* Its address, or the handle of an array. */
	struct list link;
	struct front_gpu *gpu;
	CUcontext context; /* With which it dies, or NULL. */
	size_t size;
	enum gate_fixed why;
	const char *destroy; /* The symbol of the function that frees it. */
};

static void *tree;
static DEFINE_LIST(all);

/* Locked. */
static void put_in(struct fixed *fixed)
{
	extent_add(&tree, &fixed->key);
	list_add(&fixed->link, &all);
	gate_count_fixed(fixed->gpu->shared, fixed->why, fixed->size);
}

/* Locked. */
static void take_out(struct fixed *fixed)
{
	extent_remove(&tree, &fixed->key);
	list_del(&fixed->link);
	gate_count_fixed(fixed->gpu->shared, fixed->why, -(int64_t)fixed->size);
}

static void count(const struct fixed *fields)
{
	struct fixed *fixed = record_new(sizeof(*fixed)), *stale;

	*fixed = *fields;
	memory_lock();
	stale = extent_find(&tree, fixed->key.start, 1);
	if (stale)
		take_out(stale);
	put_in(fixed);
	memory_unlock();
	free(stale);
}

static void destroy(const struct fixed *fixed)
{
	CUresult (*function)(uint64_t) = driver_symbol(fixed->destroy);
	CUstreamCaptureMode mode = own_calls_begin(fixed->context);

	if (function)
		function(fixed->key.start);
	own_calls_end(mode);
}

/* The record goes first, since the driver may give its key to another thread at once. */
CUresult fixed_free(uint64_t key)
{
	struct fixed *fixed;
	CUresult result;

	memory_lock();
	fixed = extent_find(&tree, key, 1);
	if (fixed)
		take_out(fixed);
	memory_unlock();
	result = forward_quietly();
	if (fixed && result)
		count(fixed);
	free(fixed);
	return result;
}

void fixed_end_context(CUcontext context, bool lives_on)
{
	struct fixed *fixed, *next;
	DEFINE_LIST(ended);

	memory_lock();
	list_for_each_entry_safe(fixed, next, &all, link) {
		if (fixed->context != context)
			continue;
		take_out(fixed);
		list_add(&fixed->link, &ended);
	}
	memory_unlock();
	list_for_each_entry_safe(fixed, next, &ended, link) {
		if (lives_on)
			destroy(fixed);
		free(fixed);
	}
}

CUresult fixed_alloc(struct front_gpu *gpu, const CUdeviceptr *ptr, size_t size,
		     enum gate_fixed why)
{
	CUresult result = result_of(gate_admit_fixed(gpu->shared, size, "an allocation"));

	result = result ?: forward_as_work();
	if (!result && *ptr)
		count(&(struct fixed){ { *ptr, 1 }, .gpu = gpu, .size = size, .why = why });
	return result;
}

/* The driver moves these pages out by itself when others need the room, so they need no leave. */
static CUresult allocate_managed(const CUdeviceptr *ptr, size_t size)
{
	struct fixed fields = { .size = size,
				.why = GATE_FIXED_MANAGED,
				.destroy = "cuMemFree_v2" };
	CUresult result = gpu_current(&fields.gpu, &fields.context) ?: forward_as_work();

	if (result)
		return result;
	fields.key = (struct front_extent){ *ptr, 1 };
	count(&fields);
	return CUDA_SUCCESS;
}

/* Only the driver knows an array's layout, so its size is the free memory that it has cost. */
static CUresult create_any_array(const uint64_t *handle, const char *destroyer)
{
	struct fixed fields = { .why = GATE_FIXED_ARRAYS, .destroy = destroyer };
	CUresult result = gpu_current(&fields.gpu, &fields.context);
	size_t before = 0, after = 0;

	if (result)
		return result;
	gate_free_memory(fields.gpu->shared, &before);
	result = forward_as_work();
	if (result)
		return result;
	gate_free_memory(fields.gpu->shared, &after);
	fields.key = (struct front_extent){ *handle, 1 };
	fields.size = before - min_size(before, after);
	if (fields.size && gate_admit_fixed(fields.gpu->shared, 0, "an array")) {
		destroy(&fields);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	count(&fields);
	return CUDA_SUCCESS;
}

static CUresult create_array(const uint64_t *handle)
{
	return create_any_array(handle, "cuArrayDestroy");
}

static CUresult create_mipmapped_array(const uint64_t *handle)
{
	return create_any_array(handle, "cuMipmappedArrayDestroy");
}

const struct hook fixed_hooks[] = {
	{ "cuMemAllocManaged", 1, 6000, allocate_managed },
	{ "cuArrayCreate", 2, 3020, create_array },
	{ "cuArray3DCreate", 2, 3020, create_array },
	{ "cuArrayDestroy", 1, 2000, fixed_free },
	{ "cuMipmappedArrayCreate", 1, 5000, create_mipmapped_array },
	{ "cuMipmappedArrayDestroy", 1, 5000, fixed_free },
	{ NULL },
};
