// SPDX-License-Identifier: MIT
/* Virtual memory management. None of it waits for queued work. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/cuda/driver.h"

/* What a handle names. Its mappings keep it, so that they can give the same handle again. */
struct memory {
	enum object_kind kind;
	struct model_buffer *buffer;
	unsigned int handles, mapped;
};

/* A buffer's tags, which an importer sees too. */
struct tags {
	uint8_t location_type, handle_types, rdma;
	int numa_id;
};

static struct tags tags_of(const struct model_buffer *buffer)
{
	struct tags tags;

	memcpy(&tags, buffer->tag, sizeof(tags));
	return tags;
}

static CUmemGenericAllocationHandle memory_new(struct model_buffer *buffer)
{
	struct memory *memory = object_new(OBJECT_MEMORY, sizeof(*memory));

	memory->buffer = buffer;
	memory->handles = 1;
	model_count(buffers, +1);
	return (uintptr_t)memory;
}

static struct memory *memory_of(CUmemGenericAllocationHandle handle)
{
	struct memory *memory = (struct memory *)handle;

	if (!object_check(memory, OBJECT_MEMORY))
		return NULL;
	if (memory->handles)
		return memory;
	model_fault("handle %#llx was released", handle);
	return NULL;
}

/* ROCm 6.4.0 and 6.4.1 never give a released buffer back (ROCm/hip#3781). */
static bool driver_keeps_memory(void)
{
	return model_option("keep-released") || (under_hip && berth_model_hip_version() == 6040);
}

/*
 * From ROCm 7.1, ROCr gives each mapping a CPU mapping with no access, which keeps the buffer until
 * something replaces it. An unmap leaves that in place (rocm-systems#4363).
 */
static bool has_default_cpu_mapping(void)
{
	return under_hip && berth_model_hip_version() >= 7010;
}

static void memory_settle(struct memory *memory)
{
	if (memory->handles || memory->mapped)
		return;
	if (!driver_keeps_memory())
		model_buffer_put(memory->buffer);
	object_forget(memory);
	free(memory);
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t align, CUdeviceptr hint,
			     unsigned long long flags)
{
	CALL(UNSAFE | ALLOCATES);
	struct region *region;

	if (!ptr || !size || size % GRANULE || hint % GRANULE || align & (align - 1) || flags)
		return CUDA_ERROR_INVALID_VALUE;
	*ptr = addresses_take(size, max_size(align, GRANULE), hint);
	if (!*ptr)
		return CUDA_ERROR_OUT_OF_MEMORY;
	region = must_calloc(sizeof(*region));
	*region = (struct region){ { *ptr, size }, RESERVED };
	extent_add(&regions, &region->extent);
	model_count(reservations, +1);
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
	CALL(UNSAFE);
	struct region *region = extent_find(&regions, ptr, 1);

	if (!region || region->kind != RESERVED || region->extent.start != ptr ||
	    region->extent.size != size || extent_find(&mappings, ptr, size))
		return CUDA_ERROR_INVALID_VALUE;
	munmap((void *)ptr, size);
	extent_remove(&regions, &region->extent);
	free(region);
	model_count(reservations, -1);
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
				       CUmemAllocationGranularity_flags option)
{
	CALL(0);
	if (!granularity || !prop || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
		return CUDA_ERROR_INVALID_VALUE;
	*granularity = GRANULE;
	return CUDA_SUCCESS;
}

static bool numa_node_usable(int id)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/devices/system/node/node%d", id);
	return id >= 0 && (!id || !access(path, F_OK)) &&
	       model_number("refuse-numa", UINT64_MAX) != (uint64_t)id;
}

