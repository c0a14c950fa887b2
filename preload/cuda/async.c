// SPDX-License-Identifier: MIT
/*
 * Stream-ordered allocation. The driver's own pools cannot be remapped, so the program keeps their
 * handles while the blocks come from Berth's pool. Left to the driver are pools of host or
 * exportable memory, and allocations in a capture, which belong to their graph.
 */
#include <stdlib.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

#define BLOCK_ALIGN 512

/* What the front knows of one of the driver's pools of device memory. */
struct mempool {
	struct list link; /* Empty once the program has destroyed the pool. */
	CUmemoryPool handle;
	struct front_gpu *gpu;
	bool served; /* Its blocks come from Berth. */
	size_t limit;
	uint64_t peers; /* A bit for each further GPU that has access. */
	size_t used, peak_used, peak_reserved;
};

struct ordered_request {
	struct front_gpu *gpu;
	size_t size;
	CUstream stream;
	void *block;
};

/* Under the memory lock. */
static DEFINE_LIST(mempools);

CUmemoryPool mempool_handle(const struct mempool *mempool)
{
	return mempool->handle;
}

/* A destroyed pool lasts until its last block is freed. */
void mempool_uncount(struct mempool *mempool, size_t size)
{
	mempool->used -= size;
	if (!mempool->used && list_empty(&mempool->link))
		free(mempool);
}

static struct mempool *mempool_add(const struct mempool *fields)
{
	struct mempool *mempool = record_new(sizeof(*mempool));

	*mempool = *fields;
	list_add(&mempool->link, &mempools);
	return mempool;
}

/* Locked. A default pool is never created, so it gets its record when it is first seen. */
static struct mempool *mempool_find(CUmemoryPool handle)
{
	struct mempool *mempool;
	CUmemoryPool standard;

	list_for_each_entry(mempool, &mempools, link)
		if (mempool->handle == handle)
			return mempool;
	for_each_gpu(gpu)
		if (!driver.DeviceGetDefaultMemPool(&standard, gpu->device) && standard == handle)
			return mempool_add(
				&(struct mempool){ .handle = handle, .gpu = gpu, .served = true });
	return NULL;
}

static CUresult create_pool(const CUmemoryPool *handle, const CUmemPoolProps *props)
{
	struct mempool fields = { 0 };
	CUresult result;

	if (!props || props->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
	    props->allocType != CU_MEM_ALLOCATION_TYPE_PINNED)
		return forward();
	result = gpu_get(props->location.id, &fields.gpu) ?: forward();
	if (result)
		return result;
	fields.handle = *handle;
	fields.served = !props->handleTypes && !props->usage;
	fields.limit = props->maxSize;
	memory_lock();
	mempool_add(&fields);
	memory_unlock();
	return CUDA_SUCCESS;
}

static CUresult destroy_pool(CUmemoryPool handle)
{
	struct mempool *mempool;
	CUresult result;

	memory_lock();
	mempool = mempool_find(handle);
	result = forward();
	if (mempool && !result) {
		list_del(&mempool->link);
		mempool_uncount(mempool, 0);
	}
	memory_unlock();
	return result;
}

static int share_block(void *block, uint64_t peers)
{
	int nodes[GPUS_MAX];
	size_t count = 0;

	for (; peers; peers &= peers - 1)
		nodes[count++] = BERTH_CUDA(__builtin_ctzll(peers));
	return count ? berth_make_resident(block, nodes, count, BERTH_ACCESS_READ_WRITE) : 0;
}

static int try_to_allocate(void *data)
{
	struct ordered_request *request = data;

	return berth_alloc_on(request->gpu->shared->pool, request->size, BLOCK_ALIGN,
			      request->stream, &request->block);
}

/* Inside the gate. The request is counted in @mempool already, which keeps that alive. */
static CUresult serve(struct ordered_request *request, struct mempool *mempool)
{
	int ret = gate_alloc(request->gpu->shared, request->size, try_to_allocate, request);

	memory_lock();
	ret = ret ?: share_block(request->block, mempool->peers);
	if (ret) {
		mempool_uncount(mempool, request->size);
	} else {
		mempool->peak_used = max_size(mempool->peak_used, mempool->used);
		mempool->peak_reserved = max_size(mempool->peak_reserved, mempool->used);
		allocation_add(
			&(struct front_allocation){ { (uintptr_t)request->block, request->size },
						    .gpu = request->gpu,
						    .mempool = mempool });
	}
	memory_unlock();
	if (ret && request->block)
		berth_free_on(request->block, request->stream);
	return result_of(ret);
}

/* Inside the gate. */
static CUresult allocate_from(CUdeviceptr *ptr, struct ordered_request *request,
			      CUmemoryPool handle)
{
	bool captured = stream_is_capturing(request->stream), served, fits = true;
	struct mempool *mempool;
	CUresult result;

	memory_lock();
	mempool = mempool_find(handle);
	request->gpu = mempool ? mempool->gpu : NULL;
	served = mempool && mempool->served && !captured;
	if (served) {
		fits = request->size <= (mempool->limit ?: request->gpu->total) - mempool->used;
		mempool->used += fits ? request->size : 0;
	}
	memory_unlock();
	if (mempool && captured)
		store_relaxed(&request->gpu->has_graph_memory, true);
	if (!mempool || captured)
		return forward_as_work();
	if (!served)
		return fixed_alloc(request->gpu, ptr, request->size, GATE_FIXED_OTHER);
	result = fits ? serve(request, mempool) : CUDA_ERROR_OUT_OF_MEMORY;
	if (!result)
		*ptr = (uintptr_t)request->block;
	return result;
}

