/* SPDX-License-Identifier: MIT */
/*
 * A heap divides reserved addresses into blocks. It knows nothing of what lies
 * behind them, and asks a struct heap_source when it needs addresses or backing.
 *
 * A heap has no lock of its own. Its owner serializes all calls on it.
 */
#ifndef LIB_HEAP_HEAP_H
#define LIB_HEAP_HEAP_H

#include "lib/base/list.h"
#include "lib/heap/fit.h"

/* The size classes of slabs: every 64 bytes up to 1 KiB, then eight for each doubling. */
#define NR_CLASSES 56

/* In an extent's @asked: the heap's owner keeps more about this block, so free must ask it. */
#define BLOCK_NOTED ((size_t)1 << 63)

/* The addresses [@start, @end). */
struct interval {
	uintptr_t start, end;
};

/* Addresses that were reserved as one. */
struct range {
	struct list link; /* In heap->ranges. */
	uintptr_t addr;
	size_t size;
	struct extent *first; /* NULL: it is out of use, but the driver has not taken it back. */
	bool island;	      /* One chunk backs all its extents, and it goes when that does. */
};

struct heap {
	unsigned int slot; /* The owner's number. Slabs keep a copy, for the fast path of free. */
	bool whole_ranges; /* Each block takes a whole range. */
	size_t step;	   /* Backing comes in multiples of this. */
	size_t roomy;	   /* The source is asked before a free extent larger than this is used. */

	struct list ranges;
	size_t reserved;
	struct extent *spare_extents;
	unsigned int nr_spare_extents;

	/* Free space that a source did not admit, until heap_unpark(). */
	struct extent *parked_extents;
	struct list parked_slabs;

	struct list partial[NR_CLASSES]; /* Slabs with free slots, by class. */
	struct fit fit;
};

/*
 * What a heap asks of its owner, who embeds this in a struct of its own. @zeroed is the part of
 * the new block that is known to hold zeros. It starts empty, and an operation may set it.
 */
struct heap_source {
	/* The best fit lacks backing, is roomy or is missing. Chooses an extent, or adds a range. */
	int (*find)(struct heap_source *source, size_t size, size_t align, struct extent **extent,
		    struct interval *zeroed);
	/* Puts backing behind a new block, some of which may lack it: all of it, or none. */
	int (*back)(struct heap_source *source, uintptr_t addr, size_t size,
		    struct interval *zeroed);
	/*
	 * NULL if any free space will do. Otherwise it is asked before space is used, and returns
	 * 0, an errno, or 1 with @barred set to addresses that overlap these and are not to be used.
	 */
	int (*admit)(struct heap_source *source, uintptr_t addr, size_t size,
		     struct interval *barred);
	/* May be NULL. A block is about to be cut from the free @extent, which has holes. */
	void (*prepare)(struct heap_source *source, const struct extent *extent,
			struct interval block);
};

/* The heap is zeroed. */
void heap_init(struct heap *heap, unsigned int slot, size_t step, bool whole_ranges);

/* An extent of kind EXTENT_BLOCK, not yet in the index. @size and @align are in EXTENT_STEPs. */
int heap_alloc(struct heap *heap, struct heap_source *source, size_t size, size_t align,
	       struct extent **extent, struct interval *zeroed);
/* Cuts a block from the free @extent, in which it fits, and asks no source. */
struct extent *heap_carve(struct heap *heap, struct extent *extent, size_t size, size_t align);

/* Whether there are records for both ends of such a cut. */
static inline bool heap_can_carve(const struct heap *heap)
{
	return heap->nr_spare_extents >= 2;
}

/* @holes: part of the extent may lack backing that is ready for any block's use. */
void heap_free(struct heap *heap, struct extent *extent, bool holes);
/* Resizes in place, or not at all. */
bool heap_resize(struct heap *heap, struct heap_source *source, struct extent *extent, size_t size);
/* Makes all parked space free again. */
void heap_unpark(struct heap *heap);

/* How many of the bytes at @addr have no chunk in the index, in whole steps. */
size_t heap_missing(const struct heap *heap, uintptr_t addr, size_t size);
/* How much new backing a block would need in the free @extent. */
size_t heap_cost(const struct heap *heap, const struct extent *extent, size_t size, size_t align);
/* The smallest free extent of those that cost least, among the first @count that might fit. */
struct extent *heap_find_cheapest(struct heap *heap, size_t size, size_t align, size_t count);

/* Ranges, in range.c. */

/* Takes over the zeroed @range, for the @size reserved bytes at @addr. It has no extent yet. */
void range_attach(struct heap *heap, struct range *range, uintptr_t addr, size_t size);
/* Gives the range one free extent of @size bytes. Only a source's find() may call this. */
struct extent *range_open(struct heap *heap, struct range *range, size_t size);
/* Whether the range holds no block. */
bool range_is_unused(const struct range *range);
/* Takes the extent of an unused range away, so that nothing more is allocated there. */
void range_close(struct heap *heap, struct range *range);
/* Frees a closed range. */
void range_detach(struct heap *heap, struct range *range);

/* The stock of extent records, which lets a split or a merge go ahead without failing. */

static inline struct extent *extent_get(struct heap *heap)
{
	struct extent *extent = heap->spare_extents;

	heap->spare_extents = extent->next;
	heap->nr_spare_extents--;
	return extent;
}

static inline void extent_put(struct heap *heap, struct extent *extent)
{
	extent->next = heap->spare_extents;
	heap->spare_extents = extent;
	heap->nr_spare_extents++;
}

/* Makes sure of enough records for one allocation. */
int extent_stock(struct heap *heap);
void extent_drop_stock(struct heap *heap);

/* Walking the blocks, in walk.c. No thread may be using its cache meanwhile. */

/* A slot or an extent that is not free. */
struct heap_block {
	uintptr_t addr;
	size_t capacity;
	size_t size; /* As asked for. 0: the block is freed, but cached or waiting for a fence. */
	bool noted;
};

typedef int heap_visitor(void *data, const struct heap_block *block);

/* Both stop when @visit returns nonzero, and return that. They go by address within a range. */
int heap_walk(struct heap *heap, heap_visitor *visit, void *data);
/* Only the blocks that overlap [@start, @end), which lies in one range. */
int heap_walk_part(struct heap *heap, uintptr_t start, uintptr_t end, heap_visitor *visit,
		   void *data);
/* Visits the free extents, and the runs of free slots in unowned slabs, of at least @least bytes. */
void heap_walk_free(struct heap *heap, size_t least, void (*visit)(struct interval unused));
/* Frees every block, whatever its state. */
void heap_clear(struct heap *heap);

/* Checks the heap's records against each other and the index. -EUCLEAN names the first fault. */
int heap_validate(struct heap *heap);

/* For validators: returns -EUCLEAN from the caller unless @condition holds. */
#define CHECK(condition, addr)                                                                     \
	do {                                                                                       \
		if (!(condition))                                                                  \
			return fail(-EUCLEAN, "at %#zx, expected %s", (size_t)(addr), #condition); \
	} while (0)

#endif
