/* SPDX-License-Identifier: MIT */
/* Ordinary reserved addresses: PROT_NONE, and backed by nothing. */
#ifndef LIB_BASE_ADDRESSES_H
#define LIB_BASE_ADDRESSES_H

#include <sys/types.h>

#include "lib/base/compiler.h"

size_t page_size(void);
/* For what cannot be probed without harm. @version is such as "6.12.43". */
bool kernel_is_at_least(const char *version);

/* The process's "ulimit -v" in bytes, or SIZE_MAX. */
size_t addresses_limit(void);

/* @hint may be NULL, and may be ignored. @align is a power of two. */
int addresses_reserve(size_t size, size_t align, void *hint, void **addr);
/* Reserves a whole number of @periods away from @like. Without room for that, it only aligns. */
int addresses_reserve_in_phase(size_t size, size_t align, void *like, size_t period, void **addr);
int addresses_free(void *addr, size_t size);
/* Frees private pages without fail, though their addresses may stay taken. @size may be 0. */
void addresses_drop(void *addr, size_t size);
/* Drops whatever is mapped in the range, with no moment at which it is unreserved. */
int addresses_reset(void *addr, size_t size);
/* Reserves a range that fork() left out of this child. One that is still mapped stays as it is. */
void addresses_fill_hole(void *addr, size_t size);

/*
 * A call that maps over a reservation may fail after the kernel has unmapped that, and another
 * thread's mapping may land in the hole. Such addresses are lost until that mapping has gone:
 * nothing here maps over them or unmaps them. This gives -ENOMEM if any of the range is lost.
 */
int addresses_check(void *addr, size_t size);
/* Puts a PROT_NONE mapping over a reservation, as mmap() would. It sets no last error. */
int addresses_map(void *addr, size_t size, int flags, int fd, off_t offset);

/*
 * Moves the pages at @from onto the reserved range at @to, where each appears with its contents
 * in one step, and frees @from. After a failure @to is empty, and the pages are gone.
 */
int addresses_move(void *from, void *to, size_t size, size_t page);
/* Whether this kernel can do that with explicit huge pages, which came in Linux 5.16. */
bool addresses_move_huge_pages(void);

#endif
