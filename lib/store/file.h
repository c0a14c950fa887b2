/* SPDX-License-Identifier: MIT */
/*
 * The files that hold pieces. A spill file is Berth's and has no name, so it goes with the
 * process however that ends. A caller's file is only ever read, except by berth_pool_store().
 */
#ifndef LIB_STORE_FILE_H
#define LIB_STORE_FILE_H

#include <sys/stat.h>

#include "lib/store/chore.h"
#include "lib/store/store.h"
#include "numa/numa.h"

struct piece;

struct store_file {
	int fd;	     /* -1 in the child of a fork() that cannot use it. */
	char *name;  /* For messages: the folder of a spill file, or the path of a caller's. */
	uint64_t io; /* BERTH_IO_DIRECT, TMPFILE and IN_RAM. Load it atomically. */
	bool callers;

	/* Of a caller's file. trust.h says how far it is relied on. */
	bool reopened;	   /* Its open file description is ours, so its flags may change. */
	bool in_ram;	   /* It is on tmpfs or the like. */
	bool is_overlaid;  /* It is reached through overlayfs. */
	bool transient;	   /* It is read or written, and is then no backup. */
	bool can_clone;	   /* Its file system can share blocks between files. */
	struct stat stamp; /* As it was when its bytes were known to be the blocks'. */
	struct chore closing;
	struct room_claim claim; /* Of the RAM that it grows by, while it is being written. */
	/* Load these atomically. */
	bool changed;	/* It has been written since the stamp. */
	bool times_lag; /* It may have dirty pages, to which a store moves no time. */
	int clone_fd;	/* A nameless clone that is kept in reserve, or -1. */
	bool is_clone;	/* That clone has taken the place of @fd. */

	/* The rest is under the lock of the list of files. */
	struct list link;
	struct list pieces;
	unsigned int refs;
	bool reusable;	     /* Another load of the same file may share it. */
	struct store *store; /* The store that appends to it, or NULL. */
	uint64_t end, live;  /* How much was ever set aside, and how much pieces still hold. */
	bool inheritable;    /* A forked child may need it. */
	bool shared;	     /* There has been such a fork, so neither side may change it. */
};

/*
 * Sets @size bytes aside at *@offset in the store's spill file. A new file is made in @dir, or
 * else in the default folder. file_put() must follow success.
 */
int spill_reserve(struct store *store, const char *dir, uint64_t size, bool inheritable,
		  struct store_file **file, uint64_t *offset);
/* Where spill files go unless a pool names a folder. */
const char *spill_default_dir(void);
/* The store appends to no file any more. */
void spill_forget(struct store *store);

/*
 * Takes a descriptor of its own for the caller's regular file, or shares the one that an earlier
 * load took. file_put() must follow success.
 */
int file_open_callers(int fd, bool writing, struct store_file **file);
/* Opens the file behind @fd anew, so that it has flags of its own. -1 and errno if it cannot. */
int file_reopen(int fd, int flags);
/*
 * Before @blocks, which are sorted by offset, are written to @file: fails if that would pass a
 * limit, or overwrite the only copy of some bytes. Other copies in the same file become invalid.
 */
int file_prepare_overwrite(struct store_file *file, const struct berth_file_block *blocks,
			   size_t count);

void file_put(struct store_file *file);
/* The same for a caller's file, but it is closed only once the public call returns. */
void file_put_later(struct store_file *file);
/* A piece has a reference. Detaching leaves that to the caller, who may punch the piece first. */
void file_attach(struct store_file *file, struct piece *piece);
void file_detach(struct store_file *file, struct piece *piece);
/* Gives back the blocks of a part of a spill file, where that is allowed and worth it. */
void file_punch(struct store_file *file, uint64_t offset, uint64_t size);

/* Gives up direct I/O. */
int file_use_cache(struct store_file *file);
/* Writes a part out of the page cache if it was @written, and drops it from there. */
int file_drop_cache(struct store_file *file, uint64_t offset, uint64_t size, bool written);
/* After the last write: reports any error that is left, and stamps a caller's file. */
int file_finish_writing(struct store_file *file);

/* Sets the last error for a failed write or read, and yields @err. */
int file_fail(const struct store_file *file, bool writing, int err);

#endif
