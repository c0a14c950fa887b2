/* SPDX-License-Identifier: MIT */
/* How a pool grows: the ranges and chunks that it adds when its heap asks for them. */
#ifndef LIB_POOL_GROWTH_H
#define LIB_POOL_GROWTH_H

#include "lib/pool/chunk.h"

enum growth_mode {
	GROW_BACKED, /* New blocks get ready chunks. */
	GROW_ABSENT, /* They get empty chunks of their own, which join the pool's change. */
	GROW_SPARSE, /* They get addresses where there is no chunk at all. */
};

/* A heap source. Its operations need the pool's lock. */
struct growth {
	struct heap_source source;
	struct pool *pool;
	const struct home *home; /* Of the new chunks. */
	enum growth_mode mode;
	size_t expected; /* GROW_ABSENT: the bytes still to come, which make chunks larger. */
};

void growth_init(struct growth *growth, struct pool *pool, const struct home *home,
		 enum growth_mode mode);
/* Has new blocks checked against their chunks only while some chunk might not take them. */
void growth_refresh(struct growth *growth);

/* Adds one chunk as the mode asks, or none. @range is its island, or NULL. */
int growth_add_chunk(struct growth *growth, struct range *range, uintptr_t addr, size_t size);
/* Releases idle chunks if that is what it takes to hold @bytes more within the pool's limit. */
int growth_make_room(struct pool *pool, size_t bytes);
/* Gives an unused range with no chunk back to its driver. If that refuses, it stays closed. */
int growth_unreserve(struct pool *pool, struct range *range);

#endif
