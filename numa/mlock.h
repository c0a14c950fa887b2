/* SPDX-License-Identifier: MIT */
/* Operations of struct backend. */
#ifndef NUMA_MLOCK_H
#define NUMA_MLOCK_H

#include "numa/numa.h"

int host_register(const struct memory_spec *spec, void *addr, size_t size, unsigned int flags,
		  struct registration **registration);
int host_unregister(struct registration *registration);

#endif
