/* SPDX-License-Identifier: MIT */
/* The kernel's memory policies. These return a negative errno and leave the last error alone. */
#ifndef NUMA_POLICY_H
#define NUMA_POLICY_H

#include <numaif.h>

#include "numa/idset.h"

/*
 * @mode is MPOL_BIND, MPOL_PREFERRED (of any number of nodes), MPOL_INTERLEAVE or
 * MPOL_LOCAL, which ignores @nodes. @flags are MPOL_MF_*.
 */
int policy_set(void *addr, size_t size, int mode, const struct idset *nodes, unsigned int flags);
int policy_set_thread(int mode, const struct idset *nodes);

/* The nodes that the thread's policy names: none if it is the default or local. */
int policy_thread_nodes(struct idset *nodes);
/* The nodes that the thread's cpuset allows. */
int policy_allowed(struct idset *nodes);

/* What to tell a user whose policy call gave @err. */
const char *policy_remedy(int err);

#endif
