/* SPDX-License-Identifier: MIT */
/*
 * Chunks: driver buffers at fixed places in a pool's ranges. A chunk keeps its
 * place and its claims while it has no buffer, which is what eviction needs.
 * Every call here needs the pool's lock.
 */
#ifndef LIB_POOL_CHUNK_H
#define LIB_POOL_CHUNK_H

#include "lib/pool/home.h"
#include "lib/base/list.h"

/* Why a node has a chunk resident. All CPU nodes share one claim. */
struct claim {
	int node;
	unsigned int blocks;	   /* that asked for it */
	unsigned int waived;	   /* by the block that owns the whole chunk */
	bool standing;		   /* the chunk's home, or a peer of the pool */
	enum berth_access asked;   /* by those blocks; READ only in a dedicated pool */
	enum berth_access granted; /* what the driver has */
};

/* A stable record. */
struct chunk {
	struct list link; /* in pool->chunks, in no order */
	struct berth_pool *pool;
	struct range *range; /* its island, or NULL */
	struct home home;
	uint64_t where;	    /* home_where(), for readers without the lock */
	struct mapping map; /* map.buffer is NULL while it is evicted */
	bool mapped;
	bool ready; /* mapped, and with the access that its claims ask for */
	/* Host pages as each GPU driver knows them. Stay while pool->users is nonzero. */
	struct registration *registrations[NR_NODE_KINDS];
	struct claim *claims;
	unsigned int nr_claims;
};

static inline uintptr_t chunk_start(const struct chunk *chunk)
{
	return (uintptr_t)chunk->map.addr;
}

static inline uintptr_t chunk_end(const struct chunk *chunk)
{
	return chunk_start(chunk) + chunk->map.size;
}

static inline bool chunk_on_host(const struct chunk *chunk)
{
	return chunk->home.traits.caps & BERTH_CAP_CPU_ACCESS;
}

/* A ready chunk of the pool's home. */
int chunk_add(struct berth_pool *pool, struct range *range, uintptr_t addr, size_t size,
	      struct chunk **chunk);
/* Fails only if it cannot be unmapped; it then stays, perhaps not ready. */
int chunk_destroy(struct chunk *chunk);

/* Does whatever it lacks of buffer, mapping and access. On failure it may keep some. */
int chunk_back(struct chunk *chunk);
/* Unmaps and releases. Fails as chunk_destroy() does. */
int chunk_unback(struct chunk *chunk);

/* The steps of those two, for migration. */
int chunk_map(struct chunk *chunk);
int chunk_unmap(struct chunk *chunk);
/* Exchanges home and buffer with the caller's. It is unmapped, unless @buffer is NULL. */
void chunk_swap(struct chunk *chunk, struct home *home, struct buffer **buffer);

/* A buffer charged to the pool and to its node's budget. The pool's limit is not checked. */
int backing_create(struct berth_pool *pool, const struct home *home, void *addr, size_t size,
		   struct buffer **buffer);
/* If the driver refuses, the buffer stays counted as held until backing_retry() succeeds. */
void backing_release(struct berth_pool *pool, const struct home *home, struct buffer *buffer);
int backing_retry(struct berth_pool *pool);
size_t backing_refused(const struct berth_pool *pool);
/* -ENOMEM if holding @size more would pass the pool's limit. */
int backing_check_limit(struct berth_pool *pool, size_t size);

/* The claim of @node, made if need be; NULL without memory. Making one moves the others. */
struct claim *chunk_claim(struct chunk *chunk, int node);
/* Whether @node is resident on all of the chunk's blocks unless they say otherwise. */
bool chunk_stands_on(const struct chunk *chunk, int node);
/* Gives a mapped chunk the access that its claims ask for, with one call for each driver. */
int chunk_sync_access(struct chunk *chunk);
/* Assumes that the drivers allow no more than a new mapping does. */
void chunk_forget_grants(struct chunk *chunk);
/* Notes what a new mapping allows before any claim is granted. */
int chunk_reset_access(struct chunk *chunk);
/* Ends its registrations. */
int chunk_unpin(struct chunk *chunk);

#endif
