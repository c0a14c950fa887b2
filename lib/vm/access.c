// SPDX-License-Identifier: MIT
/*
 * Which nodes may use a view. A buffer's own back end grants that, except that
 * a GPU reaches a host buffer by registering its pages, which must be writable.
 */
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/driver/nodeset.h"
#include "lib/driver/registration.h"
#include "lib/vm/vm.h"

static struct grant *find_grant(const struct view *view, int node)
{
	for (size_t i = 0; i < view->nr_grants; i++)
		if (nodes_alike(view->grants[i].node, node))
			return &view->grants[i];
	return NULL;
}

enum berth_access vm_view_access(const struct view *view, int node)
{
	const struct grant *grant = find_grant(view, node);

	return grant ? grant->access : BERTH_ACCESS_NONE;
}

static int add_grant(struct view *view, int node)
{
	struct grant *grants;

	if (find_grant(view, node))
		return 0;
	grants = reallocarray(view->grants, view->nr_grants + 1, sizeof(*grants));
	if (!grants)
		return fail_no_metadata();
	grants[view->nr_grants++] = (struct grant){ node };
	view->grants = grants;
	return 0;
}

static bool kind_has_access(const struct view *view, int kind)
{
	for (size_t i = 0; i < view->nr_grants; i++)
		if (BERTH_NODE_KIND(view->grants[i].node) == kind && view->grants[i].access)
			return true;
	return false;
}

static int unregister(struct view *view, int kind)
{
	int ret;

	if (!view->registrations[kind])
		return 0;
	ret = registration_end(&view->registrations[kind]);
	if (ret)
		return ret;
	for (size_t i = 0; i < view->nr_grants; i++)
		if (BERTH_NODE_KIND(view->grants[i].node) == kind)
			view->grants[i].access = BERTH_ACCESS_NONE;
	return 0;
}

int vm_view_unregister(struct view *view)
{
	int ret = 0;

	for (int kind = 0; kind < NR_NODE_KINDS && !ret; kind++)
		ret = unregister(view, kind);
	return ret;
}

static int unregister_unused(struct view *view)
{
	int ret = 0;

	for (int kind = 0; kind < NR_NODE_KINDS && !ret; kind++)
		if (!kind_has_access(view, kind))
			ret = unregister(view, kind);
	return ret;
}

static int set_by_registration(struct view *view, const struct nodeset *gpus,
			       enum berth_access access)
{
	int node = gpus->nodes[0], kind = BERTH_NODE_KIND(node);

	if (!view->registrations[kind] && access == BERTH_ACCESS_NONE)
		return 0;
	if (vm_view_access(view, BERTH_CPU(0)) != BERTH_ACCESS_READ_WRITE)
		return fail(
			-EOPNOTSUPP,
			"%s reaches a CPU node's buffer only while the CPU may write to it; grant that too, or create it on the GPU as BERTH_MEMORY_HOST",
			node_text(node).s);
	return registration_grant(&view->registrations[kind], &view->owner->home.spec, &view->map,
				  gpus->nodes, gpus->count, access);
}

static int set_for_cpu(struct view *view, const struct nodeset *cpu, enum berth_access access)
{
	int ret = unregister_unused(view);

	if (ret)
		return ret;
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		if (view->registrations[kind] && access != BERTH_ACCESS_READ_WRITE)
			return fail(
				-EOPNOTSUPP,
				"a GPU uses the host buffer at %p, which must stay writable for it; take the GPU's access first",
				view->map.addr);
	return view->map.buffer->backend->set_access(&view->map, cpu->nodes, 1, access);
}

/* The nodes in @some are all of one kind, and each has a grant in the view already. */
static int set_for_kind(struct view *view, const struct nodeset *some, enum berth_access access)
{
	const struct backend *owner = view->map.buffer->backend;
	int node = some->nodes[0];
	int ret = 0;

	if (node_is_cpu(node))
		ret = set_for_cpu(view, some, access);
	else if (owner == backend_of_node(node))
		ret = owner->set_access(&view->map, some->nodes, some->count, access);
	else if (backend_is_host(owner))
		ret = set_by_registration(view, some, access);
	else if (access != BERTH_ACCESS_NONE)
		ret = fail(-EOPNOTSUPP, "%s cannot reach a buffer of %s; use berth_copy",
			   node_text(node).s, node_text(view->owner->home.spec.node).s);
	for (size_t i = 0; i < some->count && !ret; i++)
		find_grant(view, some->nodes[i])->access = access;
	return ret;
}

