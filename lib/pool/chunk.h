/* SPDX-License-Identifier: MIT */
/*
 * Chunks: driver buffers at fixed addresses in a pool's ranges. A chunk keeps its
 * address and its residences while it has no buffer, which is what eviction needs.
 * Every call here needs the pool's lock, unless it says otherwise.
 */
#ifndef LIB_POOL_CHUNK_H
#define LIB_POOL_CHUNK_H

#include "lib/driver/transfer.h"
#include "lib/heap/heap.h"
#include "lib/heap/index.h"
#include "lib/pool/home.h"

struct pool;

/* Where the bytes of a chunk's blocks are. chunk_set_state() has the legal transitions. */
enum chunk_state {
	CHUNK_EMPTY, /* Nowhere: the chunk is new or discarded, and its blocks come back as zeros. */
	CHUNK_PRESENT, /* At their addresses. */
	CHUNK_SAVING,  /* At their addresses, and on their way to a backup. */
	CHUNK_SAVED,   /* Only in a backup. */
	CHUNK_LOADING, /* On their way to their addresses. */
	NR_CHUNK_STATES,
};

/* Why a node has a chunk resident. All CPU nodes share one residence. */
struct residence {
	int node;
	unsigned int blocks;	   /* How many blocks asked for the node. */
	unsigned int waived;	   /* A block that owns the whole chunk gave the node up. */
	bool standing;		   /* The node is the chunk's home, or a peer of the pool. */
	enum berth_access asked;   /* By those blocks; READ only in a dedicated pool. */
	enum berth_access granted; /* What the driver has. */
};

/* A stable record. Readers of the index load @pool, @where and @state without the lock. */
struct chunk {
	struct list link; /* In pool->chunks, in no order. */
	struct pool *pool;
	struct range *range; /* Its island, or NULL. */
	struct home home;
	uint64_t where; /* home_where() of @home. */
	enum chunk_state state;

	struct mapping map; /* map.buffer is NULL while it has no buffer. */
	void *aside; /* Where the buffer is mapped while it is filled out of sight, or NULL. */
	bool mapped;
	bool ready; /* It is mapped, with the access that its residences ask for. */
	bool large; /* It was made for one large block, and no block is to take only part of it. */
	bool fresh; /* Its buffer has held nothing but zeros. */
	bool protected; /* Some of it is read-only, for the sake of a seal or an eviction. */

	/* Its host pages as each GPU driver knows them. They stay while it has users. */
	struct registration *registrations[NR_NODE_KINDS];
	struct residence *residences;
	unsigned int nr_residences;
	unsigned int users; /* pool_hold() */

	uint64_t counted;      /* The stamp of the last sum that it was added to. */
	struct change *change; /* The change that it is part of, or NULL. */
	struct list change_link;
	struct backup *backup; /* The feature that made it owns it. NULL: there is none. */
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

static inline bool chunk_is_too_large_for(const struct chunk *chunk, struct interval block)
{
	return chunk->large && (chunk_start(chunk) < block.start || chunk_end(chunk) > block.end);
}

/* The first chunk that overlaps [@start, @end), or NULL. Only a sparse block has gaps. */
static inline struct chunk *chunk_first(uintptr_t start, uintptr_t end)
{
	while (start < end) {
		struct chunk *chunk = index_chunk(start);

		if (chunk)
			return chunk;
		start = align_up(start + 1, index_leaf(start) ? INDEX_CELL : INDEX_LEAF);
	}
	return NULL;
}

#define for_each_chunk(chunk, start, end)                          \
	for (struct chunk *chunk = chunk_first(start, end); chunk; \
	     chunk = chunk_first(chunk_end(chunk), end))

/* Up to @size bytes at @addr, as far as their chunk goes. It is held, or in the caller's change. */
struct endpoint chunk_endpoint(uintptr_t addr, size_t size);

/* The only way in which a chunk's state changes. */
void chunk_set_state(struct chunk *chunk, enum chunk_state state);

/* Adds an empty chunk of @home, with no buffer. */
int chunk_add(struct pool *pool, const struct home *home, struct range *range, uintptr_t addr,
	      size_t size, struct chunk **chunk);
/* Drops the chunk and any backup. It fails only if it cannot be unmapped, and then stays. */
int chunk_destroy(struct chunk *chunk);

/*
 * Does whatever the chunk lacks of buffer, mapping and access. On failure it may keep some. It
 * refuses a chunk that is neither present nor loading, whose blocks would lose their bytes.
 */
int chunk_back(struct chunk *chunk);
/* Unmaps the buffer and releases it. Fails as chunk_destroy() does. */
int chunk_unback(struct chunk *chunk);

/*
 * The steps of those two, for migration. The host pages of a loading chunk are mapped aside,
 * where the program cannot read them half filled, until chunk_reveal().
 */
int chunk_map(struct chunk *chunk);
int chunk_reveal(struct chunk *chunk);
int chunk_unmap(struct chunk *chunk);
/* Exchanges home and buffer with the caller's. The chunk is unmapped, unless @buffer is NULL. */
void chunk_swap(struct chunk *chunk, struct home *home, struct buffer **buffer);

/* Buffers and their accounting, in backing.c. */

/* A buffer charged to the pool and to its node's budget. The pool's limit is not checked. */
int backing_create(struct pool *pool, const struct home *home, void *addr, size_t size,
		   struct buffer **buffer);
/* If the driver refuses, the buffer stays counted as held until backing_retry() succeeds. */
void backing_release(struct pool *pool, const struct home *home, struct buffer *buffer);
int backing_retry(struct pool *pool);
/* -ENOMEM if holding @size more would pass the pool's limit. */
int backing_check_limit(struct pool *pool, size_t size);

/* Residences and access, in access.c. */

/* The residence of @node, made if need be; NULL without memory. Making one moves the others. */
struct residence *chunk_residence(struct chunk *chunk, int node);
/* Whether a block of @pool at @home is resident on @node, unless the block says otherwise. */
bool pool_stands_on(const struct pool *pool, const struct home *home, int node);
/* Gives a mapped chunk the access that its residences ask for, with one call for each driver. */
int chunk_sync_access(struct chunk *chunk);
/* Assumes that the drivers allow no more than a new mapping does. */
void chunk_forget_grants(struct chunk *chunk);
/* Notes what a new mapping allows before any residence is granted. */
int chunk_reset_access(struct chunk *chunk);
/* Ends its registrations. */
int chunk_unregister(struct chunk *chunk);

/* Write protection, in protect.c. */

/* Makes the CPU's stores to a chunk fault, so that none is lost while the chunk is saved. */
int chunk_freeze(struct chunk *chunk);
/*
 * Makes those host pages in [@start, @end) read-only that hold only sealed blocks, while the
 * process has mappings to spare. The caches are empty and stopped. The last error stays as it is.
 */
void chunk_protect(struct chunk *chunk, uintptr_t start, uintptr_t end);
/* Makes at least these addresses of the chunk writable again. */
int chunk_unprotect(struct chunk *chunk, uintptr_t start, uintptr_t end);
/* Notes that no part of the chunk is read-only any more. */
void chunk_forget_protection(struct chunk *chunk);

#endif
