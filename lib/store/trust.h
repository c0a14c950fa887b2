/* SPDX-License-Identifier: MIT */
/*
 * How far a caller's file can be relied on. Others may rewrite it at any time, so it counts as a
 * backup only while nothing casts doubt on it. Any thread may make these calls, with no lock held.
 */
#ifndef LIB_STORE_TRUST_H
#define LIB_STORE_TRUST_H

#include "lib/store/file.h"

/* What a look at a caller's file shows. */
struct file_look {
	bool changed; /* It has been written since it was opened. */
	/*
	 * Two looks with the same version saw the same bytes. 0 promises nothing: the file's times
	 * would not show a write.
	 */
	int64_t version;
};

/* A file that cannot be examined gives an errno, and sets no last error. */
int file_look(struct store_file *file, struct file_look *look);

/* Learns what the file's system guarantees. It comes before other threads know the file. */
void file_classify(struct store_file *file);
/* Once the file has its stamp: makes sure that later writes show, and clones it where it can. */
void file_safeguard(struct store_file *file);

static inline bool file_has_spare_clone(const struct store_file *file)
{
	return load_acquire(&file->clone_fd) >= 0;
}

/* Puts the spare clone in the file's place for good. False if it never had one. */
bool file_use_clone(struct store_file *file);

#endif
