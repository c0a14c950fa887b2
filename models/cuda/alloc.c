// SPDX-License-Identifier: MIT
/* Memory at addresses that the driver picks, and registration of the caller's own. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/cuda/driver.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

uint64_t pinning_ends;
static DEFINE_LIST(allocated);
static uint64_t last_id;

static struct region *region_add(enum region_kind kind, CUdeviceptr start, size_t size, void *host)
{
	struct region *region = must_calloc(sizeof(*region));

	*region = (struct region){ { start, size }, kind, .host = host };
	region->context = current_context();
	region->preferred = CU_DEVICE_INVALID;
	region->prefetched = CU_DEVICE_INVALID;
	region->id = ++last_id;
	extent_add(&regions, &region->extent);
	list_add_tail(&region->link, &allocated);
	return region;
}

static void region_remove(struct region *region)
{
	extent_remove(&regions, &region->extent);
	list_del(&region->link);
	free(region);
}

CUresult allocate_device(CUdeviceptr *ptr, size_t size, CUcontext context)
{
	struct model_buffer *buffer;
	struct region *region;

	if (!ptr || !size)
		return CUDA_ERROR_INVALID_VALUE;
	if (model_buffer_create(context->gpu, size, align_up(size, GRANULE), &buffer))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*ptr = addresses_take(align_up(size, GRANULE), GRANULE, 0);
	if (!*ptr) {
		model_buffer_put(buffer);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	call_costs(COST_CREATE, 0);
	call_costs(COST_MAP, 0);
	call_costs(COST_SET_ACCESS, 0);
	region = region_add(DEVICE_ALLOC, *ptr, size, NULL);
	region->buffer = buffer;
	region->context = context;
	model_count(buffers, +1);
	return CUDA_SUCCESS;
}

static CUresult allocate_host(CUdeviceptr *ptr, size_t size, enum region_kind kind)
{
	void *host;

	if (!ptr || !size)
		return CUDA_ERROR_INVALID_VALUE;
	host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		    -1, 0);
	if (host == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (kind == HOST_ALLOC)
		call_costs(COST_HOST_ALLOC, size);
	memset(host, JUNK, min_size(size, HOST_JUNK_SIZE));
	*ptr = (uintptr_t)host;
	region_add(kind, *ptr, size, host);
	model_count(buffers, +1);
	return CUDA_SUCCESS;
}

CUresult deallocate(CUdeviceptr ptr, unsigned int kinds)
{
	struct region *region = extent_find(&regions, ptr, 1);

	if (!region || region->extent.start != ptr || !(kinds & 1U << region->kind))
		return CUDA_ERROR_INVALID_VALUE;
	if (region->buffer) {
		call_costs(COST_UNMAP, 0);
		call_costs(COST_RELEASE, 0);
		model_buffer_put(region->buffer);
	} else if (region->kind == HOST_ALLOC) {
		call_costs(COST_UNREGISTER, region->extent.size);
	}
	munmap((void *)ptr,
	       region->buffer ? align_up(region->extent.size, GRANULE) : region->extent.size);
	region_remove(region);
	model_count(buffers, -1);
	return CUDA_SUCCESS;
}

CUresult global_create(CUdeviceptr *ptr, size_t size)
{
	struct model_buffer *buffer;

	if (model_buffer_create(current_context()->gpu, size, 0, &buffer))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*ptr = addresses_take(align_up(size, GRANULE), GRANULE, 0);
	if (!*ptr) {
		model_buffer_put(buffer);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	region_add(MODULE_GLOBAL, *ptr, size, NULL)->buffer = buffer;
	return CUDA_SUCCESS;
}

void global_destroy(CUdeviceptr ptr)
{
	struct region *region = extent_find(&regions, ptr, 1);

	model_buffer_put(region->buffer);
	munmap((void *)ptr, align_up(region->extent.size, GRANULE));
	region_remove(region);
}

CUresult cuMemAlloc_v2(CUdeviceptr *ptr, size_t size)
{
	CALL(NEEDS_CONTEXT | UNSAFE | ALLOCATES);
	return allocate_device(ptr, size, current_context());
}

CUresult cuMemAllocManaged(CUdeviceptr *ptr, size_t size, unsigned int flags)
{
	CALL(NEEDS_CONTEXT | UNSAFE | ALLOCATES);
	if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)
		return CUDA_ERROR_INVALID_VALUE;
	return allocate_host(ptr, size, MANAGED);
}

/* It may wait for queued work, says the header. The model does not. */
CUresult cuMemFree_v2(CUdeviceptr ptr)
{
	CALL(NEEDS_CONTEXT | UNSAFE);
	return deallocate(ptr, 1U << DEVICE_ALLOC | 1U << MANAGED);
}

