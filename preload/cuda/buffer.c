// SPDX-License-Identifier: MIT
/* Buffers, and their mappings at the program's addresses. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "preload/cuda/memory.h"

static void *buffers, *mappings;

/*
 * The pools' callbacks run under a pool's lock, and so cannot take the memory lock. This one covers
 * what they use: the tree of blocks, each buffer's list of mappings, and whether those are present.
 * Their access changes either under it, or inside the gate, when no callback concerns them.
 */
static pthread_mutex_t presence_lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;

static struct front_buffer *buffer_add(const struct front_buffer *fields)
{
	struct front_buffer *buffer = record_new(sizeof(*buffer));

	*buffer = *fields;
	buffer->key = (struct front_extent){ (uintptr_t)buffer, 1 };
	buffer->handles = 1;
	list_init(&buffer->mappings);
	buffer->block_key = (struct front_extent){ (uintptr_t)buffer->block, buffer->size };
	pthread_mutex_lock(&presence_lock);
	if (buffer->block)
		extent_add(&blocks, &buffer->block_key);
	pthread_mutex_unlock(&presence_lock);
	memory_lock();
	extent_add(&buffers, &buffer->key);
	memory_unlock();
	return buffer;
}

/* Nobody can tell yet which buffers will be exported, and being exportable costs nothing. */
int buffer_create(struct front_gpu *gpu, size_t size, struct front_buffer **buffer)
{
	struct front_buffer fields = { .gpu = gpu, .size = size };
	int ret = berth_alloc_dedicated(gpu->shared->pool, size,
					gpu->can_export ? BERTH_POOL_EXPORTABLE : 0, &fields.block);

	if (!ret)
		*buffer = buffer_add(&fields);
	return ret;
}

static void count_fixed(const struct front_buffer *buffer, int64_t bytes)
{
	if (buffer->why != NR_GATE_FIXED)
		gate_count_fixed(buffer->gpu->shared, buffer->why, bytes);
}

struct front_buffer *buffer_adopt(struct front_gpu *gpu, CUmemGenericAllocationHandle real,
				  size_t size, enum gate_fixed why)
{
	struct front_buffer fields = { .gpu = gpu, .size = size, .real = real, .why = why };

	count_fixed(&fields, size);
	return buffer_add(&fields);
}

struct front_buffer *buffer_find(CUmemGenericAllocationHandle handle)
{
	return extent_find(&buffers, handle, 1);
}

/* From here on the callbacks leave the buffer's mappings alone. */
static void free_block(struct front_buffer *buffer)
{
	pthread_mutex_lock(&presence_lock);
	extent_remove(&blocks, &buffer->block_key);
	pthread_mutex_unlock(&presence_lock);
	berth_free_dedicated(buffer->block);
	buffer->block = NULL;
}

static void release_if_unused(struct front_buffer *buffer)
{
	CUstreamCaptureMode mode;

	if (buffer->handles || !list_empty(&buffer->mappings))
		return;
	if (buffer->block) {
		free_block(buffer);
	} else {
		mode = own_calls_begin(buffer->gpu->primary);
		driver.MemRelease(buffer->real);
		own_calls_end(mode);
		count_fixed(buffer, -(int64_t)buffer->size);
	}
	extent_remove(&buffers, &buffer->key);
	free(buffer);
}

void buffer_put(struct front_buffer *buffer)
{
	buffer->handles--;
	release_if_unused(buffer);
}

CUresult buffer_detach(struct front_buffer *buffer)
{
	CUstreamCaptureMode mode;
	CUresult result;

	if (!buffer->block)
		return CUDA_SUCCESS;
	mode = own_calls_begin(buffer->gpu->primary);
	result = driver.MemRetainAllocationHandle(&buffer->real, buffer->block);
	own_calls_end(mode);
	if (result)
		return result;
	free_block(buffer);
	buffer->why = GATE_FIXED_EXPORTED;
	count_fixed(buffer, buffer->size);
	return CUDA_SUCCESS;
}

