// SPDX-License-Identifier: MIT
/* Reserving addresses for buffers, and freeing them. */
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/driver/node.h"
#include "lib/vm/vm.h"

DEFINE_GLOBAL_LOCK(change_lock, RANK_OUTER);

struct areas vm_reservations, vm_views;

void vm_lock(void)
{
	pthread_mutex_lock(&change_lock);
}

void vm_unlock(void)
{
	pthread_mutex_unlock(&change_lock);
}

int vm_check_multiple(const char *what, size_t value, size_t granule)
{
	if (value % granule == 0)
		return 0;
	return fail(-EINVAL, "the %s %#zx is not a multiple of %s; see berth_vm_granularity", what,
		    value, size_text(granule).s);
}

int vm_check_range(const void *addr, size_t size)
{
	if (size && size <= UINTPTR_MAX - (uintptr_t)addr)
		return 0;
	return fail(-EINVAL, "%zu bytes at %p are not a range; give a size that is not 0 and fits",
		    size, addr);
}

int vm_fail_forked(void)
{
	return fail(
		-ENODEV,
		"this memory belongs to the process that forked this one; share it with berth_buffer_export");
}

int vm_reservation_find(const void *addr, size_t size, struct reservation **reservation)
{
	struct area *area = areas_at(&vm_reservations, (uintptr_t)addr);
	int ret = vm_check_range(addr, size);

	if (ret)
		return ret;
	if (!area)
		return fail(-EINVAL, "%p is not reserved; use an address from berth_vm_reserve",
			    addr);
	if (size > area->end - (uintptr_t)addr)
		return fail(-EINVAL, "%s at %p pass the end of their reservation, %p; give fewer",
			    size_text(size).s, addr, (void *)area->end);
	*reservation = container_of(area, struct reservation, area);
	return (*reservation)->epoch == process_epoch() ? 0 : vm_fail_forked();
}

/* A child lacks some of its parent's mappings, so it may be given their addresses anew. */
static void forget_inherited(const struct area *fresh)
{
	struct area *old, *view;

	while ((old = vm_areas_first(&vm_reservations, fresh->start, fresh->end))) {
		while ((view = vm_areas_first(&vm_views, old->start, old->end)))
			vm_areas_remove(&vm_views, view);
		vm_areas_remove(&vm_reservations, old);
		/* A reservation on the retry list stays there, but a child never retries it. */
		if (!container_of(old, struct reservation, area)->retry.owner)
			free(container_of(old, struct reservation, area));
	}
}

int vm_reservation_create(const struct home *home, size_t size, size_t align, void *hint,
			  struct reservation **result)
{
	struct reservation *reservation;
	void *addr;
	int ret = vm_areas_prepare(&vm_reservations);

	if (ret)
		return ret;
	reservation = malloc(sizeof(*reservation));
	if (!reservation)
		return fail_no_metadata();
	*reservation = (struct reservation){ .backend = home->traits.backend,
					     .spec.node = home->spec.node,
					     .epoch = process_epoch() };
	ret = backend_reserve(reservation->backend, &reservation->spec, size, align, hint, &addr);
	if (ret) {
		free(reservation);
		return ret;
	}
	reservation->area = (struct area){ (uintptr_t)addr, (uintptr_t)addr + size };
	forget_inherited(&reservation->area);
	vm_areas_add(&vm_reservations, &reservation->area);
	*result = reservation;
	return 0;
}

int vm_reservation_destroy(struct reservation *reservation)
{
	struct area *area = &reservation->area;
	int ret;

	/* It leaves the set first, since another thread may get the addresses once they are free. */
	vm_areas_remove(&vm_reservations, area);
	ret = backend_unreserve(reservation->backend, &reservation->spec, (void *)area->start,
				area->end - area->start);
	if (ret) {
		vm_areas_add(&vm_reservations, area);
		return ret;
	}
	free(reservation);
	vm_retry_buffers();
	/* Copies may have started queues, which a program with no pool has no other way to end. */
	if (!vm_reservations.count)
		backends_trim();
	return 0;
}

/* The default alignment is the best granule, unless that would rule out the hint. */
static size_t default_alignment(const struct home *home, const void *hint)
{
	size_t best = home->traits.best_granule;

	return (uintptr_t)hint % best ? home->traits.granule : best;
}

DEFINE_CALL(berth_vm_reserve, int, node, size_t, size, size_t, align, void *, hint, void **, addr)
{
	struct reservation *reservation;
	struct home home;
	int ret;

	if (!addr || !size)
		return fail(-EINVAL, "berth_vm_reserve needs a size and a place for the address");
	if (align && !is_power_of_2(align))
		return fail(-EINVAL, "the alignment %zu is not a power of two; give one, or 0",
			    align);
	ret = nodes_open(&node, 1);
	if (!ret)
		ret = home_open(&home, &(struct memory_spec){ .node = node }, NULL);
	if (ret)
		return ret;
	align = align ? max_size(align, home.traits.granule) : default_alignment(&home, hint);
	if ((uintptr_t)hint % align)
		hint = NULL;
	ret = vm_check_multiple("size", size, home.traits.granule);
	if (!ret) {
		vm_lock();
		ret = vm_reservation_create(&home, size, align, hint, &reservation);
		if (!ret)
			*addr = (void *)reservation->area.start;
		vm_unlock();
	}
	home_exit(&home);
	return ret;
}

static int free_reservation(void *addr, size_t size)
{
	struct reservation *reservation;
	const struct area *area;
	struct view *view;
	int ret = vm_reservation_find(addr, size, &reservation);

	if (ret)
		return ret;
	area = &reservation->area;
	if (reservation->imported)
		return fail(-EINVAL, "%p was imported; use berth_unimport", addr);
	if (size != area->end - area->start)
		return fail(-EINVAL, "the reservation is %s at %p; free all of it",
			    size_text(area->end - area->start).s, (void *)area->start);
	view = view_first(area->start, area->end);
	if (view)
		return fail(-EBUSY, "%s are still mapped at %p; call berth_vm_unmap first",
			    size_text(view->map.size).s, view->map.addr);
	return vm_reservation_destroy(reservation);
}

DEFINE_CALL(berth_vm_free, void *, addr, size_t, size)
{
	int ret;

	vm_lock();
	ret = free_reservation(addr, size);
	vm_unlock();
	return ret;
}
