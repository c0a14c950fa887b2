/* SPDX-License-Identifier: MIT */
/*
 * The program's own host memory, locked for nodes. Locks may overlap, but a
 * driver's registrations may not, so each kind of node has a set of disjoint
 * pins, which follows the locks. The list's lock covers both.
 */
#ifndef LIB_SHARE_PIN_H
#define LIB_SHARE_PIN_H

#include "lib/pool/chunk.h"
#include "lib/vm/area.h"
#include "lib/vm/nodeset.h"

struct host_lock {
	struct list link;
	uintptr_t addr; /* as given */
	size_t size;
	uintptr_t start, end; /* whole pages */
	size_t count;
	struct nodeset nodes;
};

struct pin {
	struct area area;
	struct registration *registration;
	struct nodeset granted;
};

/* By enum berth_node_kind. */
extern struct areas vm_host_pins[NR_NODE_KINDS];

static inline struct pin *pin_first(int kind, uintptr_t start, uintptr_t end)
{
	struct area *area = vm_areas_first(&vm_host_pins[kind], start, end);

	return area ? container_of(area, struct pin, area) : NULL;
}

#define for_each_pin(pin, kind, from, to) \
	for (pin = pin_first(kind, from, to); pin; pin = pin_first(kind, pin->area.end, to))

/*
 * Makes the pins of @kind in a range, which it may widen, what @locks need. A failure
 * leaves the work part done, and another call goes on from there.
 */
int vm_pins_update(int kind, const struct list *locks, uintptr_t *start, uintptr_t *end);

/* In the child of a fork(), whose copy of the memory is known to no driver. */
void vm_pins_forget(void);

#endif
