// SPDX-License-Identifier: MIT
/*
 * Registrations of the program's own memory.
 *
 * Once a lock is undone its memory may be unmapped, so a part must not keep
 * covering it for a neighbour's sake. Where the driver can wait for its queues,
 * the part is cut down to what is still locked. Where it cannot, a part in use is
 * never touched; the pages that a lock only partly fills get parts of their own.
 * That is not done everywhere because CUDA will not copy across two parts.
 */
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/driver/registration.h"
#include "lib/share/locked.h"

struct areas locked_parts[NR_NODE_KINDS];

static bool can_cut_parts(int kind)
{
	return kind == BERTH_KIND_CPU || backend_of_kind(kind)->drain;
}

static bool lock_needs(const struct host_lock *lock, int kind, uintptr_t start, uintptr_t end)
{
	return lock->start < end && start < lock->end && nodeset_of_kind(&lock->nodes, kind).count;
}

static bool any_locked(const struct list *locks, int kind, const struct area *area)
{
	const struct host_lock *lock;

	list_for_each_entry(lock, locks, link)
		if (lock_needs(lock, kind, area->start, area->end))
			return true;
	return false;
}

static bool all_locked(const struct list *locks, int kind, const struct area *area)
{
	const struct host_lock *lock;
	uintptr_t reached = area->start, before;

	do {
		before = reached;
		list_for_each_entry(lock, locks, link)
			if (lock_needs(lock, kind, reached, reached + 1))
				reached = lock->end;
	} while (reached != before && reached < area->end);
	return reached >= area->end;
}

static void free_part(struct locked_part *part)
{
	nodeset_clear(&part->granted);
	free(part);
}

static int remove_part(int kind, struct locked_part *part)
{
	struct areas *set = &locked_parts[kind];
	int ret;

	vm_areas_close(set, part->area.start, part->area.end);
	ret = registration_end(&part->registration);
	if (ret) {
		vm_areas_open(set, part->area.start, part->area.end);
		return ret;
	}
	vm_areas_remove(set, &part->area);
	free_part(part);
	return 0;
}

/* Widens the range by each part that it removes. */
static int remove_stale(int kind, const struct list *locks, uintptr_t *start, uintptr_t *end)
{
	uintptr_t next = *start;
	struct locked_part *part;
	int ret = 0;

	while (!ret && (part = part_first(kind, next, *end))) {
		bool in_use = any_locked(locks, kind, &part->area);

		next = part->area.end;
		/* A new part could get another address than the one that its users have. */
		if (in_use && (!can_cut_parts(kind) || all_locked(locks, kind, &part->area) ||
			       part->registration->device_addr != part->registration->addr))
			continue;
		*start = min_size(*start, part->area.start);
		*end = max_size(*end, part->area.end);
		if (in_use)
			ret = nodeset_drain(&part->granted);
		if (!ret)
			ret = remove_part(kind, part);
	}
	return ret;
}

/* Registers as much of the @size bytes at @start as the driver takes at once. */
static int add_part(int node, uintptr_t start, size_t size, bool coarse)
{
	const struct memory_spec coarse_pages = { .grain = BERTH_GRAIN_COARSE };
	struct areas *set = &locked_parts[BERTH_NODE_KIND(node)];
	struct locked_part *part;
	int ret = vm_areas_prepare(set);

	if (ret)
		return ret;
	part = calloc(1, sizeof(*part));
	if (!part)
		return fail_no_metadata();
	ret = registration_create(node, coarse ? &coarse_pages : NULL, (void *)start, size,
				  page_size(), 0, &part->registration);
	if (ret) {
		free(part);
		return ret;
	}
	part->area = (struct area){ start, start + part->registration->size };
	part->coarse = coarse;
	vm_areas_add(set, &part->area);
	return 0;
}

/* Registers what is not yet registered of a range. */
static int fill_gaps(int node, uintptr_t start, uintptr_t end, bool coarse)
{
	while (start < end) {
		struct locked_part *next = part_first(BERTH_NODE_KIND(node), start, end);
		int ret;

		if (next && next->area.start <= start) {
			start = next->area.end;
			continue;
		}
		ret = add_part(node, start, (next ? next->area.start : end) - start, coarse);
		if (ret)
			return ret;
	}
	return 0;
}