static int set_for_view(struct view *view, const struct nodeset *set, enum berth_access access)
{
	int ret = 0;

	for (size_t i = 0; i < set->count && !ret; i++)
		ret = add_grant(view, set->nodes[i]);
	/* The CPU gains write access before GPUs register the pages, and loses it after. */
	for (int i = 0; i < NR_NODE_KINDS && !ret; i++) {
		int kind = access == BERTH_ACCESS_READ_WRITE ? i : NR_NODE_KINDS - 1 - i;
		struct nodeset some = nodeset_of_kind(set, kind);

		if (some.count)
			ret = set_for_kind(view, &some, access);
	}
	return ret ? ret : unregister_unused(view);
}

void vm_view_checkpoint(struct view *view)
{
	for (size_t i = 0; i < view->nr_grants; i++)
		view->grants[i].before = view->grants[i].access;
}

static void roll_back_grant(struct view *view, struct grant *grant)
{
	if (grant && grant->access != grant->before)
		set_for_kind(view, &(struct nodeset){ &grant->node, 1 }, grant->before);
}

void vm_view_roll_back(struct view *view)
{
	struct grant *cpu = find_grant(view, BERTH_CPU(0));

	if (cpu && cpu->before == BERTH_ACCESS_READ_WRITE)
		roll_back_grant(view, cpu);
	for (size_t i = 0; i < view->nr_grants; i++)
		if (&view->grants[i] != cpu)
			roll_back_grant(view, &view->grants[i]);
	unregister_unused(view);
	roll_back_grant(view, cpu);
}

int vm_views_set_access(uintptr_t start, uintptr_t end, const int *nodes, size_t count,
			enum berth_access access)
{
	struct nodeset set = { 0 };
	struct saved_error cause;
	struct view *view;
	int ret = nodeset_add_all(&set, nodes, count);

	vm_areas_close(&vm_views, start, end);
	for_each_view(view, start, end) {
		vm_view_checkpoint(view);
		if (!ret)
			ret = set_for_view(view, &set, access);
	}
	if (ret) {
		error_save(&cause);
		for_each_view(view, start, end)
			vm_view_roll_back(view);
		error_restore(&cause);
	}
	vm_areas_open(&vm_views, start, end);
	nodeset_clear(&set);
	return ret;
}

static int check_no_hole(uintptr_t start, uintptr_t end)
{
	struct view *view;

	while (start < end && (view = view_first(start, start + 1)))
		start = view->area.end;
	if (start < end)
		return fail(-EINVAL, "nothing is mapped at %p; call berth_vm_map first",
			    (void *)start);
	return 0;
}

static int set_access(void *addr, size_t size, const int *nodes, size_t count,
		      enum berth_access access)
{
	uintptr_t start = (uintptr_t)addr, end = start + size;
	struct reservation *reservation;
	int ret = vm_reservation_find(addr, size, &reservation);

	if (ret)
		return ret;
	if (reservation->imported) {
		start = reservation->area.start;
		end = reservation->area.end;
	}
	ret = check_no_hole(start, end);
	if (!ret)
		ret = vm_views_check_whole(start, end);
	return ret ? ret : vm_views_set_access(start, end, nodes, count, access);
}

DEFINE_CALL(berth_vm_set_access, void *, addr, size_t, size, const int *, nodes, size_t, count,
	    enum berth_access, access)
{
	int ret;

	if ((unsigned int)access > BERTH_ACCESS_READ_WRITE)
		return fail(-EINVAL, "unknown access %d; use a BERTH_ACCESS_* value", (int)access);
	ret = nodes_open(nodes, count);
	if (ret)
		return ret;
	vm_lock();
	ret = set_access(addr, size, nodes, count, access);
	vm_unlock();
	return ret;
}

DEFINE_CALL(berth_vm_get_access, const void *, addr, int, node, enum berth_access *, access)
{
	struct reservation *reservation;
	struct view *view;
	int ret;

	if (!access)
		return fail(-EINVAL, "berth_vm_get_access needs a place for the answer");
	ret = nodes_open(&node, 1);
	if (ret)
		return ret;
	vm_lock();
	ret = vm_reservation_find(addr, 1, &reservation);
	if (!ret) {
		view = view_first((uintptr_t)addr, (uintptr_t)addr + 1);
		*access = view ? vm_view_access(view, node) : BERTH_ACCESS_NONE;
	}
	vm_unlock();
	return ret;
}
