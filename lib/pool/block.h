/* SPDX-License-Identifier: MIT */
/* Blocks, whether slots or extents: finding them, and their life under the pool's lock. */
#ifndef LIB_POOL_BLOCK_H
#define LIB_POOL_BLOCK_H

#include "lib/pool/pool.h"

/* In an extent's @asked, as SLOT_NOTED. */
#define BLOCK_NOTED ((size_t)1 << 63)
#define BLOCK_MAX ((size_t)1 << (ADDRESS_BITS - 2))

/* A description of a block, valid until the block is released. */
struct block {
	uintptr_t addr;
	size_t size; /* as asked for */
	struct berth_pool *pool;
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
	unsigned int exports; /* counted in pool->exports too */
	bool captured;	      /* a graph may use it, so free calls stream_keep_captured() */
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
 * The live block that starts at @ptr, with its pool locked by pool_enter().
 * Else -EINVAL, naming @call and telling a foreign pointer from an interior one.
 */
int block_enter(const void *ptr, const char *call, struct block *block);

/* What every allocating call refuses, whatever the pool. */
int block_check_request(size_t size, size_t align, void *const *ptr);
/* berth_alloc(), by the slow path. @stream is only for the trace; @zeroed may be NULL. */
int pool_alloc(struct berth_pool *pool, size_t size, size_t align, uint64_t stream, void **ptr,
	       struct zeroed *zeroed);

/* berth_free(), by the slow path. */
int block_free(void *ptr);

/* The calls below need the pool's lock. */

/* Frees the block as far as callers can tell, but keeps its memory and residency. */
void block_detach(struct block *block, uint64_t stream);
/* Makes a detached block live again. It is not noted, and @size is within its capacity. */
void block_revive(struct block *block, size_t size, uint64_t stream);
/* Gives a detached block's memory back to the pool. */
void block_release(struct block *block);
/* Changes a live block's size within its capacity. */
void block_set_size(struct block *block, size_t size);

/* The block's note, or NULL. */
struct note *note_find(const struct block *block);
/* The live block's note, made if need be; NULL without memory. */
struct note *note_get(struct block *block);
/* Drops a live block's note if it says nothing, which gives it the fast paths back. */
void note_tidy(struct block *block);
void note_free(struct berth_pool *pool, struct note *note);
void notes_clear(struct berth_pool *pool);
/* For a block that is freed but not yet released: nobody can unexport it any more. */
void note_end_exports(const struct block *block);
/* No graph uses any of the pool's blocks, live or detached. */
void notes_end_capture(struct berth_pool *pool);

static inline bool block_is_captured(const struct block *block)
{
	return block->noted && note_find(block)->captured;
}

/* Withdraws the claims of a block that is being released. False: a chunk is left not ready. */
bool residency_drop(const struct block *block, const struct note *note);
/* Gives @to, a block of the same pool, the residency of @from. */
int residency_copy(struct block *to, const struct block *from);

/* Calls @fn for each live block, by address within each range, until it returns nonzero. */
int pool_walk_live(struct berth_pool *pool, int (*fn)(void *data, uintptr_t addr, size_t size),
		   void *data);

#endif
