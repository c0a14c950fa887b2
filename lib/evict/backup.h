/* SPDX-License-Identifier: MIT */
/*
 * A chunk's backup: its image in the pool's store, kept in step with its blocks.
 *
 * A saved chunk's backup has all of its blocks' bytes, but for zeros. A present chunk's has only
 * bytes of sealed blocks. While a chunk is in a change its image belongs to the changing thread,
 * which uses it without the lock, so news of its blocks waits in two flags until backup_settle().
 * Every call here needs the pool's lock.
 */
#ifndef LIB_EVICT_BACKUP_H
#define LIB_EVICT_BACKUP_H

#include "lib/pool/change.h"
#include "lib/store/layout.h"

struct backup {
	struct image image;
	struct chunk *chunk;

	/* The rest is for the length of a change. */
	bool block_freed;
	bool seal_changed; /* The chunk was writable then, so no run can be trusted while it is. */
	struct contents to_save, to_prepare;

	/* Of a restore. */
	struct list link;  /* Among the chunks that have no buffer yet. */
	size_t ram_needed; /* Its share of the claim on host RAM. */
	bool was_empty;	   /* The backup only says that the chunk is zeros. */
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

enum backup_choice {
	BACKUP_ALL,
	BACKUP_SEALED,		   /* Only the sealed blocks. */
	BACKUP_SEALED_AND_PREPARE, /* The others go to @to_prepare. */
};

/* Lists the chunk's live blocks in @to_save. The caches are empty. */
int backup_list_blocks(struct chunk *chunk, enum backup_choice choice);

/*
 * Ends a change's work on the backup, whose tasks are @done or given up, once the chunk has the
 * state in which it will rest. It drops what that state has no use for.
 */
void backup_settle(struct chunk *chunk, bool done);

/* Drops these bytes from the backups of their chunks, which no pipeline is working on. */
void backup_forget(uintptr_t addr, size_t size);

/* Operations of struct pool_events. */
void backup_block_freed(struct pool *pool, uintptr_t addr, size_t size);
void backup_seal_changed(struct pool *pool, uintptr_t addr, size_t size);
bool backups_lost_at_fork(struct pool *pool);
int backups_validate(struct pool *pool);

#endif
