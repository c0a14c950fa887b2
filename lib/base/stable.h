/* SPDX-License-Identifier: MIT */
/*
 * Records that are reused but never freed, and never change their type. The
 * index has no lock, so a reader may hold a stale pointer; it then reads a
 * record that fails its checks, rather than freed memory.
 */
#ifndef LIB_BASE_STABLE_H
#define LIB_BASE_STABLE_H

#include <stddef.h>

/* One for each type, zeroed. An unused record's first pointer links it here. */
struct stable_list {
	void *first;
};

/* Aligned to a cache line. Zeroed if it is new, else as it was put; NULL without memory. */
void *stable_get(struct stable_list *list, size_t size);
void stable_put(struct stable_list *list, void *record);

#endif
