/* SPDX-License-Identifier: MIT */
/* Extents, and a two-level segregated fit (TLSF) that finds a free one in constant time. */
#ifndef LIB_HEAP_FIT_H
#define LIB_HEAP_FIT_H

#include "lib/base/compiler.h"

#define EXTENT_STEP 256
#define ADDRESS_BITS 48

#define FIT_SUB_SHIFT 6
#define FIT_SUBS (1U << FIT_SUB_SHIFT)
#define FIT_LEVELS (ADDRESS_BITS - 8 - FIT_SUB_SHIFT + 2)

enum extent_kind {
	EXTENT_FREE,
	EXTENT_BLOCK,
	EXTENT_SLAB,
	EXTENT_PARKED, /* It is free but in no bin, and does not merge. */
};

/*
 * A run of a heap's addresses. It is a stable record, under the lock of the heap's
 * owner, except that readers of the index load @addr, @heap, @asked and @seq without it.
 */
struct extent {
	struct extent *next, *prev; /* by address; NULL at the ends of a range */
	uintptr_t addr;
	size_t size;
	size_t asked; /* the caller's size and BLOCK_NOTED; 0 unless the block is live */
	union {
		struct heap *heap;	  /* EXTENT_BLOCK */
		struct extent **bin_link; /* EXTENT_FREE: what points to it */
	};
	union {
		struct extent *bin_next; /* EXTENT_FREE and EXTENT_PARKED */
		struct slab *slab;	 /* EXTENT_SLAB */
	};
	uint32_t seq; /* advanced when it leaves the index */
	uint8_t kind;
	bool holes; /* EXTENT_FREE: part of it may lack a ready chunk */
};

struct fit {
	uint64_t levels;
	uint64_t subs[FIT_LEVELS];
	struct extent sink; /* takes the writes to a neighbour that is not there */
	struct extent *bins[FIT_LEVELS * FIT_SUBS];
};

static inline uintptr_t extent_end(const struct extent *extent)
{
	return extent->addr + extent->size;
}

static inline bool extent_fits(const struct extent *extent, size_t size, size_t align)
{
	return align_up(extent->addr, align) + size <= extent_end(extent);
}

void fit_insert(struct fit *fit, struct extent *extent);
void fit_remove(struct fit *fit, struct extent *extent);

/* One of the smallest that fit. NULL may overlook one that only just does. */
struct extent *fit_find(const struct fit *fit, size_t size, size_t align);

/* Every free extent from about @size up, and from the largest down. NULL ends each. */
struct extent *fit_first(const struct fit *fit, size_t size);
struct extent *fit_larger(const struct fit *fit, const struct extent *extent);
struct extent *fit_last(const struct fit *fit);
struct extent *fit_smaller(const struct fit *fit, const struct extent *extent);

#endif
