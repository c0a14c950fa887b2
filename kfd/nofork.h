/* SPDX-License-Identifier: MIT */
/*
 * Mappings that fork() must not copy. A child's copy of a device mapping would
 * keep the buffer from going back to the driver, and sharing host pages with a
 * child pauses all of the parent's queues. In the child the range stays
 * reserved, and faults.
 */
#ifndef KFD_NOFORK_H
#define KFD_NOFORK_H

#include "lib/base/list.h"

/* All zeros when not in use. */
struct nofork {
	struct list link;
	void *addr;
	size_t size;
};

int kfd_nofork_add(struct nofork *range, void *addr, size_t size);
/* Forgets a range whose mapping is gone. Harmless if it is not in use. */
void kfd_nofork_del(struct nofork *range);
/* The same for a mapping that stays, and that children get again. */
void kfd_nofork_undo(struct nofork *range);

#endif
