/* SPDX-License-Identifier: MIT */
/* Blocks, whether slots or extents: finding them, and their life under the pool's lock. */
#ifndef LIB_POOL_BLOCK_H
#define LIB_POOL_BLOCK_H

#include "lib/pool/shortage.h"

#define BLOCK_MAX ((size_t)1 << (ADDRESS_BITS - 2))

/* A description of a block, valid until the block is released. */
struct block {
	uintptr_t addr;
	size_t size; /* as asked for */
	struct pool *pool;
	struct extent *extent; /* or NULL, and then: */
	struct slab *slab;
	uint32_t *state;
	bool noted;
};

/* A node on which a block's residency differs, or may differ, from its pool's. */
struct override {
	int node;
	enum berth_access access;
};

/* What few blocks have. It goes when its block is released. */
struct note {
	struct note *next;
	uintptr_t addr;
	struct override *overrides;
	size_t nr_overrides;
	unsigned int exports; /* These are counted in pool->exports too. */
	bool captured;	      /* A graph may use the block, so free must not release it. */
	bool sparse;
	bool has_file; /* It was loaded or stored, so its free should let go of the file. */
	bool sealed;
	uint64_t seal_serial; /* The pool's, once this seal was made. */
	bool has_checksum;
	uint64_t checksum; /* Of a sealed block, under BERTH_VERIFY_SEALS. */
	size_t committed;  /* Of a sparse block. Only these bytes count as live. */
};

static inline size_t block_capacity(const struct block *block)
{
	return block->extent ? block->extent->size : block->slab->size;
}

/* Publishes @size and @noted of a live block. */
static inline void block_store_state(const struct block *block)
{
	if (block->extent)
		store_release(&block->extent->asked,
			      block->size | (block->noted ? BLOCK_NOTED : 0));
	else
		store_release(block->state, block->size | (block->noted ? SLOT_NOTED : 0));
}

/* The live block that holds the byte at @ptr. Takes no lock and sets no error. */
bool block_find(const void *ptr, struct block *block);
/*
 * The live block that starts at @ptr, with its pool locked.
 * Else -EINVAL, naming @call and telling a foreign pointer from an interior one.
 */
int block_enter(const void *ptr, const char *call, struct block *block);
/* The same for the live block that holds the byte at @ptr. */
int block_enter_within(const void *ptr, struct block *block);

/* What every allocating call refuses, whatever the pool. */
int block_check_request(size_t size, size_t align, void *const *ptr);
/* berth_alloc(), by the slow path. @stream is only for the trace; @zeroed may be NULL. */
int pool_alloc(struct berth_pool *handle, size_t size, size_t align, uint64_t stream, void **ptr,
	       struct interval *zeroed);

/* berth_free(), by the slow path. */
int block_free(void *ptr);

/* Short cuts for extents, in warm.c, which fall back on those two. */

/* @size is above SMALL_MAX, @align is 0 or a power of two, and @ptr is not NULL. */
int warm_alloc(struct berth_pool *handle, size_t size, size_t align, void **ptr);
/* @extent is what the index has for @ptr. */
int warm_free(struct extent *extent, void *ptr);

/* The calls below need the pool's lock. */

/* Allocates a live block with @growth, without waiting for anything. @zeroed may be NULL. */
int block_alloc(struct growth *growth, size_t size, size_t align, uint64_t stream, void **ptr,
		struct interval *zeroed);

/* Frees the block as far as callers can tell, but keeps its memory and residency. */
void block_detach(struct block *block, uint64_t stream);
/* Makes a detached block live again. It is not noted, and @size is within its capacity. */
void block_revive(struct block *block, size_t size, uint64_t stream);
/* Gives a detached block's memory back to the pool. */
void block_release(struct block *block);
/* Changes a live block's size within its capacity. */
void block_set_size(struct block *block, size_t size);

/* The note of the block at @addr, or NULL. */
struct note *note_at(const struct pool *pool, uintptr_t addr);

static inline struct note *note_find(const struct block *block)
{
	return note_at(block->pool, block->addr);
}

/* The live block's note, made if need be; NULL without memory. */
struct note *note_get(struct block *block);
/* Drops a live block's note if it says nothing, which gives it the fast paths back. */
void note_tidy(struct block *block);
void note_free(struct pool *pool, struct note *note);
void notes_clear(struct pool *pool);
/* For a block that is freed but not yet released: nobody can unexport it any more. */
void note_end_exports(const struct block *block);
/* Whether the chunk holds an exported block, and the size of all such chunks. They must stay. */
bool chunk_is_exported(const struct chunk *chunk);
uint64_t pool_exported_bytes(const struct pool *pool);
/* No graph uses any of the pool's blocks, live or detached. */
void notes_end_capture(struct pool *pool);

static inline bool block_is_captured(const struct block *block)
{
	return block->noted && note_find(block)->captured;
}

static inline bool block_is_sparse(const struct block *block)
{
	return block->noted && note_find(block)->sparse;
}

static inline bool block_is_sealed(const struct block *block)
{
	return block->noted && note_find(block)->sealed;
}

/* Fails if the block is sparse or exported. */
int block_check_sealable(const struct block *block);
/* Marks the block as sealed. Its pages stay writable until chunk_protect(). */
int block_seal(struct block *block);
/* It fails, and the block stays sealed, if its pages cannot be made writable. */
int block_unseal(struct block *block);
/* Ends the seal of a noted block that is being freed. Its pages are opened when they are reused. */
void block_forget_seal(const struct block *block);

/* Withdraws the residences of a block that is being released. False: a chunk is left not ready. */
bool residency_drop(const struct block *block, const struct note *note);
/* Gives @to, a block of the same pool, the residency of @from. */
int residency_copy(struct block *to, const struct block *from);
/* Adds the residences of a sparse block to a new chunk of it. */
int residency_extend(const struct block *block, struct chunk *chunk);

#endif
