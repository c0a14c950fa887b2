/* SPDX-License-Identifier: MIT */
/* The CPU's mapping of a driver buffer, inside a reserved range. */
#ifndef KFD_CPU_H
#define KFD_CPU_H

#include <berth.h>

#include "kfd/nofork.h"

/* All zeros: no access, and the range is just reserved. */
struct cpu_map {
	enum berth_access access;
	struct nofork nofork;
};

/* Maps @fd. On failure the range is still reserved. */
int kfd_cpu_map_file(struct nofork *nofork, void *addr, size_t size, int fd, uint64_t offset,
		     enum berth_access access);
/* Maps, protects or unmaps. @fd and @offset matter only if there was no access before. */
int kfd_cpu_map_set(struct cpu_map *map, void *addr, size_t size, int fd, uint64_t offset,
		    enum berth_access access);

#endif
