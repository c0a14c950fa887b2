/* SPDX-License-Identifier: MIT */
/*
 * Recycling: a pool with no limit trades idle chunks for new ones, rather than set a peak that
 * only fragments account for. Trades cost driver calls, so an allowance bounds them, and only a
 * new peak of live bytes renews it. A repeating load thus ends up making no driver call.
 *
 * Every call here needs the pool's lock.
 */
#ifndef LIB_POOL_RECYCLE_H
#define LIB_POOL_RECYCLE_H

#include "lib/pool/chunk.h"

/* In a pool of islands, free space up to this size is cut for any block. More is kept whole. */
#define ISLAND_ROOMY (16 * MiB)

struct recycling {
	size_t spent;	   /* The bytes traded since the allowance was renewed. */
	size_t renewed_at; /* The peak of live bytes at that time. */
	size_t last_peak;  /* The peak of live bytes at the last trade. */
};

/* Whether the pool trades chunks, and has some of its allowance left. */
bool recycle_allowed(struct pool *pool);
/* Releases idle chunks if holding @bytes more would set such a peak. */
void recycle_before_growth(struct pool *pool, size_t bytes);
/* Whether a block should get a new island of @bytes, though it fits in the free @extent. */
bool recycle_spares(struct pool *pool, const struct extent *extent, size_t bytes);

#endif
