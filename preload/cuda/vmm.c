// SPDX-License-Identifier: MIT
/*
 * The program's own create and map. Its addresses are the driver's, and its handles to device
 * memory are the front's buffers. Host memory, imports and multicast objects pass by.
 */
#include <dlfcn.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

struct creation {
	struct front_gpu *gpu;
	size_t size;
	struct front_buffer *buffer;
};

/* NCCL registers its memory with network cards, by calls that never reach the driver's API. */
static bool called_by_nccl(void)
{
	Dl_info info;

	return dladdr(this_call->caller, &info) && strstr(basename(info.dli_fname), "libnccl");
}

static bool can_sleep(const struct front_gpu *gpu, const CUmemAllocationProp *prop)
{
	unsigned int types = gpu->can_export ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;

	return !(prop->requestedHandleTypes & ~types) && !prop->allocFlags.compressionType &&
	       !prop->win32HandleMetaData && !called_by_nccl();
}

static int try_to_create(void *data)
{
	struct creation *creation = data;

	return buffer_create(creation->gpu, creation->size, &creation->buffer);
}

static CUresult create_pooled(struct creation *creation)
{
	struct gate_device *device = creation->gpu->shared;

	return result_of(gate_make_room(device, creation->size) ?:
				 gate_alloc(device, creation->size, try_to_create, creation));
}

static CUresult create_fixed(struct creation *creation, const CUmemGenericAllocationHandle *handle)
{
	struct gate_device *device = creation->gpu->shared;
	int ret = gate_admit_fixed(device, creation->size, "an allocation");
	CUresult result = result_of(ret ?: gate_make_room(device, creation->size));

	result = result ?: forward_as_work();
	if (!result)
		creation->buffer =
			buffer_adopt(creation->gpu, *handle, creation->size, GATE_FIXED_OTHER);
	return result;
}

