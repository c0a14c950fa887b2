/* SPDX-License-Identifier: MIT */
/*
 * What the page tables say of this process's pages. mincore() is no substitute: systemd's usual
 * filter kills its caller, and it does not tell whether a write needs a new page.
 */
#ifndef NUMA_PAGEMAP_H
#define NUMA_PAGEMAP_H

#include "lib/base/compiler.h"

/* Bits of an entry. The shared page of zeros, and a page shared with a child, have only the first. */
#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_FILE (1ULL << 61)
#define PAGEMAP_EXCLUSIVE (1ULL << 56)

/* Returns a descriptor of /proc/self/pagemap, or -1. */
int pagemap_descriptor(void);
/* Reads an entry for each of @count base pages from @addr on. Returns how many it got. */
size_t pagemap_read(int fd, uintptr_t addr, uint64_t *entries, size_t count);

/* These two count every page of which the kernel does not tell. */

size_t pagemap_absent_bytes(const void *addr, size_t size);
/* What a write to all of this private memory takes: all but the pages that the process has to itself. */
size_t pagemap_unowned_bytes(const void *addr, size_t size);

#endif
