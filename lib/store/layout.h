/* SPDX-License-Identifier: MIT */
/* Adding pieces to an image. After a failure, image_settle() takes the new ones away again. */
#ifndef LIB_STORE_LAYOUT_H
#define LIB_STORE_LAYOUT_H

#include "lib/store/image.h"

/* The part of one block that lies in an image's memory. */
struct content {
	size_t offset, size;
	uint32_t padding; /* How many of the bytes after it are the block's own, if that is few. */
	bool large;	  /* The block gets pieces of its own, which can go when it does. */
};

/* Start it zeroed. The owner frees @items. */
struct contents {
	struct content *items; /* By offset. */
	size_t count, capacity;
};

/* Adds the @size bytes at @offset, which belong to a block of @block_size. */
int contents_add(struct contents *contents, size_t offset, size_t size, size_t padding,
		 size_t block_size);

/* Tells which private anonymous pages were never written. Start it zeroed. */
struct pagemap {
	bool opened;
	int fd; /* -1: the kernel does not tell, so every page counts as written. */
};

void pagemap_close(struct pagemap *pagemap);

/*
 * Adds pieces with @task for those @contents that the image lacks. If there is a @pagemap, the
 * memory is private anonymous pages that nobody is writing, and unwritten ones are left out.
 * TASK_ZERO covers all @contents, and the caller drops the older runs once that task is done.
 */
int image_lay_out(struct image *image, const struct contents *contents, enum task task,
		  struct pagemap *pagemap);

/* Zeroes those of the first @size bytes of host @memory that the image has no run for. */
void image_clear_gaps(const struct image *image, char *memory, size_t size);

/* Adds pieces that say that the whole of a memory of @size is zeros. */
int image_lay_out_zeros(struct image *image, size_t size);

/* How large the pieces of a load or store of @total bytes may be. */
size_t file_piece_max(uint64_t total);
/*
 * Adds the @size bytes at @offset, which lie at @file_offset of a caller's file, or will if they
 * are to be @written. Neighbours in the file share a piece if they are added one after the other.
 */
int image_add_from_file(struct image *image, size_t offset, size_t size, uint64_t file_offset,
			size_t piece_max, bool written);
/* Ends a series of those calls. The pieces get TASK_SAVE_TO_FILE, or else TASK_LOAD. */
int image_attach_file(struct image *image, struct store_file *file, bool written);

#endif
