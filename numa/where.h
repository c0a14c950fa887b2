/* SPDX-License-Identifier: MIT */
/* Asking the kernel where pages are. */
#ifndef NUMA_WHERE_H
#define NUMA_WHERE_H

#include "numa/numa.h"

/* One entry for each node and page size that was seen, in that order. The caller frees them. */
struct page_tally {
	struct berth_pages_info *entries;
	size_t count;
	uint64_t bytes; /* The sum of the entries. It leaves out what is not mapped. */
};

/* Counts the pages of @stretches, which are ascending and apart. It faults nothing in. */
int where_count(const struct stretch *stretches, size_t count, struct page_tally *tally);

#endif
