// SPDX-License-Identifier: MIT
/*
 * Stream-ordered allocation. A pool of the model's keeps no free memory, whatever its release
 * threshold: each block is an allocation of its own, and a free first runs its stream's work.
 * A block that is allocated in a capture has its memory from then on, for any launch of its graph.
 */
#include "models/cuda/driver.h"

struct CUmemPoolHandle_st {
	struct list link;
	CUdevice device;
	bool destroyed;
	size_t limit;
	/* By CUmemPool_attribute. Those before the threshold are flags. */
	uint64_t attributes[CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1];
};

struct pool_block {
	struct extent extent;
	CUmemoryPool pool; /* NULL: it belongs to a graph. */
	CUdevice device;
};

static DEFINE_LIST(pools);
static CUmemoryPool default_pools[MAX_DEVICES];
static uint64_t graph_bytes[MAX_DEVICES];
static void *blocks;

/* Pools are never freed, so that a stale handle is known. */
static CUmemoryPool pool_new(CUdevice device)
{
	CUmemoryPool pool = must_calloc(sizeof(*pool));

	*pool = (struct CUmemPoolHandle_st){ .device = device, .attributes = { 0, 1, 1, 1 } };
	list_add(&pool->link, &pools);
	return pool;
}

static bool pool_is_live(CUmemoryPool handle)
{
	CUmemoryPool pool;

	list_for_each_entry(pool, &pools, link)
		if (pool == handle)
			return !pool->destroyed;
	return false;
}

static CUmemoryPool default_pool(CUdevice device)
{
	if (!default_pools[device])
		default_pools[device] = pool_new(device);
	return default_pools[device];
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
	CALL(LOCAL);
	if (!device_valid(device))
		return CUDA_ERROR_INVALID_DEVICE;
	*pool = default_pool(device);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
	return cuDeviceGetDefaultMemPool(pool, device);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props)
{
	CALL(ALLOCATES);
	if (!pool || !props || props->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    props->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
	    !device_valid(props->location.id))
		return CUDA_ERROR_INVALID_VALUE;
	*pool = pool_new(props->location.id);
	(*pool)->limit = props->maxSize;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	CALL(0);
	if (!pool_is_live(pool) || pool == default_pools[pool->device])
		return CUDA_ERROR_INVALID_VALUE;
	pool->destroyed = true;
	return CUDA_SUCCESS;
}

static bool is_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, const void *value)
{
	return pool_is_live(pool) && value && attribute && attribute < ARRAY_SIZE(pool->attributes);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	CALL(LOCAL);
	if (!is_attribute(pool, attribute, value))
		return CUDA_ERROR_INVALID_VALUE;
	if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
		*(int *)value = (int)pool->attributes[attribute];
	else
		*(cuuint64_t *)value = pool->attributes[attribute];
	return CUDA_SUCCESS;
}

/* A peak can only be reset. Each follows the figure whose peak it is. */
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	CALL(LOCAL);
	bool is_peak = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH ||
		       attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;

	if (!is_attribute(pool, attribute, value))
		return CUDA_ERROR_INVALID_VALUE;
	if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
		pool->attributes[attribute] = *(int *)value;
	else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
		pool->attributes[attribute] = *(cuuint64_t *)value;
	else if (is_peak && !*(cuuint64_t *)value)
		pool->attributes[attribute] = pool->attributes[attribute - 1];
	else
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

/* The model lets peers reach its plain allocations without being asked. */
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *descs, size_t count)
{
	CALL(0);
	if (!pool_is_live(pool) || !descs)
		return CUDA_ERROR_INVALID_VALUE;
	for (const CUmemAccessDesc *desc = descs; desc < descs + count; desc++) {
		CUdevice device = desc->location.id;

		if (desc->location.type != CU_MEM_LOCATION_TYPE_DEVICE || !device_valid(device) ||
		    (device != pool->device &&
		     !devices_are_peers(contexts[device].gpu, contexts[pool->device].gpu)))
			return CUDA_ERROR_INVALID_DEVICE;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept __maybe_unused)
{
	CALL(0);
	return pool_is_live(pool) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value)
{
	CALL(LOCAL);
	if (!device_valid(device))
		return CUDA_ERROR_INVALID_DEVICE;
	if (attribute != CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)
		return CUDA_ERROR_NOT_SUPPORTED;
	*(cuuint64_t *)value = graph_bytes[device];
	return CUDA_SUCCESS;
}

static void add_to(uint64_t *figure_and_peak, int64_t bytes)
{
	figure_and_peak[0] += bytes;
	figure_and_peak[1] = max_size(figure_and_peak[0], figure_and_peak[1]);
}

static void count_block(const struct pool_block *block, int64_t sign)
{
	int64_t used = block->extent.size, reserved = align_up(used, GRANULE);

	if (!block->pool) {
		graph_bytes[block->device] += sign * reserved;
		return;
	}
	add_to(&block->pool->attributes[CU_MEMPOOL_ATTR_USED_MEM_CURRENT], sign * used);
	add_to(&block->pool->attributes[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT], sign * reserved);
}

static CUresult allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream)
{
	struct pool_block *block;
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_use(queue);

	if (result || !ptr)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	*ptr = 0;
	if (!size)
		return CUDA_SUCCESS;
	pool = pool ?: default_pool(queue->context->device);
	if (pool->limit && size > pool->limit - pool->attributes[CU_MEMPOOL_ATTR_USED_MEM_CURRENT])
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = allocate_device(ptr, size, &contexts[pool->device]);
	if (result)
		return result;
	((struct region *)extent_find(&regions, *ptr, 1))->outlives_context = true;
	/* The record of an earlier block here is stale, since cuMemFree() has freed that. */
	while ((block = extent_find(&blocks, *ptr, size))) {
		extent_remove(&blocks, &block->extent);
		free(block);
	}
	block = must_calloc(sizeof(*block));
	*block = (struct pool_block){ { *ptr, size }, queue->capture ? NULL : pool, pool->device };
	extent_add(&blocks, &block->extent);
	count_block(block, +1);
	return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *ptr, size_t size, CUstream stream)
{
	CALL(ALLOCATES);
	return allocate(ptr, size, NULL, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream)
{
	CALL(ALLOCATES);
	return pool_is_live(pool) ? allocate(ptr, size, pool, stream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeAsync(CUdeviceptr ptr, CUstream stream)
{
	CALL(0);
	struct pool_block *block = extent_find(&blocks, ptr, 1);
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: capture_check_use(queue);

	if (result || !ptr)
		return result;
	/* A graph may free only what a graph has allocated, and its launches need that again. */
	if (queue->capture)
		return block && !block->pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
	queue_finish(queue);
	result = deallocate(ptr, 1U << DEVICE_ALLOC);
	block = result ? NULL : extent_find(&blocks, ptr, 1);
	if (block) {
		count_block(block, -1);
		extent_remove(&blocks, &block->extent);
		free(block);
	}
	return result;
}