struct front_mapping *mapping_find(CUdeviceptr start, size_t size)
{
	return extent_find(&mappings, start, size);
}

struct front_mapping *mapping_first(CUdeviceptr start, CUdeviceptr end)
{
	struct front_mapping *first = NULL, *found;

	while (start < end && (found = mapping_find(start, end - start))) {
		first = found;
		end = found->extent.start;
	}
	return first;
}

CUresult mappings_detach(CUdeviceptr start, size_t size)
{
	CUresult result = CUDA_SUCCESS;
	struct front_gpu *gpu = NULL;
	size_t bytes = 0;

	memory_lock();
	for_each_mapping(mapping, start, start + size) {
		gpu = mapping->buffer->gpu;
		bytes += mapping->buffer->block ? mapping->buffer->size : 0;
	}
	memory_unlock();
	if (!bytes)
		return CUDA_SUCCESS;
	if (gate_admit_fixed(gpu->shared, bytes, "an export"))
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory_lock();
	for_each_mapping(mapping, start, start + size)
		result = result ?: buffer_detach(mapping->buffer);
	memory_unlock();
	return result;
}

/* The calls from here to mapping_create() are made between own_calls_begin() and its end. */

static CUresult grant(const struct front_mapping *mapping, uint64_t devices)
{
	CUmemAccessDesc descs[GPUS_MAX];
	size_t count = 0;

	for (int device = 0; device < GPUS_MAX; device++)
		if (mapping->access[device] && devices >> device & 1)
			descs[count++] = (CUmemAccessDesc){ { CU_MEM_LOCATION_TYPE_DEVICE, device },
							    mapping->access[device] };
	return count ? driver.MemSetAccess(mapping->extent.start, mapping->extent.size, descs,
					   count) :
		       CUDA_SUCCESS;
}

/* The program did not ask for a span's peers, and a GPU can have only so many. */
static CUresult grant_all(const struct front_mapping *mapping)
{
	CUresult result = grant(mapping, UINT64_MAX);

	return result && mapping->in_span ? grant(mapping, 1ULL << mapping->buffer->gpu->device) :
					    result;
}

static CUresult map(struct front_mapping *mapping)
{
	const struct front_buffer *buffer = mapping->buffer;
	CUmemGenericAllocationHandle real = buffer->real;
	CUresult result = buffer->block ? driver.MemRetainAllocationHandle(&real, buffer->block) :
					  CUDA_SUCCESS;

	if (result)
		return result;
	result = driver.MemMap(mapping->extent.start, mapping->extent.size, 0, real, 0);
	if (buffer->block)
		driver.MemRelease(real);
	if (result)
		return result;
	result = grant_all(mapping);
	if (result)
		driver.MemUnmap(mapping->extent.start, mapping->extent.size);
	mapping->present = !result;
	return result;
}

static CUresult unmap(struct front_mapping *mapping)
{
	CUresult result = driver.MemUnmap(mapping->extent.start, mapping->extent.size);

	mapping->present = result;
	return result;
}

