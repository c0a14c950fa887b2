/* SPDX-License-Identifier: MIT */
/*
 * A pool's addresses: ranges cut into extents, and backed by chunks as extents
 * reach them. Every call here needs the pool's lock.
 */
#ifndef LIB_HEAP_HEAP_H
#define LIB_HEAP_HEAP_H

#include "lib/heap/fit.h"
#include "lib/base/list.h"

struct range {
	struct list link; /* in pool->ranges */
	uintptr_t addr;
	size_t size;
	struct extent *first; /* NULL: out of use, but the driver has not yet taken it back */
	bool island;	      /* one chunk backs all its extents, and it goes when that does */
};

/* The bytes of a new extent that are known to be zero. */
struct zeroed {
	uintptr_t start, end;
};

/* An extent of kind EXTENT_BLOCK, not yet in the index. @size and @align are in EXTENT_STEPs. */
int heap_alloc(struct berth_pool *pool, size_t size, size_t align, struct extent **extent,
	       struct zeroed *zeroed);
/* @holes: one of its chunks may not be ready. */
void heap_free(struct berth_pool *pool, struct extent *extent, bool holes);
/* In place, or not at all. */
bool heap_resize(struct berth_pool *pool, struct extent *extent, size_t size);

/* Destroys chunks that no extent uses until @wanted bytes are back. Returns the first error. */
int heap_release_idle(struct berth_pool *pool, size_t wanted);
/* Destroys the unused island at @addr. If the driver refuses, trim tries again. */
void heap_release_island(struct berth_pool *pool, uintptr_t addr);
/* Destroys all idle chunks, and gives back ranges and records that are not in use. */
int heap_trim(struct berth_pool *pool);

/* From lib/heap/range.c, for lib/heap/heap.c. */
struct extent *extent_get(struct berth_pool *pool);
void extent_put(struct berth_pool *pool, struct extent *extent);
/* Makes sure of enough for one allocation. */
int extent_stock(struct berth_pool *pool);
void extent_drop_stock(struct berth_pool *pool);
/* Each adds a range with one free extent, which fits the request. */
int range_add(struct berth_pool *pool, size_t size, size_t align, struct extent **extent);
int range_add_island(struct berth_pool *pool, size_t size, size_t align, struct extent **extent);
/* The range has no chunk, and at most one extent, which is free. */
int range_remove(struct berth_pool *pool, struct range *range);

#endif