CUresult cuMemHostAlloc(void **host, size_t size, unsigned int flags __maybe_unused)
{
	CALL(NEEDS_CONTEXT | UNSAFE | ALLOCATES);
	CUdeviceptr ptr;
	CUresult result = allocate_host(&ptr, size, HOST_ALLOC);

	if (!result)
		*host = (void *)ptr;
	return result;
}

CUresult cuMemFreeHost(void *host)
{
	CALL(NEEDS_CONTEXT | UNSAFE);
	return deallocate((uintptr_t)host, 1U << HOST_ALLOC);
}

/* Faults the pages in, as pinning does. */
static bool can_pin(void *host, size_t size, bool read_only)
{
	size_t skew = (uintptr_t)host % getpagesize();
	int advice = read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
	char *first = (char *)host - skew;

	/* A kernel before 5.14 refuses the advice itself, and tells only what is mapped. */
	if (madvise(first, 0, advice))
		return !msync(first, size + skew, MS_ASYNC);
	return !madvise(first, size + skew, advice);
}

CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned int flags)
{
	CALL(NEEDS_CONTEXT | UNSAFE | ALLOCATES);
	struct region *region = extent_find(&regions, (uintptr_t)host, size);
	bool read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY;
	CUdeviceptr alias = 0;

	if (!host || !size || flags > 15)
		return CUDA_ERROR_INVALID_VALUE;
	if (region)
		return region->kind == REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED :
						    CUDA_ERROR_INVALID_VALUE;
	if (size > model_number("register-max", 512 * GiB - 1))
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (!can_pin(host, size, read_only))
		return CUDA_ERROR_INVALID_VALUE;
	if (model_option("register-alias")) {
		alias = addresses_take(align_up(size, GRANULE), GRANULE, 0);
		if (!alias)
			return CUDA_ERROR_OUT_OF_MEMORY;
	}
	call_costs(COST_REGISTER, size);
	pinning_ends = call_end_time();
	region = region_add(REGISTERED, (uintptr_t)host, size, host);
	region->read_only = read_only;
	if (alias) {
		region->alias = region_add(REGISTERED, alias, size, host);
		region->alias->read_only = read_only;
	}
	model_count(registrations, +1);
	return CUDA_SUCCESS;
}

static void unregister(struct region *region)
{
	call_costs(COST_UNREGISTER, region->extent.size);
	if (region->alias) {
		munmap((void *)region->alias->extent.start, align_up(region->extent.size, GRANULE));
		region_remove(region->alias);
	}
	region_remove(region);
	model_count(registrations, -1);
}

CUresult cuMemHostUnregister(void *host)
{
	CALL(NEEDS_CONTEXT | UNSAFE);
	struct region *region = extent_find(&regions, (uintptr_t)host, 1);

	if (!region || region->kind != REGISTERED)
		return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
	if (region->host != host)
		return CUDA_ERROR_INVALID_VALUE;
	unregister(region);
	return CUDA_SUCCESS;
}

/* A registration comes before its alias, which goes with it. */
static struct region *first_region_of(CUcontext context)
{
	struct region *region;

	list_for_each_entry(region, &allocated, link)
		if (region->context == context && region->kind != MODULE_GLOBAL &&
		    !region->outlives_context)
			return region;
	return NULL;
}

