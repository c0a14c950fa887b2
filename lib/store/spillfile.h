/* SPDX-License-Identifier: MIT */
/* Spill files. They have no name, so they go with the process however it ends. */
#ifndef LIB_STORE_SPILLFILE_H
#define LIB_STORE_SPILLFILE_H

#include "lib/base/list.h"

struct spill_file {
	struct list link;
	int fd;	     /* -1: none, as in the child of a fork() */
	char *dir;   /* for messages */
	uint64_t io; /* BERTH_IO_*: how it was made, and last used */
};

/* In @dir or else the default folder, with room for @size bytes where that can be promised. */
int spill_file_open(struct spill_file *file, const char *dir, uint64_t size);
void spill_file_close(struct spill_file *file);

/* Gives up direct I/O. */
int spill_file_buffer(struct spill_file *file);
/* Writes out whatever the page cache holds of it, with any error, and drops that. */
int spill_file_settle(struct spill_file *file, bool written);
/* Gives back the blocks of a part, where the file system can. */
void spill_file_punch(struct spill_file *file, uint64_t offset, uint64_t size);

/* Sets the last error for a failed write or read, and yields @err. */
int spill_file_fail(const struct spill_file *file, bool writing, int err);

#endif
