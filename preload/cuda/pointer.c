// SPDX-License-Identifier: MIT
/*
 * Questions about an address. To the driver an allocation is mapped memory, or while it sleeps
 * nothing at all. So the front asks about the GPU's specimen instead, which is a real allocation,
 * and corrects what differs. Attributes that it does not know thus come out right, in their own width.
 */
#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

enum owner {
	OWNER_DRIVER,
	OWNER_MAPPING,
	OWNER_ALLOCATION,
};

struct facts {
	struct front_allocation allocation;
	struct front_extent block; /* The granules that hold it. */
	uint64_t block_id;
	CUmemoryPool pool;
};

static enum owner find_owner(CUdeviceptr ptr, struct facts *facts)
{
	enum owner owner = OWNER_ALLOCATION;
	const struct front_allocation *found;

	memory_lock();
	found = allocation_find(ptr);
	if (!found)
		owner = mapping_find(ptr, 1) ? OWNER_MAPPING : OWNER_DRIVER;
	else if (found->span)
		*facts = (struct facts){ *found, found->span->extent, found->span->serial };
	else
		*facts = (struct facts){ *found, found->extent, found->serial,
					 mempool_handle(found->mempool) };
	memory_unlock();
	return owner;
}

static void correct(void *data, unsigned int attribute, const struct facts *facts, CUdeviceptr ptr)
{
	const struct front_allocation *allocation = &facts->allocation;
	const struct {
		unsigned int attribute;
		uint64_t value;
	} answers[] = {
		{ CU_POINTER_ATTRIBUTE_CONTEXT, (uintptr_t)allocation->context },
		{ CU_POINTER_ATTRIBUTE_DEVICE_POINTER, ptr },
		{ CU_POINTER_ATTRIBUTE_BUFFER_ID, allocation->serial },
		{ CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, allocation->extent.start },
		{ CU_POINTER_ATTRIBUTE_RANGE_SIZE, allocation->extent.size },
		{ CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (uintptr_t)facts->pool },
		{ CU_POINTER_ATTRIBUTE_MAPPING_SIZE, facts->block.size },
		{ CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, facts->block.start },
		{ CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, facts->block_id | 1ULL << 63 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
		if (answers[i].attribute == attribute)
			memcpy(data, &answers[i].value, sizeof(answers[i].value));
	/* The driver has written a 1 in its own width, of which the first byte is the lowest. */
	if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE && !allocation->span)
		*(uint8_t *)data = 0;
}

/* *@word is the address among the call's arguments. */
static CUresult ask(unsigned int count, const unsigned int *attributes, void **data, uint64_t *word)
{
	CUdeviceptr ptr = *word;
	struct facts facts;
	enum owner owner = find_owner(ptr, &facts);
	CUresult result;

	if (owner == OWNER_DRIVER || !attributes || !data)
		return forward();
	for (unsigned int i = 0; i < count; i++)
		if (attributes[i] == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
			return forward_exporting(ptr, 1);
	if (owner == OWNER_MAPPING)
		return forward_as_work();
	*word = facts.allocation.gpu->specimen ?: ptr;
	result = *word == ptr ? forward_as_work() : forward();
	for (unsigned int i = 0; i < count && !result; i++)
		if (data[i])
			correct(data[i], attributes[i], &facts, ptr);
	return result;
}

static CUresult get_attribute(void *data, unsigned int attribute)
{
	return ask(1, &attribute, &data, &this_call->words[2]);
}

static CUresult get_attributes(unsigned int count, const unsigned int *attributes, void **data)
{
	return ask(count, attributes, data, &this_call->words[3]);
}

/* A program sets SYNC_MEMOPS just before it registers the allocation with a network card. */
static CUresult set_attribute(const void *value __maybe_unused, unsigned int attribute,
			      CUdeviceptr ptr)
{
	struct facts facts;

	if (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS ||
	    find_owner(ptr, &facts) != OWNER_ALLOCATION)
		return forward_as_work();
	return forward_exporting(facts.allocation.extent.start, facts.allocation.extent.size);
}

static CUresult get_range(CUdeviceptr *base, size_t *size, CUdeviceptr ptr)
{
	const struct front_extent *extent;
	const struct front_mapping *mapping;

	memory_lock();
	extent = (const struct front_extent *)allocation_find(ptr);
	mapping = extent ? NULL : mapping_find(ptr, 1);
	if (mapping && !mapping->in_span)
		extent = &mapping->extent;
	if (extent && base)
		*base = extent->start;
	if (extent && size)
		*size = extent->size;
	memory_unlock();
	if (extent)
		return CUDA_SUCCESS;
	/* The rest of a span belongs to no allocation, as the driver says of address 0. */
	if (mapping)
		this_call->words[2] = 0;
	return forward();
}

const struct hook pointer_hooks[] = {
	{ "cuPointerGetAttribute", 1, 4000, get_attribute },
	{ "cuPointerGetAttributes", 1, 7000, get_attributes },
	{ "cuPointerSetAttribute", 1, 6000, set_attribute },
	{ "cuMemGetAddressRange", 2, 3020, get_range },
	{ NULL },
};
