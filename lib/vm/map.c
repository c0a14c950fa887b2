// SPDX-License-Identifier: MIT
/* Mapping buffers into reservations, and unmapping them. */
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/driver/node.h"
#include "lib/driver/nodeset.h"
#include "lib/vm/vm.h"

int vm_views_map(void *addr, size_t size, struct vm_buffer *buffer, size_t offset)
{
	struct view *view;
	int ret = vm_areas_prepare(&vm_views);

	if (ret)
		return ret;
	view = malloc(sizeof(*view));
	if (!view)
		return fail_no_metadata();
	*view = (struct view){
		.area = { (uintptr_t)addr, (uintptr_t)addr + size },
		.map = { buffer->buffer, addr, offset, size },
		.owner = buffer,
		.mapped = true,
	};
	ret = buffer->buffer->backend->map(&view->map);
	if (ret) {
		free(view);
		return ret;
	}
	buffer->refs++;
	vm_areas_add(&vm_views, &view->area);
	return 0;
}

static int find_own_reservation(const void *addr, size_t size, struct reservation **reservation)
{
	int ret = vm_reservation_find(addr, size, reservation);

	if (!ret && (*reservation)->imported)
		return fail(-EINVAL, "%p was imported; use berth_unimport", addr);
	return ret;
}

static int check_part(const struct vm_buffer *buffer, size_t size, size_t offset)
{
	size_t whole = buffer->buffer->size;

	if (offset > whole || size > whole - offset)
		return fail(-EINVAL, "%s from offset %#zx pass the end of a buffer of %s; map less",
			    size_text(size).s, offset, size_text(whole).s);
	if (size < whole && !(buffer->home.traits.caps & BERTH_CAP_VM_PARTIAL))
		return fail(-EOPNOTSUPP,
			    "%s maps only whole buffers, not %s of %s; create smaller ones",
			    node_text(buffer->home.spec.node).s, size_text(size).s,
			    size_text(whole).s);
	return 0;
}

static int check_address(void *addr, size_t size, const struct vm_buffer *buffer)
{
	const struct backend *backend = buffer->buffer->backend;
	struct reservation *reservation;
	struct view *view;
	int ret = find_own_reservation(addr, size, &reservation);

	if (ret)
		return ret;
	if (backend != reservation->backend && (backend->reserve || reservation->backend->reserve))
		return fail(
			-EINVAL,
			"%p was reserved for %s, so cannot take a buffer of %s; reserve for that",
			addr, node_text(reservation->spec.node).s,
			node_text(buffer->home.spec.node).s);
	view = view_first((uintptr_t)addr, (uintptr_t)addr + size);
	if (view)
		return fail(-EEXIST, "%s are already mapped at %p; unmap them first",
			    size_text(view->map.size).s, view->map.addr);
	return 0;
}

static int map(void *addr, size_t size, struct berth_buffer *handle, size_t offset)
{
	struct vm_buffer *buffer;
	size_t granule;
	int ret = vm_buffer_find(handle, &buffer);

	if (ret)
		return ret;
	granule = buffer->home.traits.granule;
	if (vm_check_multiple("address", (uintptr_t)addr, granule) ||
	    vm_check_multiple("size", size, granule) ||
	    vm_check_multiple("offset", offset, granule))
		return -EINVAL;
	ret = check_address(addr, size, buffer) ?: check_part(buffer, size, offset);
	return ret ? ret : vm_views_map(addr, size, buffer, offset);
}

DEFINE_CALL(berth_vm_map, void *, addr, size_t, size, struct berth_buffer *, buffer, size_t, offset)
{
	int ret;

	vm_lock();
	ret = map(addr, size, buffer, offset);
	vm_unlock();
	return ret;
}

int vm_views_check_whole(uintptr_t start, uintptr_t end)
{
	struct view *cut = view_first(start, start + 1);

	if (!cut || cut->area.start == start) {
		cut = view_first(end - 1, end);
		if (!cut || cut->area.end == end)
			return 0;
	}
	return fail(-EINVAL, "%s at %p are part of the mapping of %s at %p; name whole mappings",
		    size_text(end - start).s, (void *)start, size_text(cut->map.size).s,
		    cut->map.addr);
}

int vm_views_drain(uintptr_t start, uintptr_t end)
{
	struct nodeset users = { 0 };
	struct view *view;
	int ret = 0;

	for_each_view(view, start, end) {
		for (size_t i = 0; i < view->nr_grants && !ret; i++)
			if (view->grants[i].access != BERTH_ACCESS_NONE)
				ret = nodeset_add(&users, view->grants[i].node);
	}
	if (!ret) {
		vm_unlock();
		ret = nodeset_drain(&users);
		vm_lock();
	}
	nodeset_clear(&users);
	return ret;
}

static int unmap_view(struct view *view)
{
	int ret = vm_view_unregister(view);

	if (!ret)
		ret = view->map.buffer->backend->unmap(&view->map);
	if (ret)
		return ret;
	view->mapped = false;
	for (size_t i = 0; i < view->nr_grants; i++)
		view->grants[i].access = BERTH_ACCESS_NONE;
	return 0;
}

/* A view that the driver will not map again is lost, though its buffer keeps the contents. */
static void map_again(uintptr_t start, uintptr_t end)
{
	struct saved_error cause;
	struct view *view;

	error_save(&cause);
	for_each_view(view, start, end) {
		if (!view->mapped)
			view->mapped = !view->map.buffer->backend->map(&view->map);
		if (view->mapped)
			vm_view_roll_back(view);
	}
	error_restore(&cause);
}

static void drop_unmapped(uintptr_t start, uintptr_t end)
{
	struct view *view;

	while ((view = view_first(start, end))) {
		start = view->area.end;
		if (view->mapped)
			continue;
		vm_areas_remove(&vm_views, &view->area);
		vm_buffer_put(view->owner);
		free(view->grants);
		free(view);
	}
}

/* One at a time: HIP mishandles an unmap that spans several mappings. */
int vm_views_unmap(uintptr_t start, uintptr_t end)
{
	struct view *view;
	int ret = 0;

	vm_areas_close(&vm_views, start, end);
	for_each_view(view, start, end) {
		vm_view_checkpoint(view);
		if (!ret)
			ret = unmap_view(view);
	}
	if (ret)
		map_again(start, end);
	drop_unmapped(start, end);
	vm_areas_open(&vm_views, start, end);
	return ret;
}

static int check_unmap(void *addr, size_t size)
{
	struct reservation *reservation;
	int ret = find_own_reservation(addr, size, &reservation);

	if (ret)
		return ret;
	if (!view_first((uintptr_t)addr, (uintptr_t)addr + size))
		return fail(-EINVAL, "nothing is mapped in the %s at %p; was it unmapped before?",
			    size_text(size).s, addr);
	return vm_views_check_whole((uintptr_t)addr, (uintptr_t)addr + size);
}

DEFINE_CALL(berth_vm_unmap, void *, addr, size_t, size)
{
	uintptr_t start = (uintptr_t)addr;
	int ret;

	vm_lock();
	ret = check_unmap(addr, size);
	if (!ret)
		ret = vm_views_drain(start, start + size);
	if (!ret)
		ret = check_unmap(addr, size);
	if (!ret)
		ret = vm_views_unmap(start, start + size);
	vm_unlock();
	return ret;
}
