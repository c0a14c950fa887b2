/* SPDX-License-Identifier: MIT */
/*
 * The program's own host memory, locked for nodes. Locks may overlap, but a
 * driver's registrations may not, so each kind of node has a set of disjoint
 * parts, which follows the locks. The list's lock covers both.
 */
#ifndef LIB_SHARE_LOCKED_H
#define LIB_SHARE_LOCKED_H

#include "lib/base/list.h"
#include "lib/driver/nodeset.h"
#include "lib/vm/area.h"

struct host_lock {
	struct list link;
	uintptr_t addr; /* With @size, the range as the caller gave it. */
	size_t size;
	uintptr_t start, end; /* That range, widened to whole pages. */
	size_t count;	      /* How many unlocks it takes to end the lock. */
	bool coarse;	      /* Every call for this range would accept coarse grain. */
	struct nodeset nodes;
};

struct locked_part {
	struct area area;
	struct registration *registration;
	struct nodeset granted;
	bool coarse;
};

/* The registered parts, for each enum berth_node_kind. */
extern struct areas locked_parts[NR_NODE_KINDS];

static inline struct locked_part *part_first(int kind, uintptr_t start, uintptr_t end)
{
	struct area *area = vm_areas_first(&locked_parts[kind], start, end);

	return area ? container_of(area, struct locked_part, area) : NULL;
}

#define for_each_part(part, kind, from, to) \
	for (part = part_first(kind, from, to); part; part = part_first(kind, part->area.end, to))

/*
 * Brings the parts of @kind in a range into line with @locks, and may widen the range. A failure
 * leaves the work part done, and another call goes on from there.
 */
int locked_parts_update(int kind, const struct list *locks, uintptr_t *start, uintptr_t *end);

/* Operations of struct pool_events: a copy of locked memory uses its registrations. */
int locked_parts_locate(struct endpoint *end, bool write);
void locked_parts_unlocate(const struct endpoint *end);

/* In the child of a fork(), whose copy of the memory is known to no driver. */
void locked_parts_forget(void);

#endif
