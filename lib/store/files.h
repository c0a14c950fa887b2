/* SPDX-License-Identifier: MIT */
/* What file.c shares with spill.c and callers.c. All others use file.h. */
#ifndef LIB_STORE_FILES_H
#define LIB_STORE_FILES_H

#include "lib/store/file.h"

#define SPILL_ADVICE "set the pool's spill_dir or BERTH_SPILL_DIR"

/* All of the process's files. The lock is never held across I/O. */
extern struct list store_files;
void files_lock(void);
void files_unlock(void);

/* Locked: no store appends to @file, which may be NULL, any more. */
void file_forget_store(struct store_file *file);

/* Makes a file that starts as a copy of @like. It takes over @fd, also if it fails. */
int file_create(const struct store_file *like, int fd, const char *name,
		struct store_file **result);
void file_try_direct(struct store_file *file);
/* Gives a caller's file that has been written and synced its new stamp. */
int file_stamp_written(struct store_file *file);

uint64_t file_size_limit(void);
/* -EFBIG if @what may not grow to @size. */
int file_check_size_limit(const char *what, uint64_t size);
/* Claims room for @size more bytes, if the file lives in RAM. */
int file_claim_ram(const struct store_file *file, uint64_t size, struct room_claim *claim);
/* Sets the last error from errno, and yields it. */
int file_fail_no_descriptor(void);

#endif