/* A page that other data shares is never coarse, so coarse grain needs the edges set apart. */
static int cover_lock(int kind, const struct host_lock *lock)
{
	int node = nodeset_of_kind(&lock->nodes, kind).nodes[0];
	int ret = 0;

	if (!can_cut_parts(kind) && lock->addr != lock->start)
		ret = fill_gaps(node, lock->start, lock->start + page_size(), false);
	if (!ret && !can_cut_parts(kind) && lock->addr + lock->size != lock->end)
		ret = fill_gaps(node, lock->end - page_size(), lock->end, false);
	return ret ? ret :
		     fill_gaps(node, lock->start, lock->end, lock->coarse && !can_cut_parts(kind));
}

static int wanted_nodes(int kind, const struct list *locks, const struct locked_part *part,
			struct nodeset *wanted)
{
	const struct host_lock *lock;
	int ret = 0;

	list_for_each_entry(lock, locks, link) {
		if (!ret && lock_needs(lock, kind, part->area.start, part->area.end)) {
			struct nodeset some = nodeset_of_kind(&lock->nodes, kind);

			ret = nodeset_add_all(wanted, some.nodes, some.count);
		}
	}
	return ret;
}

static int set_node(struct locked_part *part, int node, enum berth_access access)
{
	const struct backend *driver = backend_of_node(node);
	bool grant = access != BERTH_ACCESS_NONE;
	int ret = grant ? nodeset_add(&part->granted, node) : 0;

	if (!ret && driver->register_access)
		ret = driver->register_access(part->registration, &node, 1, access);
	if (grant ? ret : !ret)
		nodeset_remove(&part->granted, node);
	return ret;
}

static int update_access(int kind, const struct list *locks, struct locked_part *part)
{
	struct nodeset wanted = { 0 };
	int ret = wanted_nodes(kind, locks, part, &wanted);

	for (size_t i = 0; i < wanted.count && !ret; i++)
		if (!nodeset_has(&part->granted, wanted.nodes[i]))
			ret = set_node(part, wanted.nodes[i], BERTH_ACCESS_READ_WRITE);
	for (size_t i = part->granted.count; i && !ret; i--)
		if (!nodeset_has(&wanted, part->granted.nodes[i - 1]))
			ret = set_node(part, part->granted.nodes[i - 1], BERTH_ACCESS_NONE);
	nodeset_clear(&wanted);
	return ret;
}

int locked_parts_update(int kind, const struct list *locks, uintptr_t *start, uintptr_t *end)
{
	const struct host_lock *lock;
	struct locked_part *part;
	int ret = remove_stale(kind, locks, start, end);

	list_for_each_entry(lock, locks, link)
		if (!ret && lock_needs(lock, kind, *start, *end))
			ret = cover_lock(kind, lock);
	for_each_part(part, kind, *start, *end)
		if (!ret)
			ret = update_access(kind, locks, part);
	return ret;
}

static int locate(struct endpoint *end, bool write __maybe_unused)
{
	struct area *areas[NR_NODE_KINDS];
	int found = 0;

	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++) {
		areas[kind] = vm_areas_cut(&locked_parts[kind], end);
		if (areas[kind] && areas[kind]->closed)
			return AREA_CLOSED;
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

int locked_parts_locate(struct endpoint *end, bool write)
{
	return vm_areas_locate(end, write, locate);
}

void locked_parts_unlocate(const struct endpoint *end)
{
	vm_areas_lock();
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		if (end->registrations[kind])
			vm_area_put(areas_at(&locked_parts[kind],
					     (uintptr_t)end->registrations[kind]->addr));
	vm_areas_unlock();
}

void locked_parts_forget(void)
{
	for (int kind = 0; kind < NR_NODE_KINDS; kind++) {
		struct locked_part *part;

		while ((part = part_first(kind, 0, UINTPTR_MAX))) {
			vm_areas_remove(&locked_parts[kind], &part->area);
			if (kind == BERTH_KIND_CPU)
				free(part->registration);
			free_part(part);
		}
	}
}