void regions_free_all(CUcontext context)
{
	struct region *region;

	while ((region = first_region_of(context))) {
		if (region->kind == REGISTERED)
			unregister(region);
		else
			deallocate(region->extent.start, 1U << region->kind);
	}
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *ptr, void *host, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	const struct region *region = extent_find(&regions, (uintptr_t)host, 1);

	if (!ptr || flags || !region || (region->kind != REGISTERED && region->kind != HOST_ALLOC))
		return CUDA_ERROR_INVALID_VALUE;
	*ptr = (region->alias ?: region)->extent.start + ((char *)host - region->host);
	return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr ptr)
{
	CALL(NEEDS_CONTEXT);
	const struct region *region = extent_find(&regions, ptr, 1);
	const struct extent *extent = extent_find(&mappings, ptr, 1);

	if (!extent && region && region->kind != RESERVED)
		extent = &region->extent;
	if (!extent)
		return CUDA_ERROR_INVALID_VALUE;
	if (base)
		*base = extent->start;
	if (size)
		*size = extent->size;
	return CUDA_SUCCESS;
}

static CUresult find_managed(CUdeviceptr ptr, size_t size, CUdevice device, struct region **region)
{
	*region = extent_find(&regions, ptr, 1);
	if (!*region || (*region)->kind != MANAGED || !size ||
	    !extent_holds(&(*region)->extent, ptr, size))
		return CUDA_ERROR_INVALID_VALUE;
	return device == CU_DEVICE_CPU || device_valid(device) ? CUDA_SUCCESS :
								 CUDA_ERROR_INVALID_DEVICE;
}

static CUdevice device_at(CUmemLocation location)
{
	if (location.type == CU_MEM_LOCATION_TYPE_DEVICE)
		return location.id < 0 ? CU_DEVICE_INVALID : location.id;
	return location.type == CU_MEM_LOCATION_TYPE_HOST ||
			       location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ?
		       CU_DEVICE_CPU :
		       CU_DEVICE_INVALID;
}

CUresult cuMemPrefetchAsync(CUdeviceptr ptr, size_t size, CUdevice device, CUstream stream)
{
	CALL(0);
	struct region *region;
	struct queue *queue;
	CUresult result = queue_find(stream, &queue) ?: find_managed(ptr, size, device, &region);

	if (!result)
		region->prefetched = device;
	return result;
}

CUresult cuMemPrefetchAsync_v2(CUdeviceptr ptr, size_t size, CUmemLocation location,
			       unsigned int flags, CUstream stream)
{
	return flags ? CUDA_ERROR_INVALID_VALUE :
		       cuMemPrefetchAsync(ptr, size, device_at(location), stream);
}

CUresult cuMemAdvise(CUdeviceptr ptr, size_t size, CUmem_advise advice, CUdevice device)
{
	CALL(0);
	bool ignores_device = advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY ||
			      advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION;
	struct region *region;
	CUresult result = find_managed(ptr, size, ignores_device ? CU_DEVICE_CPU : device, &region);

	if (result || !advice || advice > CU_MEM_ADVISE_UNSET_ACCESSED_BY)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	if (advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY)
		region->read_mostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
	else if (advice <= CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION)
		region->preferred = ignores_device ? CU_DEVICE_INVALID : device;
	return CUDA_SUCCESS;
}

CUresult cuMemAdvise_v2(CUdeviceptr ptr, size_t size, CUmem_advise advice, CUmemLocation location)
{
	return cuMemAdvise(ptr, size, advice, device_at(location));
}

CUresult cuMemRangeGetAttribute(void *data, size_t data_size, CUmem_range_attribute attribute,
				CUdeviceptr ptr, size_t size)
{
	CALL(0);
	struct region *region;
	int *value = data;

	if (find_managed(ptr, size, CU_DEVICE_CPU, &region) || data_size != sizeof(*value))
		return CUDA_ERROR_INVALID_VALUE;
	if (attribute == CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY)
		*value = region->read_mostly;
	else if (attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION)
		*value = region->preferred;
	else if (attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION)
		*value = region->prefetched;
	else
		return CUDA_ERROR_NOT_SUPPORTED;
	return CUDA_SUCCESS;
}
