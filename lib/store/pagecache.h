/* SPDX-License-Identifier: MIT */
/*
 * Reading what the page cache has of a caller's file. Direct I/O would fetch those bytes from the
 * disk again, and buffered I/O for the rest would push other files out of the cache.
 */
#ifndef LIB_STORE_PAGECACHE_H
#define LIB_STORE_PAGECACHE_H

#include "lib/store/file.h"

/*
 * Returns a descriptor for buffered reads, which the caller closes, if the @size bytes at @offset
 * seem to be cached. Otherwise it returns -1, and page_cache_undo_probe() should follow their read.
 */
int page_cache_open(const struct store_file *file, uint64_t offset, size_t size);
void page_cache_undo_probe(const struct store_file *file, uint64_t offset, size_t size);

/* Sets no last error. -ENODATA: the file is too short. */
int page_cache_read(int fd, char *data, size_t size, uint64_t offset);

#endif
