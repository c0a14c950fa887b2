// SPDX-License-Identifier: MIT
/* Telling a copy about memory that is in no pool, and keeping that so until it is done. */
#include "lib/base/fork.h"
#include "lib/pool/hooks.h"
#include "lib/share/pin.h"
#include "lib/vm/vm.h"

/* The area is being changed: wait, and look again. */
#define CLOSED 2

/* The area of @set that holds the start of @place, if any. Cuts @place at the next border. */
static struct area *cut_at_border(struct place *place, const struct areas *set)
{
	uintptr_t addr = (uintptr_t)place->addr;
	struct area *area = vm_areas_first(set, addr, addr + place->size);

	if (!area)
		return NULL;
	place->size = min_size(place->size, (area->start > addr ? area->start : area->end) - addr);
	return area->start > addr ? NULL : area;
}

static int locate_view(struct place *place, const struct reservation *reservation, bool write)
{
	enum berth_access needed = write ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_READ;
	struct area *area = cut_at_border(place, &vm_views);
	struct view *view;

	if (reservation->generation != process_generation())
		return vm_fail_forked();
	if (!area)
		return fail(-EFAULT,
			    "%p is reserved, but nothing is mapped there; call berth_vm_map",
			    place->addr);
	if (area->closed)
		return CLOSED;
	view = container_of(area, struct view, area);
	place->mapping = &view->map;
	place->on_device = vm_view_access(view, BERTH_CPU(0)) < needed ||
			   (view->map.buffer->memory != BERTH_MEMORY_HOST &&
			    !node_is_cpu(view->map.buffer->node));
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		place->pins[kind] = view->pins[kind];
	vm_area_get(area);
	return 1;
}

static int locate_pins(struct place *place)
{
	struct area *areas[NR_NODE_KINDS];
	int found = 0;

	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++) {
		areas[kind] = cut_at_border(place, &vm_host_pins[kind]);
		if (areas[kind] && areas[kind]->closed)
			return CLOSED;
	}
	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++) {
		if (!areas[kind])
			continue;
		place->pins[kind] = container_of(areas[kind], struct pin, area)->registration;
		vm_area_get(areas[kind]);
		found = 1;
	}
	return found;
}

static int locate(struct place *place, bool write)
{
	struct area *area = cut_at_border(place, &vm_reservations);

	if (area)
		return locate_view(place, container_of(area, struct reservation, area), write);
	return locate_pins(place);
}

int vm_locate(struct place *place, bool write)
{
	int ret;

	vm_areas_lock();
	while ((ret = locate(place, write)) == CLOSED)
		vm_areas_wait();
	vm_areas_unlock();
	return ret;
}

void vm_unlocate(const struct place *place)
{
	vm_areas_lock();
	if (place->mapping)
		vm_area_put(&container_of(place->mapping, struct view, map)->area);
	for (int kind = 0; kind < NR_NODE_KINDS && !place->mapping; kind++)
		if (place->pins[kind])
			vm_area_put(
				areas_at(&vm_host_pins[kind], (uintptr_t)place->pins[kind]->addr));
	vm_areas_unlock();
}
