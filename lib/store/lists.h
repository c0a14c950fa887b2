/* SPDX-License-Identifier: MIT */
/*
 * The store's lists have an entry for each block, so for small blocks they are as large as the
 * bytes that they describe. malloc() never refuses them, so they ask for room as they grow.
 */
#ifndef LIB_STORE_LISTS_H
#define LIB_STORE_LISTS_H

#include "lib/base/array.h"
#include "lib/base/error.h"

/* -ENOMEM if the host has no room for the calling thread's lists to grow by @bytes. */
int lists_check_room(size_t bytes);
/* Ends an operation, so that its lists do not count against the thread's next one. */
void lists_finish(void);

/* array_reserve() for such a list. It yields 0 or -ENOMEM. */
#define lists_reserve(items, count, capacity)                     \
	((count) < (capacity)				    ? 0 : \
	 lists_check_room(((count) + 1) * sizeof(*(items))) ?:    \
	 array_reserve(items, count, capacity)		    ? 0 : \
							      fail_no_metadata())

#endif
