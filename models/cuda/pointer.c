// SPDX-License-Identifier: MIT
/* What the driver tells of an address. */
#include "models/cuda/driver.h"

/* All zeros for an address that the driver does not know, but for @device. */
struct pointer_facts {
	CUcontext context;
	uint64_t id;
	unsigned int memory_type;
	CUdeviceptr device_pointer, host_pointer;
	CUdevice device;
	struct extent range;
	unsigned int handle_types;
	bool managed, mapped, legacy_ipc, rdma;
};

static void describe_mapping(const struct vmm_mapping *mapping, CUdeviceptr ptr,
			     struct pointer_facts *facts)
{
	CUmemAllocationProp prop = buffer_properties(mapping->buffer);
	bool on_device = prop.location.type == CU_MEM_LOCATION_TYPE_DEVICE;

	facts->memory_type = on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
	facts->device = on_device ? prop.location.id : 0;
	facts->device_pointer = ptr;
	facts->host_pointer = mapping->cpu_access ? ptr : 0;
	facts->handle_types = prop.requestedHandleTypes;
	facts->rdma = prop.allocFlags.gpuDirectRDMACapable;
}

static void describe_region(const struct region *region, CUdeviceptr ptr,
			    struct pointer_facts *facts)
{
	size_t offset = ptr - region->extent.start;

	facts->context = region->context;
	facts->id = region->id;
	facts->device = region->context->device;
	facts->managed = region->kind == MANAGED;
	facts->legacy_ipc = region->kind == DEVICE_ALLOC;
	facts->rdma = region->kind == DEVICE_ALLOC && !model_option("no-rdma");
	facts->memory_type =
		region->buffer || facts->managed ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
	facts->device_pointer = (region->alias ?: region)->extent.start + offset;
	facts->host_pointer = region->host ? (uintptr_t)region->host + offset : 0;
}

static struct pointer_facts describe(CUdeviceptr ptr)
{
	const struct vmm_mapping *mapping = extent_find(&mappings, ptr, 1);
	const struct region *region = extent_find(&regions, ptr, 1);
	struct pointer_facts facts = { .device = CU_DEVICE_INVALID };

	if (!region)
		return facts;
	facts.range = region->extent;
	facts.mapped = mapping || region->kind != RESERVED;
	if (mapping)
		describe_mapping(mapping, ptr, &facts);
	else if (facts.mapped)
		describe_region(region, ptr, &facts);
	return facts;
}

#define ANSWER(attribute, type, value)         \
	case CU_POINTER_ATTRIBUTE_##attribute: \
		*(type *)data = (value);       \
		return CUDA_SUCCESS

/* The header gives booleans no type. A byte is what fits any that a caller may pass. */
static CUresult answer(const struct pointer_facts *facts, CUpointer_attribute attribute, void *data)
{
	if (!data)
		return CUDA_ERROR_INVALID_VALUE;
	switch ((int)attribute) {
		ANSWER(CONTEXT, CUcontext, facts->context);
		ANSWER(MEMORY_TYPE, unsigned int, facts->memory_type);
		ANSWER(DEVICE_POINTER, CUdeviceptr, facts->device_pointer);
		ANSWER(HOST_POINTER, void *, (void *)facts->host_pointer);
		ANSWER(BUFFER_ID, unsigned long long, facts->id);
		ANSWER(IS_MANAGED, bool, facts->managed);
		ANSWER(DEVICE_ORDINAL, int, facts->device);
		ANSWER(IS_LEGACY_CUDA_IPC_CAPABLE, bool, facts->legacy_ipc);
		ANSWER(RANGE_START_ADDR, CUdeviceptr, facts->range.start);
		ANSWER(RANGE_SIZE, size_t, facts->range.size);
		ANSWER(MAPPED, bool, facts->mapped);
		ANSWER(ALLOWED_HANDLE_TYPES, unsigned int, facts->handle_types);
		ANSWER(IS_GPU_DIRECT_RDMA_CAPABLE, bool, facts->rdma);
	}
	return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
	CALL(LOCAL);
	struct pointer_facts facts = describe(ptr);

	if (!facts.mapped ||
	    (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !facts.host_pointer))
		return CUDA_ERROR_INVALID_VALUE;
	return answer(&facts, attribute, data);
}

/* Unlike the call for one attribute, it succeeds for an address that it does not know. */
CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **data,
				CUdeviceptr ptr)
{
	CALL(LOCAL);
	struct pointer_facts facts = describe(ptr);
	CUresult result = count && attributes && data ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;

	for (unsigned int i = 0; i < count && !result; i++)
		result = answer(&facts, attributes[i], data[i]);
	return result;
}
