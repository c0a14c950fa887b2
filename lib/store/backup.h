/* SPDX-License-Identifier: MIT */
/* A pool's image (runs.h), cut into pieces: first those in RAM, then those in a spill file. */
#ifndef LIB_STORE_BACKUP_H
#define LIB_STORE_BACKUP_H

#include "lib/store/prefault.h"
#include "lib/store/ram.h"
#include "lib/store/runs.h"
#include "lib/store/spillfile.h"

struct piece {
	uint64_t offset; /* in the image */
	uint32_t size;
	uint32_t live; /* bytes of live blocks; under the pool's lock */
	struct segment *ram;
	uint64_t checksum; /* of one on disk */
	bool pending;	   /* the spill that is under way has yet to move it */
	bool dropped;
};

struct backup {
	struct runs runs;
	struct piece *pieces;
	size_t count, room;
	size_t nr_in_ram;
	uint64_t ram_end; /* the offset in the image at which the file starts */
	struct spill_file file;
	int node;		  /* of the pieces in RAM */
	size_t staging_bytes;	  /* of the last spill */
	struct prefault prefault; /* of the pool's pages, during backup_load() */
};

/* Locked. A backup that knows what is live, and holds nothing yet. */
int backup_create(struct berth_pool *pool, struct backup **backup);
/* Unlocked, while the pool changes. Takes from @kept what segments it can use. */
int backup_save(struct backup *backup, struct turn *turn, struct list *kept);
/* Unlocked, while the pool changes. Copies @live, a part of its runs, into the chunks. */
int backup_load(struct backup *backup, struct turn *turn, const struct runs *live);
/* NULL is fine. */
void backup_free(struct backup *backup);
/* Takes its RAM away, to be kept. */
void backup_take_segments(struct backup *backup, struct list *segments);

/* The calls below need the pool's lock. */

/* Notes which blocks hold on to which pieces. From now on it must hear of every free. */
void backup_attach(struct backup *backup, struct berth_pool *pool);
/* A block was freed. If @drop, so are the pieces that only it held. */
void backup_forget(struct backup *backup, uintptr_t addr, size_t size, bool drop);
/* Drops every piece that no block holds. */
void backup_sweep(struct backup *backup);
void backup_count(const struct backup *backup, struct berth_evict_info *info);
/* Whether the child of a fork() has all of it. */
bool backup_is_inherited(const struct backup *backup);

/* From spill.c: writes or reads the pieces on disk that @copy's runs reach. */
#define SPILL_PIECE MiB
int spill_move(struct backup *backup, struct image_copy *copy);

#endif
