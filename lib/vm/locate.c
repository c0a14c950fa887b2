// SPDX-License-Identifier: MIT
/* Telling a copy about memory that is in no pool, and keeping that so until it is done. */
#include "lib/base/fork.h"
#include "lib/pool/hooks.h"
#include "lib/share/locked.h"
#include "lib/vm/vm.h"

/* The area is being changed: wait, and look again. */
#define CLOSED 2

/* The area of @set that holds the start of @end, if any. Cuts @end at the next border. */
static struct area *cut_at_border(struct endpoint *end, const struct areas *set)
{
	uintptr_t addr = (uintptr_t)end->addr;
	struct area *area = vm_areas_first(set, addr, addr + end->size);

	if (!area)
		return NULL;
	end->size = min_size(end->size, (area->start > addr ? area->start : area->end) - addr);
	return area->start > addr ? NULL : area;
}

static int locate_view(struct endpoint *end, const struct reservation *reservation, bool write)
{
	enum berth_access needed = write ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_READ;
	struct area *area = cut_at_border(end, &vm_views);
	struct view *view;

	if (reservation->generation != process_generation())
		return vm_fail_forked();
	if (!area)
		return fail(-EFAULT,
			    "%p is reserved, but nothing is mapped there; call berth_vm_map",
			    end->addr);
	if (area->closed)
		return CLOSED;
	view = container_of(area, struct view, area);
	end->mapping = &view->map;
	end->on_device = vm_view_access(view, BERTH_CPU(0)) < needed ||
			 (view->map.buffer->memory != BERTH_MEMORY_HOST &&
			  !node_is_cpu(view->map.buffer->node));
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		end->registrations[kind] = view->registrations[kind];
	vm_area_get(area);
	return 1;
}

static int locate_parts(struct endpoint *end)
{
	struct area *areas[NR_NODE_KINDS];
	int found = 0;

	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++) {
		areas[kind] = cut_at_border(end, &locked_parts[kind]);
		if (areas[kind] && areas[kind]->closed)
			return CLOSED;
	}
	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++) {
		if (!areas[kind])
			continue;
		end->registrations[kind] =
			container_of(areas[kind], struct locked_part, area)->registration;
		vm_area_get(areas[kind]);
		found = 1;
	}
	return found;
}

static int locate(struct endpoint *end, bool write)
{
	struct area *area = cut_at_border(end, &vm_reservations);

	if (area)
		return locate_view(end, container_of(area, struct reservation, area), write);
	return locate_parts(end);
}

int vm_locate(struct endpoint *end, bool write)
{
	int ret;

	vm_areas_lock();
	while ((ret = locate(end, write)) == CLOSED)
		vm_areas_wait();
	vm_areas_unlock();
	return ret;
}

void vm_unlocate(const struct endpoint *end)
{
	vm_areas_lock();
	if (end->mapping)
		vm_area_put(&container_of(end->mapping, struct view, map)->area);
	for (int kind = 0; kind < NR_NODE_KINDS && !end->mapping; kind++)
		if (end->registrations[kind])
			vm_area_put(areas_at(&locked_parts[kind],
					     (uintptr_t)end->registrations[kind]->addr));
	vm_areas_unlock();
}
