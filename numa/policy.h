/* SPDX-License-Identifier: MIT */
/* The kernel's memory policies. These return a negative errno and leave the last error alone. */
#ifndef NUMA_POLICY_H
#define NUMA_POLICY_H

#include <numaif.h>

#include "numa/idset.h"

/*
 * @mode is MPOL_BIND, MPOL_PREFERRED (of any number of nodes), MPOL_INTERLEAVE, or
 * MPOL_LOCAL or MPOL_DEFAULT, which ignore @nodes. @flags are MPOL_MF_*.
 */
int policy_set(void *addr, size_t size, int mode, const struct idset *nodes, unsigned int flags);
/* Has a bound range start from node @id, and not from the faulting thread's. It needs Linux 5.17. */
void policy_set_home(void *addr, size_t size, int id);
int policy_set_thread(int mode, const struct idset *nodes);

/* Linux 6.9's, which is newer than some libnuma headers. */
#define MODE_WEIGHTED_INTERLEAVE 6

/*
 * Returns the mode of the thread's policy, or MPOL_DEFAULT if the kernel will not
 * tell. @nodes become those of @allowed that it names: none for a default or local one.
 */
int policy_of_thread(const struct idset *allowed, struct idset *nodes);
/* The nodes that the thread's cpuset allows. */
int policy_allowed(struct idset *nodes);

/* What to tell a user whose policy call gave @err. */
const char *policy_remedy(int err);

#endif
