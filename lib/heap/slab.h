/* SPDX-License-Identifier: MIT */
/* Slabs: extents cut into equal slots, for blocks of up to 32 KiB. */
#ifndef LIB_HEAP_SLAB_H
#define LIB_HEAP_SLAB_H

#include "lib/heap/heap.h"
#include "lib/heap/index.h"

#define SMALL_MAX INDEX_PAGE
#define SMALL_STEP 64
/* Above 1 KiB there are eight classes for each doubling. */
#define CLASS_SHIFT 3
#define SLOTS_MAX 1024
/* Above the slabs, extents are rounded up to such classes too, so that they can be cached. */
#define MEDIUM_DOUBLINGS 3
#define MEDIUM_MAX (SMALL_MAX << MEDIUM_DOUBLINGS)

/* In a slot's state: the same as BLOCK_NOTED. */
#define SLOT_NOTED (1U << 31)
#define RECIPROCAL_SHIFT 40

/*
 * A stable record that keeps its class. Under the lock of the heap's owner, except that
 * readers of the index load the first line, and a slot's state is its holder's.
 */
struct slab {
	void *stable_link;
	uintptr_t addr;
	struct heap *heap;
	uint64_t reciprocal; /* Dividing by @size is multiplying by this. */
	uint32_t size;
	uint32_t nr_slots;
	uint32_t size_class;
	uint32_t heap_slot; /* A copy of heap->slot saves free a load. */

	/* In heap->partial if it has free slots and no thread's cache is filling from it. */
	struct list link __cacheline_aligned;
	struct extent *extent;
	uint32_t nr_free;
	bool owned;
	uint64_t free_map[SLOTS_MAX / 64];

	/* The caller's size and SLOT_NOTED; 0 unless the block is live. */
	uint32_t states[] __cacheline_aligned;
};

/* A slot out of its slab's free map. */
struct slot {
	void *ptr;
	uint32_t *state;
};

/* It fills the table the first time, and must come before a heap's first block. */
void size_classes_init(void);
extern uint8_t size_classes[SMALL_MAX / SMALL_STEP] __attribute__((visibility("hidden")));

/*
 * The class for a block whose last byte, once rounded up to its alignment, is
 * at offset @last. The slots of that class all have that alignment.
 */
static inline unsigned int class_of(size_t last)
{
	return size_classes[last / SMALL_STEP];
}

/* The size of the extent for a block of @size that gets no slot. */
static inline size_t extent_size_for(size_t size)
{
	/* The index needs blocks that share a cell to be a page long. */
	size = max_size(size, INDEX_PAGE);
	return align_up(size, size <= MEDIUM_MAX ? (size_t)1 << (ilog2(size - 1) - CLASS_SHIFT) :
						   EXTENT_STEP);
}

static inline struct slab *entry_slab(uintptr_t entry)
{
	return (struct slab *)(entry - INDEX_SLAB);
}

/* Not below slab->nr_slots for an @offset past the slots, if it is below 2^30. */
static inline size_t slab_slot(const struct slab *slab, size_t offset)
{
	return offset * slab->reciprocal >> RECIPROCAL_SHIFT;
}

/* Under the lock of the heap's owner. A slot that is cached or behind a fence is not free. */
static inline bool slab_slot_is_free(const struct slab *slab, size_t index)
{
	return slab->free_map[index / 64] >> index % 64 & 1;
}

size_t class_size(unsigned int size_class);

/* The calls below need the lock of the heap's owner. */

/*
 * Takes 1 to @count slots and returns how many, or an errno. They come from
 * *@owned, which it replaces as needed: slots of one thread then lie together,
 * and threads do not share the cache lines of their states.
 */
int slab_take(struct heap *heap, struct heap_source *source, unsigned int size_class,
	      struct slab **owned, struct slot *slots, unsigned int count);
void slab_disown(struct heap *heap, struct slab **owned);
/* Frees the slab too, if that empties it and nobody owns it. */
void slab_give(struct heap *heap, void *ptr);
/* Whatever its slots hold. */
void slab_destroy(struct heap *heap, struct slab *slab);

#endif
