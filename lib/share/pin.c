// SPDX-License-Identifier: MIT
/*
 * Registrations of the program's own memory.
 *
 * Once a lock is undone its memory may be unmapped, so a pin must not keep
 * covering it for a neighbour's sake. Where the driver can wait for its queues,
 * the pin is cut down to what is still locked. Where it cannot, a pin in use is
 * never touched; the pages that a lock only partly fills get pins of their own.
 * That is not done everywhere because CUDA will not copy across two pins.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/share/pin.h"

struct areas vm_host_pins[NR_NODE_KINDS];

static int cpu_register(const struct memory_spec *spec __maybe_unused, void *addr, size_t size,
			unsigned int flags __maybe_unused, struct registration **result)
{
	struct registration *registration = malloc(sizeof(*registration));
	int ret;

	if (!registration)
		return fail_no_metadata();
	if (mlock(addr, size)) {
		ret = fail(-ENOMEM, "cannot lock %s in memory: %s; raise \"ulimit -l\"",
			   size_text(size).s, errno_text(errno).s);
		munlock(addr, size);
		free(registration);
		return ret;
	}
	*registration = (struct registration){ .addr = addr, .size = size, .device_addr = addr };
	*result = registration;
	return 0;
}

/* munlock() fails where the memory is already unmapped, which has unlocked it too. */
static int cpu_unregister(struct registration *registration)
{
	munlock(registration->addr, registration->size);
	free(registration);
	return 0;
}

static const struct backend *driver_of(int kind)
{
	static const struct backend cpu = { .register_host = cpu_register,
					    .unregister_host = cpu_unregister };

	return kind == BERTH_KIND_CPU ? &cpu : backend_of_kind(kind);
}

