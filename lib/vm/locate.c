// SPDX-License-Identifier: MIT
/* What pools ask of explicit memory: where a copy finds it, and to retry what drivers refused. */
#include "lib/base/fork.h"
#include "lib/pool/events.h"
#include "lib/vm/vm.h"

static int locate_view(struct endpoint *end, const struct reservation *reservation, bool write)
{
	enum berth_access needed = write ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_READ;
	struct area *area = vm_areas_cut(&vm_views, end);
	struct view *view;

	if (reservation->epoch != process_epoch())
		return vm_fail_forked();
	if (!area)
		return fail(-EFAULT,
			    "%p is reserved, but nothing is mapped there; call berth_vm_map",
			    end->addr);
	if (area->closed)
		return AREA_CLOSED;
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

static int locate(struct endpoint *end, bool write)
{
	struct area *area = vm_areas_cut(&vm_reservations, end);

	return area ? locate_view(end, container_of(area, struct reservation, area), write) : 0;
}

static int vm_locate(struct endpoint *end, bool write)
{
	return vm_areas_locate(end, write, locate);
}

static void vm_unlocate(const struct endpoint *end)
{
	vm_areas_lock();
	vm_area_put(&container_of(end->mapping, struct view, map)->area);
	vm_areas_unlock();
}

static void vm_trim(void)
{
	vm_lock();
	retry_run(&vm_reservations);
	vm_retry_buffers();
	vm_unlock();
}

DEFINE_POOL_EVENTS(attach_vm, .trim = vm_trim, .locate = vm_locate, .unlocate = vm_unlocate);
