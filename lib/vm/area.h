/* SPDX-License-Identifier: MIT */
/*
 * Sorted sets of disjoint address ranges, which copies look into while they change.
 *
 * A thread that changes a set holds its owner's lock, also across driver calls,
 * and reads the set freely. Copies never take that lock, so a slow
 * driver call does not stall them. They read under vm_areas_lock(), which is brief.
 */
#ifndef LIB_VM_AREA_H
#define LIB_VM_AREA_H

#include "lib/driver/transfer.h"

struct area {
	uintptr_t start, end;
	unsigned int users; /* copies in progress */
	unsigned int epoch; /* process_epoch() when @users was counted */
	bool closed;	    /* it is being changed, so copies wait */
};

/* Starts zeroed. */
struct areas {
	struct area **items;
	size_t count, capacity;
};

/* The index of the first area that ends after @addr, or set->count. */
size_t vm_areas_from(const struct areas *set, uintptr_t addr);
/* The first area that overlaps [@start, @end), or NULL. */
struct area *vm_areas_first(const struct areas *set, uintptr_t start, uintptr_t end);

static inline struct area *areas_at(const struct areas *set, uintptr_t addr)
{
	return vm_areas_first(set, addr, addr + 1);
}

/* For the thread that changes the set. */

/* Makes sure that the next vm_areas_add() has capacity. */
int vm_areas_prepare(struct areas *set);
void vm_areas_add(struct areas *set, struct area *area);
void vm_areas_remove(struct areas *set, struct area *area);
/* Waits until no copy uses an area in the range, and keeps new ones out until it is opened. */
void vm_areas_close(struct areas *set, uintptr_t start, uintptr_t end);
void vm_areas_open(struct areas *set, uintptr_t start, uintptr_t end);

/* For copies. */

/* From @locate: an area is being changed, so it must look again later. */
#define AREA_CLOSED 2

/* The locate() of struct pool_events: runs @locate under vm_areas_lock() until no area is closed. */
int vm_areas_locate(struct endpoint *end, bool write,
		    int (*locate)(struct endpoint *end, bool write));

void vm_areas_lock(void);
void vm_areas_unlock(void);

/* The calls below need vm_areas_lock(). */

/* The area that holds the start of @end, if any. It cuts @end short at the next border. */
struct area *vm_areas_cut(const struct areas *set, struct endpoint *end);
void vm_area_get(struct area *area);
void vm_area_put(struct area *area);

#endif