static bool can_cut_pins(int kind)
{
	return kind == BERTH_KIND_CPU || driver_of(kind)->drain;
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

static void free_pin(struct pin *pin)
{
	nodeset_clear(&pin->granted);
	free(pin);
}

static int remove_pin(int kind, struct pin *pin)
{
	struct areas *set = &vm_host_pins[kind];
	int ret;

	vm_areas_close(set, pin->area.start, pin->area.end);
	ret = driver_of(kind)->unregister_host(pin->registration);
	if (ret) {
		vm_areas_open(set, pin->area.start, pin->area.end);
		return ret;
	}
	vm_areas_remove(set, &pin->area);
	free_pin(pin);
	return 0;
}

/* Widens the range by each pin that it removes. */
static int remove_stale(int kind, const struct list *locks, uintptr_t *start, uintptr_t *end)
{
	uintptr_t next = *start;
	struct pin *pin;
	int ret = 0;

	while (!ret && (pin = pin_first(kind, next, *end))) {
		bool in_use = any_locked(locks, kind, &pin->area);

		next = pin->area.end;
		/* A new pin could get another address than the one that its users have. */
		if (in_use && (!can_cut_pins(kind) || all_locked(locks, kind, &pin->area) ||
			       pin->registration->device_addr != pin->registration->addr))
			continue;
		*start = min_size(*start, pin->area.start);
		*end = max_size(*end, pin->area.end);
		if (in_use)
			ret = nodeset_drain(&pin->granted);
		if (!ret)
			ret = remove_pin(kind, pin);
	}
	return ret;
}

static int add_pin(int node, uintptr_t start, size_t size)
{
	struct memory_spec spec = { .node = node, .memory = BERTH_MEMORY_HOST };
	int kind = BERTH_NODE_KIND(node);
	struct pin *pin;
	int ret = vm_areas_prepare(&vm_host_pins[kind]);

	if (ret)
		return ret;
	pin = malloc(sizeof(*pin));
	if (!pin)
		return fail_no_metadata();
	*pin = (struct pin){ .area = { start, start + size } };
	ret = driver_of(kind)->register_host(&spec, (void *)start, size, 0, &pin->registration);
	if (ret)
		free(pin);
	else
		vm_areas_add(&vm_host_pins[kind], &pin->area);
	return ret;
}

/* Pins what is not yet pinned of a range, in pieces as large as the driver takes. */
static int fill_gaps(int node, uintptr_t start, uintptr_t end)
{
	size_t largest = SIZE_MAX;

	while (start < end) {
		struct pin *next = pin_first(BERTH_NODE_KIND(node), start, end);
		size_t size;
		int ret;

		if (next && next->area.start <= start) {
			start = next->area.end;
			continue;
		}
		size = min_size((next ? next->area.start : end) - start, largest);
		ret = add_pin(node, start, size);
		if (ret == -E2BIG && size > page_size())
			largest = (size_t)1 << ilog2(size - 1);
		else if (ret)
			return ret;
	}
	return 0;
}

static int cover_lock(int kind, const struct host_lock *lock)
{
	int node = nodeset_of_kind(&lock->nodes, kind).nodes[0];
	int ret = 0;

	if (!can_cut_pins(kind) && lock->addr != lock->start)
		ret = fill_gaps(node, lock->start, lock->start + page_size());
	if (!ret && !can_cut_pins(kind) && lock->addr + lock->size != lock->end)
		ret = fill_gaps(node, lock->end - page_size(), lock->end);
	return ret ? ret : fill_gaps(node, lock->start, lock->end);
}

static int wanted_nodes(int kind, const struct list *locks, const struct pin *pin,
			struct nodeset *wanted)
{
	const struct host_lock *lock;
	int ret = 0;

	list_for_each_entry(lock, locks, link) {
		if (!ret && lock_needs(lock, kind, pin->area.start, pin->area.end)) {
			struct nodeset some = nodeset_of_kind(&lock->nodes, kind);

			ret = nodeset_add_all(wanted, some.nodes, some.count);
		}
	}
	return ret;
}

static int set_node(struct pin *pin, int node, enum berth_access access)
{
	const struct backend *driver = driver_of(BERTH_NODE_KIND(node));
	bool grant = access != BERTH_ACCESS_NONE;
	int ret = grant ? nodeset_add(&pin->granted, node) : 0;

	if (!ret && driver->register_access)
		ret = driver->register_access(pin->registration, &node, 1, access);
	if (grant ? ret : !ret)
		nodeset_remove(&pin->granted, node);
	return ret;
}

static int update_access(int kind, const struct list *locks, struct pin *pin)
{
	struct nodeset wanted = { 0 };
	int ret = wanted_nodes(kind, locks, pin, &wanted);

	for (size_t i = 0; i < wanted.count && !ret; i++)
		if (!nodeset_has(&pin->granted, wanted.nodes[i]))
			ret = set_node(pin, wanted.nodes[i], BERTH_ACCESS_READ_WRITE);
	for (size_t i = pin->granted.count; i && !ret; i--)
		if (!nodeset_has(&wanted, pin->granted.nodes[i - 1]))
			ret = set_node(pin, pin->granted.nodes[i - 1], BERTH_ACCESS_NONE);
	nodeset_clear(&wanted);
	return ret;
}

int vm_pins_update(int kind, const struct list *locks, uintptr_t *start, uintptr_t *end)
{
	const struct host_lock *lock;
	struct pin *pin;
	int ret = remove_stale(kind, locks, start, end);

	list_for_each_entry(lock, locks, link)
		if (!ret && lock_needs(lock, kind, *start, *end))
			ret = cover_lock(kind, lock);
	for_each_pin(pin, kind, *start, *end)
		if (!ret)
			ret = update_access(kind, locks, pin);
	return ret;
}

void vm_pins_forget(void)
{
	for (int kind = 0; kind < NR_NODE_KINDS; kind++) {
		struct pin *pin;

		while ((pin = pin_first(kind, 0, UINTPTR_MAX))) {
			vm_areas_remove(&vm_host_pins[kind], &pin->area);
			if (kind == BERTH_KIND_CPU)
				free(pin->registration);
			free_pin(pin);
		}
	}
}
