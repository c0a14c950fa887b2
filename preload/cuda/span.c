// SPDX-License-Identifier: MIT
/*
 * Where cuMemAlloc() puts its bytes. As in the driver, a large allocation has whole granules to
 * itself and gives them back when it is freed, and small ones share a granule.
 */
#include <errno.h>
#include <stdlib.h>

#include "preload/cuda/memory.h"

#define SMALL_MAX MiB
#define UNIT 512
#define SLAB_UNITS (GRANULE / UNIT)

/* Smaller buffers let an eviction stop nearer the shortfall, and larger ones take fewer calls. */
static size_t largest_buffer(const struct front_gpu *gpu)
{
	return min_size(align_up(gpu->total / 32, GRANULE), 128 * MiB);
}

CUresult span_reserve(struct front_gpu *gpu, size_t size, struct front_span **reserved)
{
	static uint64_t serials;
	CUstreamCaptureMode mode = own_calls_begin(gpu->primary);
	struct front_span *span;
	CUdeviceptr start;
	CUresult result = driver.MemAddressReserve(&start, size, GRANULE, 0, 0);

	own_calls_end(mode);
	if (result)
		return result;
	span = record_new(sizeof(*span));
	*span = (struct front_span){ { start, size }, gpu, .users = 1 };
	span->serial = __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED);
	list_init(&span->link);
	list_init(&span->export_link);
	*reserved = span;
	return CUDA_SUCCESS;
}

/* Locked. */
static CUresult empty_span(const struct front_span *span)
{
	CUresult result = CUDA_SUCCESS;
	struct front_mapping *mapping;

	while (!result && (mapping = mapping_find(span->extent.start, span->extent.size)))
		result = mapping_destroy(mapping);
	return result;
}

static int add_buffer(struct front_span *span, size_t offset, size_t size)
{
	struct front_buffer *buffer;
	CUresult result;
	int ret = buffer_create(span->gpu, size, &buffer);

	if (ret)
		return ret;
	memory_lock();
	result = mapping_create(span->extent.start + offset, buffer, true);
	buffer_put(buffer);
	memory_unlock();
	return !result ? 0 : result == CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EIO;
}

/* It keeps nothing after a failure, or a sleep that followed would save bytes of no value. */
static int fill_span(void *data)
{
	struct front_span *span = data;
	size_t step = largest_buffer(span->gpu), size = span->extent.size;
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += step)
		ret = add_buffer(span, done, min_size(step, size - done));
	if (ret) {
		memory_lock();
		empty_span(span);
		memory_unlock();
	}
	return ret;
}

static CUresult span_create(struct front_gpu *gpu, size_t size, struct front_span **span)
{
	CUresult result = result_of(gate_make_room(gpu->shared, size));

	result = result ?: span_reserve(gpu, align_up(size, GRANULE), span);
	if (result)
		return result;
	result = result_of(gate_alloc(gpu->shared, size, fill_span, *span));
	if (result) {
		memory_lock();
		span_free(*span, NULL);
		memory_unlock();
	}
	return result;
}

static size_t units_of(size_t size)
{
	return align_up(size, UNIT) / UNIT;
}

/* Locked: takes the first run of free units that is long enough. */
static struct front_span *take_units(struct front_gpu *gpu, size_t units, CUdeviceptr *start)
{
	static const uint8_t free_run[SMALL_MAX / UNIT];
	struct front_span *slab;

	list_for_each_entry(slab, &gpu->slabs, link) {
		uint8_t *run = memmem(slab->taken, SLAB_UNITS, free_run, units);

		if (!run)
			continue;
		memset(run, 1, units);
		slab->users++;
		*start = slab->extent.start + (run - slab->taken) * UNIT;
		break;
	}
	return slab;
}

static CUresult alloc_small(struct front_gpu *gpu, size_t size, struct front_span **span,
			    CUdeviceptr *start)
{
	CUresult result;

	memory_lock();
	*span = take_units(gpu, units_of(size), start);
	memory_unlock();
	if (*span)
		return CUDA_SUCCESS;
	result = span_create(gpu, GRANULE, span);
	if (result)
		return result;
	*start = (*span)->extent.start;
	(*span)->taken = memset(record_new(SLAB_UNITS), 1, units_of(size));
	memory_lock();
	list_add(&(*span)->link, &gpu->slabs);
	memory_unlock();
	return CUDA_SUCCESS;
}

CUresult span_alloc(struct front_gpu *gpu, size_t size, struct front_span **span,
		    CUdeviceptr *start)
{
	CUresult result;

	if (size <= SMALL_MAX)
		return alloc_small(gpu, size, span, start);
	result = span_create(gpu, size, span);
	if (!result)
		*start = (*span)->extent.start;
	return result;
}

/* What the driver refuses to unmap stays reserved, and goes on sleeping with the rest. */
void span_free(struct front_span *span, const struct front_extent *extent)
{
	CUstreamCaptureMode mode;

	if (span->taken && extent)
		memset(span->taken + (extent->start - span->extent.start) / UNIT, 0,
		       units_of(extent->size));
	if (--span->users)
		return;
	list_del(&span->link);
	list_del(&span->export_link);
	mode = own_calls_begin(span->gpu->primary);
	if (!empty_span(span))
		driver.MemAddressFree(span->extent.start, span->extent.size);
	own_calls_end(mode);
	free(span->taken);
	free(span);
}