static CUresult check_properties(const CUmemAllocationProp *prop)
{
	unsigned int types = prop->requestedHandleTypes;
	bool rdma = prop->allocFlags.gpuDirectRDMACapable;

	if (model_option("no-vmm"))
		return CUDA_ERROR_NOT_SUPPORTED;
	if (types & CU_MEM_HANDLE_TYPE_FABRIC && driver_version >= 12030) {
		if (!model_option("imex"))
			return CUDA_ERROR_NOT_PERMITTED;
		types &= ~CU_MEM_HANDLE_TYPE_FABRIC;
	}
	if (prop->type != CU_MEM_ALLOCATION_TYPE_PINNED || prop->win32HandleMetaData ||
	    types & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
		return CUDA_ERROR_INVALID_VALUE;
	switch ((int)prop->location.type) {
	case CU_MEM_LOCATION_TYPE_DEVICE:
		if (!device_valid(prop->location.id))
			return CUDA_ERROR_INVALID_DEVICE;
		return rdma && model_option("no-rdma") ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
	case CU_MEM_LOCATION_TYPE_HOST_NUMA:
		if (driver_version >= 12020 && !rdma && numa_node_usable(prop->location.id))
			return CUDA_SUCCESS;
		break;
	case CU_MEM_LOCATION_TYPE_HOST:
		if (driver_version >= 13000 && !rdma && !types)
			return CUDA_SUCCESS;
	}
	return CUDA_ERROR_INVALID_VALUE;
}

static void write_junk(struct model_buffer *buffer)
{
	static char junk[256 * KiB];

	memset(junk, JUNK, sizeof(junk));
	for (size_t done = 0; done < min_size(buffer->size, HOST_JUNK_SIZE); done += sizeof(junk))
		model_buffer_write(buffer, done, junk, sizeof(junk));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *prop, unsigned long long flags)
{
	CALL(UNSAFE | ALLOCATES);
	struct model_buffer *buffer;
	CUresult result;
	bool on_device;

	if (!handle || !prop || !size || size % GRANULE || flags)
		return CUDA_ERROR_INVALID_VALUE;
	result = check_properties(prop);
	if (result)
		return result;
	on_device = prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
	if (model_buffer_create(on_device ? contexts[prop->location.id].gpu : MODEL_HOST, size,
				size, &buffer))
		return model_option("wsl") ? CUDA_ERROR_NOT_READY : CUDA_ERROR_OUT_OF_MEMORY;
	memcpy(buffer->tag,
	       &(struct tags){ prop->location.type, prop->requestedHandleTypes,
			       prop->allocFlags.gpuDirectRDMACapable, prop->location.id },
	       sizeof(struct tags));
	call_costs(on_device ? COST_CREATE : COST_HOST_ALLOC, size);
	if (!on_device)
		write_junk(buffer);
	*handle = memory_new(buffer);
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	CALL(UNSAFE);
	struct memory *memory = memory_of(handle);

	if (!memory)
		return CUDA_ERROR_INVALID_VALUE;
	call_costs(COST_RELEASE, 0);
	memory->handles--;
	model_count(buffers, -1);
	memory_settle(memory);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	CALL(UNSAFE | ALLOCATES);
	const struct region *region = extent_find(&regions, ptr, 1);
	struct memory *memory = memory_of(handle);
	struct vmm_mapping *mapping;

	if (!memory || !size || size % GRANULE || ptr % GRANULE || flags || !region ||
	    region->kind != RESERVED || !extent_holds(&region->extent, ptr, size) ||
	    size > memory->buffer->size || extent_find(&mappings, ptr, size))
		return CUDA_ERROR_INVALID_VALUE;
	if (offset || size != memory->buffer->size)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (has_default_cpu_mapping() && model_buffer_mmap(memory->buffer, (void *)ptr, size,
							   PROT_NONE, MAP_FIXED, 0) == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	call_costs(COST_MAP, 0);
	mapping = must_calloc(sizeof(*mapping));
	*mapping = (struct vmm_mapping){ { ptr, size }, memory->buffer, memory };
	memory->mapped++;
	extent_add(&mappings, &mapping->extent);
	model_count(mappings, +1);
	return CUDA_SUCCESS;
}

/* Whether the bytes are whole mappings, with no hole between. */
static bool whole_mappings(CUdeviceptr ptr, size_t size)
{
	const struct vmm_mapping *mapping;
	size_t done = 0;

	for (; done < size; done += mapping->extent.size) {
		mapping = extent_find(&mappings, ptr + done, 1);
		if (!mapping || mapping->extent.start != ptr + done)
			return false;
	}
	return size && done == size;
}

static CUresult set_cpu_access(struct vmm_mapping *mapping, uint8_t flags)
{
	int prot = flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? PROT_READ : PROT_READ | PROT_WRITE;
	void *addr = (void *)mapping->extent.start, *got;
	size_t size = mapping->extent.size;

	if (flags == mapping->cpu_access)
		return CUDA_SUCCESS;
	if (flags)
		space_unscramble(mapping->buffer);
	if (flags || has_default_cpu_mapping())
		got = model_buffer_mmap(mapping->buffer, addr, size, flags ? prot : PROT_NONE,
					MAP_FIXED, 0);
	else
		got = mmap(addr, size, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	if (got == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	mapping->cpu_access = flags;
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
	CALL(UNSAFE);
	if (!whole_mappings(ptr, size))
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t done = 0; done < size;) {
		struct vmm_mapping *mapping = extent_find(&mappings, ptr + done, 1);

		if (set_cpu_access(mapping, CU_MEM_ACCESS_FLAGS_PROT_NONE))
			return CUDA_ERROR_OUT_OF_MEMORY;
		call_costs(COST_UNMAP, 0);
		hazard_unmapping(&mapping->extent);
		done += mapping->extent.size;
		extent_remove(&mappings, &mapping->extent);
		mapping->memory->mapped--;
		memory_settle(mapping->memory);
		free(mapping);
		model_count(mappings, -1);
	}
	return CUDA_SUCCESS;
}

static CUresult check_location(const struct vmm_mapping *mapping, const CUmemLocation *location)
{
	int home = mapping->buffer->gpu;

	/* HIP 7.2 opens device memory to the CPU (rocm-systems#1606). */
	if (location->type == CU_MEM_LOCATION_TYPE_HOST && under_hip && berth_model_hip_large_bar())
		return CUDA_SUCCESS;
	if (location->type != CU_MEM_LOCATION_TYPE_DEVICE)
		return location->type == tags_of(mapping->buffer).location_type ?
			       CUDA_SUCCESS :
			       CUDA_ERROR_INVALID_VALUE;
	if (!device_valid(location->id))
		return CUDA_ERROR_INVALID_DEVICE;
	if (home == MODEL_HOST || home == contexts[location->id].gpu ||
	    devices_are_peers(contexts[location->id].gpu, home))
		return CUDA_SUCCESS;
	return CUDA_ERROR_INVALID_DEVICE;
}

static CUresult check_desc(struct vmm_mapping *mapping, const CUmemAccessDesc *desc)
{
	if (desc->flags > CU_MEM_ACCESS_FLAGS_PROT_READ &&
	    desc->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
		return CUDA_ERROR_INVALID_VALUE;
	/* pytorch#192330. */
	if (model_option("wsl") && tags_of(mapping->buffer).rdma)
		return CUDA_ERROR_UNKNOWN;
	return check_location(mapping, &desc->location);
}

static CUresult apply_desc(struct vmm_mapping *mapping, const CUmemAccessDesc *desc)
{
	int gpu;

	call_costs(COST_SET_ACCESS, 0);
	if (desc->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return set_cpu_access(mapping, desc->flags);
	gpu = contexts[desc->location.id].gpu;
	if (!under_hip && mapping->access[gpu] && mapping->access[gpu] != desc->flags)
		hazard_remapping(gpu, &mapping->extent);
	mapping->access[gpu] = desc->flags;
	return CUDA_SUCCESS;
}

static CUresult for_each_desc(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *descs,
			      size_t count,
			      CUresult (*action)(struct vmm_mapping *, const CUmemAccessDesc *))
{
	struct vmm_mapping *mapping;
	CUresult result = CUDA_SUCCESS;

	for (size_t done = 0; done < size && !result; done += mapping->extent.size) {
		mapping = extent_find(&mappings, ptr + done, 1);
		for (size_t i = 0; i < count && !result; i++)
			result = action(mapping, &descs[i]);
	}
	return result;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *descs, size_t count)
{
	CALL(UNSAFE | ALLOCATES);
	if (!descs || !count || !whole_mappings(ptr, size))
		return CUDA_ERROR_INVALID_VALUE;
	return for_each_desc(ptr, size, descs, count, check_desc) ?:
		       for_each_desc(ptr, size, descs, count, apply_desc);
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
	CALL(LOCAL);
	const struct vmm_mapping *mapping = extent_find(&mappings, ptr, 1);

	if (!flags || !location || !mapping)
		return CUDA_ERROR_INVALID_VALUE;
	if (location->type != CU_MEM_LOCATION_TYPE_DEVICE)
		*flags = mapping->cpu_access;
	else if (device_valid(location->id))
		*flags = mapping->access[contexts[location->id].gpu];
	else
		return CUDA_ERROR_INVALID_DEVICE;
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
	CALL(0);
	const struct vmm_mapping *mapping = extent_find(&mappings, (uintptr_t)addr, 1);

	if (!handle || !mapping)
		return CUDA_ERROR_INVALID_VALUE;
	mapping->memory->handles++;
	model_count(buffers, +1);
	*handle = (uintptr_t)mapping->memory;
	return CUDA_SUCCESS;
}

CUmemAllocationProp buffer_properties(const struct model_buffer *buffer)
{
	struct tags tags = tags_of(buffer);
	CUmemAllocationProp prop = { CU_MEM_ALLOCATION_TYPE_PINNED,
				     tags.handle_types,
				     { tags.location_type, tags.numa_id } };

	prop.allocFlags.gpuDirectRDMACapable = tags.rdma;
	for (int i = 0; i < device_count; i++) {
		if (contexts[i].gpu == buffer->gpu)
			prop.location.id = i;
	}
	return prop;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
						CUmemGenericAllocationHandle handle)
{
	CALL(0);
	const struct memory *memory = memory_of(handle);

	if (!prop || !memory)
		return CUDA_ERROR_INVALID_VALUE;
	*prop = buffer_properties(memory->buffer);
	return CUDA_SUCCESS;
}

/* The header does not promise close-on-exec. */
CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	CALL(UNSAFE);
	struct memory *memory = memory_of(handle);
	int fd;

	if (!shareable || !memory || flags || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
	    !(tags_of(memory->buffer).handle_types & type))
		return CUDA_ERROR_INVALID_VALUE;
	fd = model_buffer_export(memory->buffer, O_RDWR);
	if (fd < 0)
		return CUDA_ERROR_UNKNOWN;
	*(int *)shareable = fd;
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
					CUmemAllocationHandleType type)
{
	CALL(UNSAFE);
	struct model_buffer *buffer;

	if (type == CU_MEM_HANDLE_TYPE_FABRIC && driver_version >= 12030)
		return CUDA_ERROR_NOT_PERMITTED;
	if (!handle || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
	    (uintptr_t)shareable > INT32_MAX || model_buffer_import((uintptr_t)shareable, &buffer))
		return CUDA_ERROR_INVALID_VALUE;
	*handle = memory_new(buffer);
	return CUDA_SUCCESS;
}