/* The handles of a sparse array's tiles go back to the driver inside structs, so they stay real. */
static CUresult create(CUmemGenericAllocationHandle *handle, size_t size,
		       const CUmemAllocationProp *prop, unsigned long long flags)
{
	struct creation creation = { .size = size };
	CUresult result;

	if (!handle || !prop || !size || size % GRANULE || flags ||
	    prop->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return forward();
	if (prop->allocFlags.usage)
		return forward_as_work();
	result = gpu_get(prop->location.id, &creation.gpu) ?: result_of(gate_enter());
	if (result)
		return result;
	result = can_sleep(creation.gpu, prop) ? create_pooled(&creation) :
						 create_fixed(&creation, handle);
	gate_leave();
	if (result)
		return result;
	creation.buffer->prop = *prop;
	*handle = creation.buffer->key.start;
	return CUDA_SUCCESS;
}

static CUresult release(CUmemGenericAllocationHandle handle)
{
	struct front_buffer *buffer;
	bool held;

	memory_lock();
	buffer = buffer_find(handle);
	held = buffer && buffer->handles;
	if (held)
		buffer_put(buffer);
	memory_unlock();
	if (!buffer)
		return forward_quietly();
	return held ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult map_buffer(CUdeviceptr ptr, size_t size, size_t offset, struct front_buffer *buffer,
			   unsigned long long flags)
{
	if (!buffer->handles || !size || size % GRANULE || size > buffer->size || flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (offset || size != buffer->size)
		return CUDA_ERROR_NOT_SUPPORTED;
	return mapping_create(ptr, buffer, false);
}

static CUresult map(CUdeviceptr ptr, size_t size, size_t offset,
		    CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	CUresult result = result_of(gate_enter());
	struct front_buffer *buffer;

	if (result)
		return result;
	memory_lock();
	buffer = buffer_find(handle);
	if (buffer)
		result = map_buffer(ptr, size, offset, buffer, flags);
	memory_unlock();
	if (!buffer)
		result = forward_as_work();
	gate_leave();
	return result;
}

/* Locked: whether the bytes are whole mappings of the program's own, with nothing between. */
static bool is_all_ours(CUdeviceptr ptr, size_t size)
{
	const struct front_mapping *mapping;
	size_t done = 0;

	while (done < size && (mapping = mapping_find(ptr + done, 1)) && !mapping->in_span &&
	       mapping->extent.start == ptr + done)
		done += mapping->extent.size;
	return size && done == size;
}

/* The driver must see all of a range that is partly its own, so that takes the program awake. */
static CUresult unmap_mixed(CUdeviceptr ptr, size_t size)
{
	CUresult result = result_of(gate_enter());
	struct front_mapping *mapping;

	if (result)
		return result;
	memory_lock();
	mapping = mapping_find(ptr, size);
	result = mapping && mapping->in_span ? CUDA_ERROR_INVALID_VALUE : forward();
	while (!result && (mapping = mapping_find(ptr, size)))
		mapping_forget(mapping);
	memory_unlock();
	gate_leave();
	return result;
}

static CUresult unmap(CUdeviceptr ptr, size_t size)
{
	CUresult result = CUDA_SUCCESS;
	struct front_mapping *mapping;
	bool any, all;

	memory_lock();
	any = mapping_find(ptr, size);
	all = is_all_ours(ptr, size);
	while (all && !result && (mapping = mapping_find(ptr, size)))
		result = mapping_destroy(mapping);
	memory_unlock();
	if (all)
		return result;
	return any ? unmap_mixed(ptr, size) : forward_quietly();
}

/* While the program sleeps, the driver takes its reservation for empty. */
static CUresult free_addresses(CUdeviceptr ptr, size_t size)
{
	bool mapped;

	memory_lock();
	mapped = mapping_find(ptr, size);
	memory_unlock();
	return mapped ? CUDA_ERROR_INVALID_VALUE : forward_quietly();
}

static void note_access(struct front_mapping *mapping, const CUmemAccessDesc *descs, size_t count)
{
	for (const CUmemAccessDesc *desc = descs; desc < descs + count; desc++)
		if (desc->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		    (unsigned int)desc->location.id < GPUS_MAX)
			mapping->access[desc->location.id] = desc->flags;
}

static CUresult set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *descs, size_t count)
{
	CUresult result = result_of(gate_enter());

	if (result)
		return result;
	result = forward_as_work();
	memory_lock();
	for_each_mapping(mapping, ptr, ptr + size)
		if (!result)
			note_access(mapping, descs, count);
	memory_unlock();
	gate_leave();
	return result;
}

/* Libraries tell plain allocations from mapped memory by whether this fails. */
static CUresult retain_handle(CUmemGenericAllocationHandle *handle, void *addr)
{
	struct front_mapping *mapping;
	bool plain;

	memory_lock();
	mapping = mapping_find((uintptr_t)addr, 1);
	plain = !handle || (mapping ? mapping->in_span : !!allocation_find((uintptr_t)addr));
	if (mapping && !plain) {
		mapping->buffer->handles++;
		*handle = mapping->buffer->key.start;
	}
	memory_unlock();
	if (plain)
		return CUDA_ERROR_INVALID_VALUE;
	return mapping ? CUDA_SUCCESS : forward();
}

/* Copies the record of @handle, if that is the front's. */
static bool look_up(CUmemGenericAllocationHandle handle, struct front_buffer *copy)
{
	struct front_buffer *buffer;

	memory_lock();
	buffer = buffer_find(handle);
	if (buffer)
		*copy = *buffer;
	memory_unlock();
	return buffer;
}

static CUresult get_properties(CUmemAllocationProp *prop, CUmemGenericAllocationHandle handle)
{
	struct front_buffer buffer;

	if (!look_up(handle, &buffer))
		return forward();
	if (!prop)
		return CUDA_ERROR_INVALID_VALUE;
	*prop = buffer.prop;
	return CUDA_SUCCESS;
}

/* Passes on a call that hands the memory of the handle in *@word to somebody else. */
static CUresult forward_with_real(uint64_t *word)
{
	CUresult result = result_of(gate_enter());
	struct front_buffer copy, *buffer;

	if (result)
		return result;
	if (look_up(*word, &copy) && copy.block)
		result = result_of(gate_admit_fixed(copy.gpu->shared, copy.size, "an export"));
	memory_lock();
	buffer = result ? NULL : buffer_find(*word);
	if (buffer) {
		result = buffer_detach(buffer);
		*word = buffer->real;
	}
	memory_unlock();
	result = result ?: forward_as_work();
	gate_leave();
	return result;
}

static CUresult export(void *shareable, CUmemGenericAllocationHandle handle,
		       CUmemAllocationHandleType type)
{
	struct front_buffer buffer;

	if (look_up(handle, &buffer) && (!shareable || !(buffer.prop.requestedHandleTypes & type)))
		return CUDA_ERROR_INVALID_VALUE;
	return forward_with_real(&this_call->words[1]);
}

static CUresult bind_to_multicast(void)
{
	return forward_with_real(&this_call->words[2]);
}

static CUresult bind_range_to_multicast(void)
{
	return forward_exporting(this_call->words[2], this_call->words[3]);
}

static CUresult export_range(void *handle __maybe_unused, CUdeviceptr ptr, size_t size)
{
	return forward_exporting(ptr, size);
}

/* A stream-ordered block shares its pages with others, so it cannot stay awake by itself. */
CUresult forward_exporting(CUdeviceptr ptr, size_t size)
{
	BERTH_OPTS(berth_ptr_info, info);
	CUresult result;

	if (!berth_query((void *)ptr, &info))
		return CUDA_ERROR_NOT_SUPPORTED;
	result = result_of(gate_enter());
	if (result)
		return result;
	result = mappings_detach(ptr, size) ?: forward_as_work();
	gate_leave();
	return result;
}

const struct hook vmm_hooks[] = {
	{ "cuMemCreate", 1, 10020, create },
	{ "cuMemRelease", 1, 10020, release },
	{ "cuMemMap", 1, 10020, map },
	{ "cuMemUnmap", 1, 10020, unmap },
	{ "cuMemAddressFree", 1, 10020, free_addresses },
	{ "cuMemSetAccess", 1, 10020, set_access },
	{ "cuMemRetainAllocationHandle", 1, 11000, retain_handle },
	{ "cuMemGetAllocationPropertiesFromHandle", 1, 10020, get_properties },
	{ "cuMemExportToShareableHandle", 1, 10020, export },
	{ "cuMemGetHandleForAddressRange", 1, 11070, export_range },
	{ "cuMulticastBindMem", 1, 12010, bind_to_multicast },
	{ "cuMulticastBindAddr", 1, 12010, bind_range_to_multicast },
	{ NULL },
};
