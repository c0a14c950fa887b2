/* SPDX-License-Identifier: MIT */
/*
 * The process-wide index from an address to its slab, block and chunk.
 *
 * A leaf covers 1 GiB in cells of 2 MiB, each of 64 pages. A cell belongs to
 * one heap and is written under its owner's lock. Readers take no lock, and
 * what they find may be stale, so they check it against the record itself.
 *
 * A slab fills whole pages and is entered in each. A larger block is at least
 * a page long, so no two start in one page. It is entered in the page where it
 * starts, and once in each further cell, which keeps a large block cheap.
 */
#ifndef LIB_HEAP_INDEX_H
#define LIB_HEAP_INDEX_H

#include "lib/heap/fit.h"

#define INDEX_PAGE_SHIFT 15
#define INDEX_CELL_SHIFT 21
#define INDEX_LEAF_SHIFT 30
#define INDEX_PAGE ((size_t)1 << INDEX_PAGE_SHIFT)
#define INDEX_CELL ((size_t)1 << INDEX_CELL_SHIFT)
#define INDEX_LEAF ((size_t)1 << INDEX_LEAF_SHIFT)

/* Tags a page's entry as a struct slab; else it is a struct extent, or 0. */
#define INDEX_SLAB 1

struct index_leaf {
	uintptr_t pages[INDEX_LEAF / INDEX_PAGE];
	uint64_t starts[INDEX_LEAF / INDEX_CELL];	/* the pages in which a block starts */
	struct extent *covers[INDEX_LEAF / INDEX_CELL]; /* last to reach into the cell from below */
	struct chunk *chunks[INDEX_LEAF / INDEX_CELL];
};

extern struct index_leaf *index_root[(size_t)1 << (ADDRESS_BITS - INDEX_LEAF_SHIFT)]
	__attribute__((visibility("hidden")));

static inline size_t index_page(uintptr_t addr)
{
	return addr % INDEX_LEAF / INDEX_PAGE;
}

static inline size_t index_cell(uintptr_t addr)
{
	return addr % INDEX_LEAF / INDEX_CELL;
}

static inline struct index_leaf *index_leaf(uintptr_t addr)
{
	if (unlikely(addr >> ADDRESS_BITS))
		return NULL;
	return load_acquire(&index_root[addr / INDEX_LEAF]);
}

static inline uintptr_t index_entry(uintptr_t addr)
{
	struct index_leaf *leaf = index_leaf(addr);

	return likely(leaf) ? load_acquire(&leaf->pages[index_page(addr)]) : 0;
}

static inline struct chunk *index_chunk(uintptr_t addr)
{
	struct index_leaf *leaf = index_leaf(addr);

	return leaf ? load_acquire(&leaf->chunks[index_cell(addr)]) : NULL;
}

/* Makes the leaves for a range. The calls that enter something need them. */
int index_prepare(uintptr_t addr, size_t size);

/* NULL takes the chunk or slab out. */
void index_set_chunk(uintptr_t addr, size_t size, struct chunk *chunk);
void index_set_slab(uintptr_t addr, size_t size, struct slab *slab);
/* Again after the block has grown. */
void index_add_block(struct extent *extent);
void index_remove_block(struct extent *extent);

/* The only block that can hold @addr among those that start in an earlier page, or NULL. */
struct extent *index_block_before(uintptr_t addr);

/* The chunk in the highest cell that lies wholly in [@start, @end) and has one, or NULL. */
struct chunk *index_last_chunk(uintptr_t start, uintptr_t end);

#endif
