/* SPDX-License-Identifier: MIT */
/* Asking the kernel where pages are. */
#ifndef NUMA_WHERE_H
#define NUMA_WHERE_H

#include "numa/numa.h"

/* One entry for each node and page size that was seen, in that order. The caller frees them. */
struct tally {
	struct berth_pages_info *entries;
	size_t count;
	uint64_t bytes; /* their sum: less than was asked about if some is not mapped */
};

/* @stretches are ascending and apart. It faults nothing in. */
int where_count(const struct stretch *stretches, size_t count, struct tally *tally);

#endif