/* With no @handle, it takes the current pool of the stream's GPU. */
static CUresult allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool handle, CUstream stream)
{
	struct ordered_request request = { .size = size, .stream = stream_of_call(stream) };
	CUcontext context;
	CUresult result;

	if (!ptr || !size)
		return forward();
	result = driver.StreamGetCtx(request.stream, &context);
	result = result ?: gpu_of_context(context, &request.gpu);
	if (!result && !handle)
		result = driver.DeviceGetMemPool(&handle, request.gpu->device);
	result = result ?: result_of(gate_enter());
	if (result)
		return result;
	result = allocate_from(ptr, &request, handle);
	gate_leave();
	return result;
}

static CUresult allocate_async(CUdeviceptr *ptr, size_t size, CUstream stream)
{
	return allocate(ptr, size, NULL, stream);
}

static CUresult allocate_from_pool(CUdeviceptr *ptr, size_t size, CUmemoryPool handle,
				   CUstream stream)
{
	return handle ? allocate(ptr, size, handle, stream) : forward();
}

/* A graph may free only what a graph has allocated. */
static CUresult free_async(CUdeviceptr ptr, CUstream stream)
{
	bool captured = stream_is_capturing(stream_of_call(stream)), valid;
	struct front_allocation *allocation;

	memory_lock();
	allocation = allocation_find(ptr);
	valid = allocation && allocation->extent.start == ptr && !allocation->opens && !captured;
	if (valid)
		allocation_remove(allocation);
	memory_unlock();
	if (!allocation)
		return fixed_free(ptr);
	if (!valid)
		return CUDA_ERROR_INVALID_VALUE;
	if (allocation->span || berth_free_on((void *)ptr, stream_of_call(stream)))
		return allocation_free(allocation);
	free(allocation);
	return CUDA_SUCCESS;
}

/* Freed blocks count as free memory of the GPU at once, so a pool reserves just what it uses. */
static size_t *statistic(struct mempool *mempool, unsigned int attribute)
{
	if (!mempool || !mempool->served)
		return NULL;
	switch (attribute) {
	case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
	case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
		return &mempool->used;
	case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
		return &mempool->peak_reserved;
	case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
		return &mempool->peak_used;
	default:
		return NULL;
	}
}

static CUresult get_attribute(CUmemoryPool handle, unsigned int attribute, cuuint64_t *value)
{
	CUresult result = forward();
	const size_t *figure;

	memory_lock();
	figure = result ? NULL : statistic(mempool_find(handle), attribute);
	if (figure)
		*value = *figure;
	memory_unlock();
	return result;
}

/* Of the statistics, the driver lets only the peaks be set, and only to zero. */
static CUresult set_attribute(CUmemoryPool handle, unsigned int attribute)
{
	CUresult result = forward();
	struct mempool *mempool;
	size_t *figure;

	memory_lock();
	mempool = result ? NULL : mempool_find(handle);
	figure = statistic(mempool, attribute);
	if (figure)
		*figure = mempool->used;
	memory_unlock();
	return result;
}

static CUresult trim(CUmemoryPool handle)
{
	CUresult result = forward_quietly();
	struct mempool *mempool;
	struct front_gpu *gpu;

	memory_lock();
	mempool = result ? NULL : mempool_find(handle);
	gpu = mempool ? mempool->gpu : NULL;
	memory_unlock();
	if (gpu)
		berth_pool_trim(gpu->shared->pool);
	return result;
}

static int share_if_in(struct front_allocation *allocation, void *mempool)
{
	return allocation->mempool != mempool ?
		       0 :
		       share_block((void *)allocation->extent.start, allocation->mempool->peers);
}

/* Access that is taken away ends only for later blocks, since pages are shared among blocks. */
static CUresult set_access(CUmemoryPool handle, const CUmemAccessDesc *descs, size_t count)
{
	CUresult result = result_of(gate_enter());
	struct mempool *mempool;

	if (result)
		return result;
	result = forward();
	memory_lock();
	mempool = result ? NULL : mempool_find(handle);
	for (size_t i = 0; mempool && i < count; i++) {
		unsigned int device = descs[i].location.id;

		if (descs[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE || device >= GPUS_MAX ||
		    &gpus[device] == mempool->gpu)
			continue;
		mempool->peers &= ~(1ULL << device);
		mempool->peers |= (uint64_t) !!descs[i].flags << device;
	}
	if (mempool)
		result = result_of(allocations_visit(share_if_in, mempool));
	memory_unlock();
	gate_leave();
	return result;
}

const struct hook async_hooks[] = {
	{ "cuMemAllocAsync", 1, 11020, allocate_async },
	{ "cuMemAllocFromPoolAsync", 1, 11020, allocate_from_pool },
	{ "cuMemFreeAsync", 1, 11020, free_async },
	{ "cuMemPoolCreate", 1, 11020, create_pool },
	{ "cuMemPoolDestroy", 1, 11020, destroy_pool },
	{ "cuMemPoolGetAttribute", 1, 11020, get_attribute },
	{ "cuMemPoolSetAttribute", 1, 11020, set_attribute },
	{ "cuMemPoolSetAccess", 1, 11020, set_access },
	{ "cuMemPoolTrimTo", 1, 11020, trim },
	{ NULL },
};
