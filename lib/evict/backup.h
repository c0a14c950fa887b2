/* SPDX-License-Identifier: MIT */
/*
 * A chunk's backup: its image in the pool's store, kept in step with its blocks.
 *
 * An absent chunk's backup has all of its blocks' bytes, but for zeros. A present chunk's is only a
 * cache, which operation_check() goes through before it is relied on. So the news of frees and
 * unseals serves only to give room back early, and no byte depends on its arrival.
 *
 * While a chunk is in an operation, its image belongs to that thread, which uses it without the
 * lock. Every call here needs the pool's lock, unless it says otherwise.
 */
#ifndef LIB_EVICT_BACKUP_H
#define LIB_EVICT_BACKUP_H

#include "lib/pool/change.h"
#include "lib/store/layout.h"

struct backup {
	struct image image;
	struct chunk *chunk;
	/* The pool's, when the image last matched the memory. Older seals vouch for their runs. */
	uint64_t seal_serial;
	/* Of the chunk as a restore left it, taken on that node; or NULL. */
	struct fingerprint *fingerprints;
	int fingerprint_node;

	/* The rest is for the length of a change. */
	bool block_freed;
	struct contents to_save, to_prepare, to_discard;

	/* Of a restore. */
	struct list link;  /* Among the chunks that have no buffer yet. */
	size_t ram_needed; /* Its share of the claim on host RAM. */
	bool was_empty;	   /* The backup only says that the chunk is zeros. */
	bool will_stay;	   /* Some of it will outlive the restore. */
	bool arrived;	   /* The chunk is usable, but goes back if the restore fails. */
	bool wanted;	   /* berth_await() waits for it. */
};

static inline struct backup *backup_of(struct image *image)
{
	return container_of(image, struct backup, image);
}

/* Makes chunk->backup if need be. The pool has its eviction state. */
int backup_get(struct chunk *chunk);
void backup_destroy(struct chunk *chunk);
/* It needs no lock from the thread that has the image. */
void backup_drop_fingerprints(struct backup *backup);

/* Has the pipeline bring the backup into its chunk, which is loading. */
void backup_want_load(struct backup *backup);
/*
 * Unlocked, from check.c: the chunk is filled, and nobody may use it yet. This takes the
 * fingerprints by which the next eviction finds what has changed. -EIO: the device is lost.
 */
int backup_note_arrival(struct backup *backup);
/* Has the GPU make what fingerprints need, so that no sleep or wake has to. It drops the lock. */
void fingerprints_prepare(struct pool *pool);

enum backup_choice {
	BACKUP_ALL,
	BACKUP_SEALED,		   /* Only the sealed blocks. */
	BACKUP_SEALED_AND_PREPARE, /* The others go to @to_prepare. */
	BACKUP_FILED_AND_DISCARD,  /* Only those that have a file. The others go to @to_discard. */
};

/* Lists the chunk's live blocks in @to_save. The caches are empty. */
int backup_list_blocks(struct chunk *chunk, enum backup_choice choice);

/*
 * Ends a change's work on the backup, whose tasks are @done or given up, once the chunk has the
 * state in which it will rest. It drops what that state has no use for.
 */
void backup_settle(struct chunk *chunk, bool done);

/* Drops what the backups of a pool's present chunks have no use for under its options. */
void backups_tidy(struct pool *pool);
/* Drops the runs of the blocks that an eviction with BACKUP_FILED_AND_DISCARD has discarded. */
void backup_drop_discarded(struct chunk *chunk);

/*
 * Unlocked, from cache.c: drops the RAM of present bytes' backups, in all pools that are in no
 * change, until @bytes are free. With a @node only its RAM goes. Returns how much went.
 */
uint64_t backups_drop_cached(int node, uint64_t bytes);

/* Drops these bytes from the backups of their chunks, which no pipeline is working on. */
void backup_forget(uintptr_t addr, size_t size);

/* Operations of struct pool_events. */
void backup_block_freed(struct pool *pool, uintptr_t addr, size_t size);
void backup_unsealed(struct pool *pool, uintptr_t addr, size_t size);
bool backups_lost_at_fork(struct pool *pool);
int backups_validate(struct pool *pool);

#endif
