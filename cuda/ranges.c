// SPDX-License-Identifier: MIT
/* Addresses from the driver: reservations, and managed memory. */
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/memory.h"
#include "lib/base/addresses.h"
#include "lib/base/fork.h"

#define QUARANTINE_SIZE 1024

DEFINE_GLOBAL_LOCK(ranges_lock, RANK_LEAF);
static void *ranges; /* a tsearch() tree */

/* Ranges that overlap compare as equal, so a search for one byte finds its range. */
static int compare(const void *left, const void *right)
{
	const struct gpu_range *a = left, *b = right;

	if (a->addr + a->size <= b->addr)
		return -1;
	return b->addr + b->size <= a->addr;
}

struct gpu_range *range_find(void *addr, size_t size)
{
	struct gpu_range key = { .addr = addr, .size = 1 };
	struct gpu_range **slot, *range;

	pthread_mutex_lock(&ranges_lock);
	slot = tfind(&key, &ranges, compare);
	range = slot ? *slot : NULL;
	pthread_mutex_unlock(&ranges_lock);
	return range && size <= (size_t)(range->addr + range->size - key.addr) ? range : NULL;
}

static int obtain(const struct scope *scope, struct gpu_range *range, size_t size, size_t align,
		  void *hint)
{
	const struct calls *calls = scope->calls;
	/* HIP 6 reserves addresses as writable RAM, so that freeing memory does not help. */
	const char *limit = scope->gpu->driver->vendor == &hip_vendor ?
				    ", which HIP 6 limits to the size of the host's RAM and swap" :
				    "";

	range->raw_size = size;
	if (range->managed)
		return gpu_try(scope->gpu,
			       calls->MemAllocManaged(&range->raw, size, CU_MEM_ATTACH_GLOBAL),
			       "allocate %s of managed memory", size_text(size).s);
	return gpu_try(scope->gpu,
		       calls->MemAddressReserve(&range->raw, size, align, device_ptr(hint), 0),
		       "reserve %s of addresses%s", size_text(size).s, limit);
}

static CUresult give_back(const struct scope *scope, const struct gpu_range *range)
{
	if (range->managed)
		return scope->calls->MemFree(range->raw);
	return scope->calls->MemAddressFree(range->raw, range->raw_size);
}

static void abandon(const struct scope *scope, const struct gpu_range *range)
{
	leftover_undo(scope, range->managed ? LEFTOVER_MANAGED : LEFTOVER_RESERVATION, range->raw,
		      range->raw_size);
}

/* Managed memory takes no alignment, and HIP 6 ignores it. */
static int obtain_aligned(const struct scope *scope, struct gpu_range *range, size_t align,
			  void *hint)
{
	size_t padded;
	int ret = obtain(scope, range, range->size, align, hint);

	if (!ret && range->raw & (align - 1)) {
		abandon(scope, range);
		if (__builtin_add_overflow(range->size, align, &padded))
			return fail(-ENOMEM, "%zu bytes do not fit the address space", range->size);
		ret = obtain(scope, range, padded, align, NULL);
	}
	range->addr = (char *)align_up(range->raw, align);
	return ret;
}

static int range_open(const struct scope *scope, struct gpu_range *range, size_t align, void *hint)
{
	void *slot;
	int ret = obtain_aligned(scope, range, align, hint);

	if (ret)
		return ret;
	pthread_mutex_lock(&ranges_lock);
	/* A thread that has just freed these addresses may not have unlisted them yet. */
	while (tdelete(range, &ranges, compare))
		;
	slot = tsearch(range, &ranges, compare);
	pthread_mutex_unlock(&ranges_lock);
	if (slot)
		return 0;
	abandon(scope, range);
	return fail_no_metadata();
}

static void range_unlist(struct gpu_range *range)
{
	struct gpu_range **slot;

	pthread_mutex_lock(&ranges_lock);
	slot = tfind(range, &ranges, compare);
	if (slot && *slot == range)
		tdelete(range, &ranges, compare);
	pthread_mutex_unlock(&ranges_lock);
}

int gpu_reserve(struct gpu_vendor *vendor, const struct memory_spec *spec, size_t size,
		size_t align, void *hint, void **addr)
{
	struct gpu_range *range;
	struct scope scope;
	struct gpu_device *gpu;
	int ret = gpu_find(vendor, spec->node, &gpu);

	if (ret)
		return ret;
	range = malloc(sizeof(*range));
	if (!range)
		return fail_no_metadata();
	*range = (struct gpu_range){ .size = size,
				     .managed = spec->memory == BERTH_MEMORY_SHARED,
				     .gpu = gpu,
				     .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&range->mappings);
	align = max_size(align, CHUNK_STEP);
	if (device_ptr(hint) & (align - 1))
		hint = NULL;
	/* The driver must not get addresses at which it still has a registration. */
	leftovers_retry();
	ret = scope_enter(&scope, gpu);
	if (!ret) {
		ret = range_open(&scope, range, align, hint);
		scope_leave(&scope);
	}
	if (ret) {
		free(range);
		return ret;
	}
	count_memory(gpu->driver, 1);
	*addr = range->addr;
	return 0;
}

/*
 * HIP keeps its record of a freed range until the last command that used the range is retired,
 * which may be long after that command has finished. It then erases whichever range starts at that
 * address, and crashes when that one is used. So the first page of each of the latest freed ranges
 * stays taken. Ranges of the explicit interface need none of this, as their unmap drains the GPU.
 */
static void quarantine(const struct gpu_range *range)
{
	static void *pages[QUARANTINE_SIZE];
	static unsigned int next;
	void *start = (void *)(uintptr_t)range->raw, *page, **slot;

	page = mmap(start, page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
		    0);
	if (page == MAP_FAILED)
		return;
	if (page == start) {
		slot = &pages[__atomic_fetch_add(&next, 1, __ATOMIC_RELAXED) % QUARANTINE_SIZE];
		page = __atomic_exchange_n(slot, page, __ATOMIC_RELAXED);
	}
	if (page)
		munmap(page, page_size());
}

int gpu_unreserve(const struct memory_spec *spec __maybe_unused, void *addr, size_t size)
{
	struct gpu_range *range = range_find(addr, size);
	struct scope scope;
	int ret;

	if (!range || range->size != size)
		return fail(-EINVAL, "the %s at %p are not one reservation", size_text(size).s,
			    addr);
	leftovers_retry();
	ret = scope_enter(&scope, range->gpu);
	if (ret)
		return ret;
	ret = gpu_try(range->gpu, give_back(&scope, range), "free the %s of addresses at %p",
		      size_text(size).s, addr);
	scope_leave(&scope);
	if (ret)
		return ret;
	if (range->had_chunk && range->gpu->driver->vendor->confuses_reservations)
		quarantine(range);
	count_memory(range->gpu->driver, -1);
	range_unlist(range);
	pthread_mutex_destroy(&range->lock);
	free(range);
	return 0;
}
