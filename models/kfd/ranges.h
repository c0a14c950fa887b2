/* SPDX-License-Identifier: MIT */
/* Address ranges that do not overlap, in a sorted array. A change moves the items. */
#ifndef MODELS_KFD_RANGES_H
#define MODELS_KFD_RANGES_H

#include "lib/base/compiler.h"

/* The first member of an item. */
struct range {
	uint64_t start, end;
};

struct ranges {
	size_t item_size, count, room;
	void *items;
};

#define RANGES_OF(type) ((struct ranges){ .item_size = sizeof(type) })

/* The first item that overlaps @start to @end, or NULL. */
void *ranges_find(const struct ranges *ranges, uint64_t start, uint64_t end);
/* Copies @item in. The caller has seen that its place is free. */
int ranges_insert(struct ranges *ranges, const void *item);
void ranges_delete(struct ranges *ranges, void *item);
/* Makes two of the item that lies across @address, if one does. */
int ranges_split(struct ranges *ranges, uint64_t address);
int ranges_cut(struct ranges *ranges, uint64_t start, uint64_t end);

#endif
