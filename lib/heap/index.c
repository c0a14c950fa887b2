// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/error.h"
#include "lib/heap/index.h"

#define PAGES_PER_CELL (INDEX_CELL / INDEX_PAGE)

struct index_leaf *index_root[(size_t)1 << (ADDRESS_BITS - INDEX_LEAF_SHIFT)];

static struct index_leaf *prepared_leaf(uintptr_t addr)
{
	return load_relaxed(&index_root[addr / INDEX_LEAF]);
}

static uint64_t page_bit(uintptr_t addr)
{
	return 1ULL << index_page(addr) % PAGES_PER_CELL;
}

int index_prepare(uintptr_t addr, size_t size)
{
	if ((addr + size - 1) >> ADDRESS_BITS)
		return fail(-ENOMEM, "address %#zx is beyond the %d bits that Berth indexes",
			    (size_t)addr, ADDRESS_BITS);
	for (size_t i = addr / INDEX_LEAF; i <= (addr + size - 1) / INDEX_LEAF; i++) {
		struct index_leaf *leaf, *none = NULL;

		if (load_acquire(&index_root[i]))
			continue;
		leaf = calloc(1, sizeof(*leaf));
		if (!leaf)
			return fail_no_metadata();
		/* Pools can share a leaf, and so race to make it. */
		if (!__atomic_compare_exchange_n(&index_root[i], &none, leaf, false,
						 __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
			free(leaf);
	}
	return 0;
}

void index_set_chunk(uintptr_t addr, size_t size, struct chunk *chunk)
{
	for (uintptr_t at = addr; at < addr + size; at += INDEX_CELL)
		store_release(&prepared_leaf(at)->chunks[index_cell(at)], chunk);
}

void index_set_slab(uintptr_t addr, size_t size, struct slab *slab)
{
	uintptr_t entry = slab ? (uintptr_t)slab | INDEX_SLAB : 0;

	for (uintptr_t at = addr; at < addr + size; at += INDEX_PAGE)
		store_release(&prepared_leaf(at)->pages[index_page(at)], entry);
}

void index_add_block(struct extent *extent)
{
	uintptr_t addr = extent->addr, end = extent_end(extent);
	struct index_leaf *leaf = prepared_leaf(addr);
	uint64_t *starts = &leaf->starts[index_cell(addr)];

	store_release(&leaf->pages[index_page(addr)], (uintptr_t)extent);
	store_release(starts, *starts | page_bit(addr));
	for (uintptr_t at = align_down(addr, INDEX_CELL) + INDEX_CELL; at < end; at += INDEX_CELL)
		store_release(&prepared_leaf(at)->covers[index_cell(at)], extent);
}

/* Its covers stay: a reader's check rejects them, and the next block overwrites them. */
void index_remove_block(struct extent *extent)
{
	struct index_leaf *leaf = prepared_leaf(extent->addr);
	uint64_t *starts = &leaf->starts[index_cell(extent->addr)];

	store_release(starts, *starts & ~page_bit(extent->addr));
	store_release(&leaf->pages[index_page(extent->addr)], 0);
	store_release(&extent->seq, extent->seq + 1);
}

struct extent *index_block_before(uintptr_t addr)
{
	struct index_leaf *leaf = index_leaf(addr);
	size_t cell = index_cell(addr);
	uintptr_t entry;
	uint64_t starts;

	if (!leaf)
		return NULL;
	starts = load_acquire(&leaf->starts[cell]) & (page_bit(addr) - 1);
	if (!starts)
		return load_acquire(&leaf->covers[cell]);
	entry = load_acquire(&leaf->pages[cell * PAGES_PER_CELL + ilog2(starts)]);
	return entry & INDEX_SLAB ? NULL : (struct extent *)entry;
}

struct chunk *index_last_chunk(uintptr_t start, uintptr_t end)
{
	uintptr_t at = align_down(end, INDEX_CELL);

	while (at >= start + INDEX_CELL) {
		struct chunk *chunk;

		at -= INDEX_CELL;
		if (!index_leaf(at)) {
			at = align_down(at, INDEX_LEAF);
			continue;
		}
		chunk = index_chunk(at);
		if (chunk)
			return chunk;
	}
	return NULL;
}
