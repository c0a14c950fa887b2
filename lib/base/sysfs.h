/* SPDX-License-Identifier: MIT */
/*
 * Reading sysfs and procfs, live or from a captured root. Absent files are
 * common, so these return a negative errno and leave the last error alone.
 */
#ifndef LIB_BASE_SYSFS_H
#define LIB_BASE_SYSFS_H

#include "lib/base/compiler.h"

/* @root is NULL for this machine; @fmt gives an absolute path under it. */

/* The file up to its first NUL, less trailing white space. The caller frees it. */
__printf(3, 4) int sysfs_read(char **text, const char *root, const char *fmt, ...);

/* A file that holds one unsigned decimal number; else -EINVAL. */
__printf(3, 4) int sysfs_read_u64(uint64_t *value, const char *root, const char *fmt, ...);

/* The N of a folder's entries "@prefix<N>", ascending. Returns their count; the caller frees. */
__printf(4, 5) int sysfs_list(unsigned int **numbers, const char *prefix, const char *root,
			      const char *fmt, ...);

/* The number after the word @key in @text: "size 12", "Node 0 MemTotal: 12 kB". */
bool text_field(const char *text, const char *key, uint64_t *value);

#endif
