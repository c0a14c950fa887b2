// SPDX-License-Identifier: MIT
/* A set is a sorted array: moving even 40,000 pointers costs less than one driver call. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/array.h"
#include "lib/base/error.h"
#include "lib/base/fork.h"
#include "lib/vm/area.h"

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void forget_waiters(void)
{
	pthread_cond_init(&changed, NULL);
}

DEFINE_GLOBAL_LOCK(lookup_lock, RANK_LEAF, .child = forget_waiters);

void vm_areas_lock(void)
{
	pthread_mutex_lock(&lookup_lock);
}

void vm_areas_unlock(void)
{
	pthread_mutex_unlock(&lookup_lock);
}

/* Drops the lock until some area has changed. */
static void vm_areas_wait(void)
{
	pthread_cond_wait(&changed, &lookup_lock);
}

/* In a forked child the parent's copies do not count, since no thread will finish them. */
static unsigned int users_of(const struct area *area)
{
	return area->epoch == process_epoch() ? area->users : 0;
}

void vm_area_get(struct area *area)
{
	area->users = users_of(area) + 1;
	area->epoch = process_epoch();
}

void vm_area_put(struct area *area)
{
	if (!--area->users)
		pthread_cond_broadcast(&changed);
}

size_t vm_areas_from(const struct areas *set, uintptr_t addr)
{
	size_t low = 0, high = set->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (set->items[middle]->end > addr)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

struct area *vm_areas_first(const struct areas *set, uintptr_t start, uintptr_t end)
{
	size_t i = vm_areas_from(set, start);

	return start < end && i < set->count && set->items[i]->start < end ? set->items[i] : NULL;
}

struct area *vm_areas_cut(const struct areas *set, struct endpoint *end)
{
	uintptr_t addr = (uintptr_t)end->addr;
	struct area *area = vm_areas_first(set, addr, addr + end->size);

	if (!area)
		return NULL;
	end->size = min_size(end->size, (area->start > addr ? area->start : area->end) - addr);
	return area->start > addr ? NULL : area;
}

int vm_areas_locate(struct endpoint *end, bool write,
		    int (*locate)(struct endpoint *end, bool write))
{
	int ret;

	vm_areas_lock();
	while ((ret = locate(end, write)) == AREA_CLOSED)
		vm_areas_wait();
	vm_areas_unlock();
	return ret;
}

int vm_areas_prepare(struct areas *set)
{
	bool reserved;

	vm_areas_lock();
	reserved = array_reserve(set->items, set->count, set->capacity);
	vm_areas_unlock();
	return reserved ? 0 : fail_no_metadata();
}

void vm_areas_add(struct areas *set, struct area *area)
{
	size_t i = vm_areas_from(set, area->start);

	vm_areas_lock();
	memmove(set->items + i + 1, set->items + i, (set->count - i) * sizeof(*set->items));
	set->items[i] = area;
	set->count++;
	vm_areas_unlock();
}

void vm_areas_remove(struct areas *set, struct area *area)
{
	size_t i = vm_areas_from(set, area->start);

	vm_areas_lock();
	set->count--;
	memmove(set->items + i, set->items + i + 1, (set->count - i) * sizeof(*set->items));
	pthread_cond_broadcast(&changed);
	vm_areas_unlock();
}

static bool in_use(const struct areas *set, uintptr_t start, uintptr_t end)
{
	for (size_t i = vm_areas_from(set, start); i < set->count && set->items[i]->start < end;
	     i++)
		if (users_of(set->items[i]))
			return true;
	return false;
}

static void set_closed(struct areas *set, uintptr_t start, uintptr_t end, bool closed)
{
	for (size_t i = vm_areas_from(set, start); i < set->count && set->items[i]->start < end;
	     i++)
		set->items[i]->closed = closed;
}

/*
 * The areas are closed all at once. A copy holds its first end while it looks for its second,
 * so closing them one by one could leave that copy and this thread waiting for each other.
 */
void vm_areas_close(struct areas *set, uintptr_t start, uintptr_t end)
{
	vm_areas_lock();
	while (in_use(set, start, end))
		vm_areas_wait();
	set_closed(set, start, end, true);
	vm_areas_unlock();
}

void vm_areas_open(struct areas *set, uintptr_t start, uintptr_t end)
{
	vm_areas_lock();
	set_closed(set, start, end, false);
	pthread_cond_broadcast(&changed);
	vm_areas_unlock();
}
