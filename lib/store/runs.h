/* SPDX-License-Identifier: MIT */
/*
 * A backup's image: a pool's live bytes, packed in the order of their
 * addresses. Runs say which addresses lie where in it.
 */
#ifndef LIB_STORE_RUNS_H
#define LIB_STORE_RUNS_H

#include "lib/pool/copy.h"
#include "lib/evict/turn.h"

struct run {
	uintptr_t addr;
	size_t size;
	uint64_t offset; /* in the image */
	bool large;	 /* of one block, in pages of its own, which can go when that block does */
};

struct runs {
	struct run *items; /* by address, and so by offset */
	size_t count, room;
	uint64_t size; /* of the image, in whole pages */
};

/* Locked. Lays out the blocks that are live. */
int runs_collect(struct berth_pool *pool, struct runs *runs);
/* Locked. The part of @saved that is still live, at the same offsets. */
int runs_still_live(struct berth_pool *pool, const struct runs *saved, struct runs *runs);
void runs_free(struct runs *runs);

/* The first run that ends after @offset, or after @addr; else NULL. */
const struct run *run_at_offset(const struct runs *runs, uint64_t offset);
const struct run *run_at_addr(const struct runs *runs, uintptr_t addr);

/* The size of a piece of the image that starts at @offset: whole pages, at most @most. */
size_t runs_cut(const struct runs *runs, uint64_t offset, size_t most);

/* Copies between the pool and host memory that holds part of its image. */
struct image_copy {
	struct turn *turn;
	const struct runs *runs;
	bool saving; /* from the pool */
	struct copy_batch batch;
};

/* @part holds the image from @offset on. The copy is complete after image_flush(). */
int image_copy(struct image_copy *copy, uint64_t offset, const struct endpoint *part);
int image_flush(struct image_copy *copy);

#endif