CUresult mapping_create(CUdeviceptr start, struct front_buffer *buffer, bool in_span)
{
	struct front_mapping *mapping = record_new(sizeof(*mapping));
	struct front_gpu *gpu = buffer->gpu;
	CUstreamCaptureMode mode = own_calls_begin(gpu->primary);
	CUresult result;

	*mapping = (struct front_mapping){ { start, buffer->size },
					   .buffer = buffer,
					   .in_span = in_span };
	for (int device = 0; in_span && device < GPUS_MAX; device++)
		if (device == gpu->device || gpu->peers >> device & 1)
			mapping->access[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
	result = map(mapping);
	own_calls_end(mode);
	if (result) {
		free(mapping);
		return result;
	}
	pthread_mutex_lock(&presence_lock);
	list_add(&mapping->buffer_link, &buffer->mappings);
	pthread_mutex_unlock(&presence_lock);
	list_add_tail(&mapping->link, &gpu->mappings);
	extent_add(&mappings, &mapping->extent);
	return CUDA_SUCCESS;
}

void mapping_forget(struct front_mapping *mapping)
{
	struct front_buffer *buffer = mapping->buffer;

	pthread_mutex_lock(&presence_lock);
	list_del(&mapping->buffer_link);
	pthread_mutex_unlock(&presence_lock);
	extent_remove(&mappings, &mapping->extent);
	list_del(&mapping->link);
	free(mapping);
	release_if_unused(buffer);
}

CUresult mapping_destroy(struct front_mapping *mapping)
{
	CUstreamCaptureMode mode = own_calls_begin(mapping->buffer->gpu->primary);
	CUresult result;

	pthread_mutex_lock(&presence_lock);
	result = mapping->present ? unmap(mapping) : CUDA_SUCCESS;
	if (!result)
		list_del(&mapping->buffer_link);
	pthread_mutex_unlock(&presence_lock);
	own_calls_end(mode);
	if (!result)
		mapping_forget(mapping);
	return result;
}

/* Brings the mappings of the buffer behind @block, if that is one, to the state of @present. */
static CUresult set_presence(void *block, bool present)
{
	CUresult result = CUDA_SUCCESS;
	struct front_mapping *mapping;
	struct front_extent *key;

	pthread_mutex_lock(&presence_lock);
	key = extent_find(&blocks, (uintptr_t)block, 1);
	if (key) {
		struct front_buffer *buffer = container_of(key, struct front_buffer, block_key);
		CUstreamCaptureMode mode = own_calls_begin(buffer->gpu->primary);

		list_for_each_entry(mapping, &buffer->mappings, buffer_link)
			if (!result && mapping->present != present)
				result = present ? map(mapping) : unmap(mapping);
		own_calls_end(mode);
	}
	pthread_mutex_unlock(&presence_lock);
	return result;
}

/* This overlaps with the copies of a wake. What fails here is tried again before the gate opens. */
void buffer_arrived(struct berth_pool *pool __maybe_unused, void *block,
		    void *device __maybe_unused)
{
	set_presence(block, true);
}

/* A mapping that stayed would keep the old pages, and writes to those would be lost. */
int buffer_leaving(struct berth_pool *pool __maybe_unused, void *block, void *device __maybe_unused)
{
	return set_presence(block, false) ? -EBUSY : 0;
}

int mappings_put_back(struct front_gpu *gpu)
{
	CUstreamCaptureMode mode = own_calls_begin(gpu->primary);
	CUresult result = CUDA_SUCCESS;
	struct front_mapping *mapping;

	memory_lock();
	pthread_mutex_lock(&presence_lock);
	list_for_each_entry(mapping, &gpu->mappings, link)
		if (!result && !mapping->present)
			result = map(mapping);
	pthread_mutex_unlock(&presence_lock);
	memory_unlock();
	own_calls_end(mode);
	if (!result)
		return 0;
	gate_say("cannot wake: the driver refuses to map the program's memory again, with error %u",
		 result);
	return result == CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EIO;
}

void mappings_add_peer(struct front_gpu *gpu, const struct front_gpu *peer)
{
	CUstreamCaptureMode mode = own_calls_begin(gpu->primary);
	struct front_mapping *mapping;

	memory_lock();
	pthread_mutex_lock(&presence_lock);
	gpu->peers |= 1ULL << peer->device;
	list_for_each_entry(mapping, &gpu->mappings, link) {
		if (!mapping->in_span)
			continue;
		mapping->access[peer->device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
		if (mapping->present)
			grant(mapping, 1ULL << peer->device);
	}
	pthread_mutex_unlock(&presence_lock);
	memory_unlock();
	own_calls_end(mode);
}
