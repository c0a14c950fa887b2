/* SPDX-License-Identifier: MIT */
/*
 * The transaction by which chunks change: evict, restore, save, migrate, commit and destroy.
 *
 *	turn_take()		it has the pool's turn, and may run the program's callbacks
 *	change_begin()		no block is allocated, and no other thread adds or removes a chunk
 *	change_add()		for each chunk that it is about
 *	change_isolate()	the copies that were using those chunks have ended
 *	  ...			the work, with the lock dropped for each copy
 *	change_end()		every chunk is at rest again, and the pool is open
 *	turn_end()
 *
 * Blocks may be freed throughout. Every call here needs the pool's lock.
 */
#ifndef LIB_POOL_CHANGE_H
#define LIB_POOL_CHANGE_H

#include "lib/pool/annotate.h"
#include "lib/pool/turn.h"

enum change_kind {
	CHANGE_EVICT,
	CHANGE_RESTORE,
	CHANGE_SAVE, /* It moves backups, and leaves every chunk in its state. */
	CHANGE_MIGRATE,
	CHANGE_COMMIT, /* It adds chunks or removes them. */
	CHANGE_DESTROY,
};

struct change {
	struct turn turn;
	enum change_kind kind;
	/* It evicts or restores the whole pool, so others get -EBUSY rather than wait for it. */
	bool whole;
	struct list chunks; /* By chunk->change_link, in the order of the work. */
};

#define for_each_changing(chunk, change) list_for_each_entry(chunk, &(change)->chunks, change_link)

/* The change's chunk after @chunk, or its first for NULL. NULL at the end. */
static inline struct chunk *change_next_chunk(const struct change *change,
					      const struct chunk *chunk)
{
	struct list *next = chunk ? chunk->change_link.next : change->chunks.next;

	return next == &change->chunks ? NULL : container_of(next, struct chunk, change_link);
}

/* The change has its turn. It fails if the pool's health does not allow this kind. */
int change_begin(struct change *change);

/* Adding a chunk again does nothing. */
static inline void change_add(struct change *change, struct chunk *chunk)
{
	debug_assert(chunk->pool->change == change);
	if (chunk->change)
		return;
	chunk->change = change;
	list_add_tail(&chunk->change_link, &change->chunks);
	/* A change copies whole runs of blocks, padding and all. */
	annotate_usable(chunk_start(chunk), chunk->map.size);
}

void change_add_all(struct change *change);

/* Takes a chunk out that is at rest, and absent or about to go. */
static inline void change_remove(struct chunk *chunk)
{
	debug_assert(chunk->state != CHUNK_SAVING && chunk->state != CHUNK_LOADING);
	list_del(&chunk->change_link);
	chunk->change = NULL;
}

/* Takes a chunk out that the change has not touched. */
void change_leave_out(struct chunk *chunk);
/* Drops the lock while it waits. It fails if one of those copies lost the device. */
int change_isolate(struct change *change);
/* Gives present chunks their access and protection back. The last error stays as it is. */
void change_end(struct change *change);

/* Sorts the chunks by address. */
void change_sort(struct change *change);

/* Whether a change is working on the chunk's mapping, which others must then leave alone. */
static inline bool chunk_is_changing(const struct chunk *chunk)
{
	if (!chunk->change)
		return false;
	return chunk->state != CHUNK_PRESENT ||
	       (chunk->change->kind != CHANGE_RESTORE && chunk->change->kind != CHANGE_SAVE);
}

/* Gives the chunks that a driver left without their access another try. */
int pool_mend_access(struct pool *pool);

#endif
