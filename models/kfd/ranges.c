// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "models/kfd/ranges.h"

static struct range *item_at(const struct ranges *ranges, size_t index)
{
	return (void *)((char *)ranges->items + index * ranges->item_size);
}

/* The index of the first item that ends after @address. */
static size_t search(const struct ranges *ranges, uint64_t address)
{
	size_t low = 0, high = ranges->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (item_at(ranges, middle)->end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void *ranges_find(const struct ranges *ranges, uint64_t start, uint64_t end)
{
	size_t index = search(ranges, start);

	if (start >= end || index == ranges->count || item_at(ranges, index)->start >= end)
		return NULL;
	return item_at(ranges, index);
}

/* Moves the items from @index on up by one, which leaves the one there twice. */
static int make_gap(struct ranges *ranges, size_t index)
{
	if (ranges->count == ranges->room) {
		size_t room = max_size(2 * ranges->room, 16);
		void *items = reallocarray(ranges->items, room, ranges->item_size);

		if (!items)
			return -ENOMEM;
		ranges->items = items;
		ranges->room = room;
	}
	memmove(item_at(ranges, index + 1), item_at(ranges, index),
		(ranges->count++ - index) * ranges->item_size);
	return 0;
}

int ranges_insert(struct ranges *ranges, const void *item)
{
	size_t index = search(ranges, ((const struct range *)item)->start);
	int err = make_gap(ranges, index);

	if (!err)
		memcpy(item_at(ranges, index), item, ranges->item_size);
	return err;
}

void ranges_delete(struct ranges *ranges, void *item)
{
	char *next = (char *)item + ranges->item_size;

	memmove(item, next, (char *)item_at(ranges, ranges->count--) - next);
}

int ranges_split(struct ranges *ranges, uint64_t address)
{
	size_t index = search(ranges, address);

	if (index == ranges->count || item_at(ranges, index)->start >= address)
		return 0;
	if (make_gap(ranges, index))
		return -ENOMEM;
	item_at(ranges, index)->end = address;
	item_at(ranges, index + 1)->start = address;
	return 0;
}

int ranges_cut(struct ranges *ranges, uint64_t start, uint64_t end)
{
	struct range *item = ranges_find(ranges, start, end);

	if (item && (ranges_split(ranges, start) || ranges_split(ranges, end)))
		return -ENOMEM;
	while ((item = ranges_find(ranges, start, end)))
		ranges_delete(ranges, item);
	return 0;
}
