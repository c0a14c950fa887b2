/* SPDX-License-Identifier: MIT */
/* Fixture "inside": a host pool with a few blocks, and the library's own records of them. */
#ifndef SELFTESTS_GUARDS_INSIDE_H
#define SELFTESTS_GUARDS_INSIDE_H

#include "lib/pool/block.h"
#include "selftests/lib/harness.h"

FIXTURE(inside)
{
	struct berth_pool *handle;
	struct pool *pool;
	/* @large has a chunk to itself, half of which is free. @small is in a slab in another. */
	struct block large, small;
	struct chunk *chunk; /* Of @large. */
};

FIXTURE_SETUP(inside)
{
	BERTH_OPTS(berth_pool_opts, opts, .chunk_size = 2 * MiB);
	void *large, *filler, *small;

	ASSERT_OK(berth_pool_create(&opts, &self->handle));
	ASSERT_OK(berth_alloc(self->handle, MiB, 0, &large));
	ASSERT_OK(berth_alloc(self->handle, MiB, 0, &filler));
	ASSERT_OK(berth_alloc(self->handle, 100, 0, &small));
	ASSERT_OK(berth_free(filler));
	ASSERT_OK(pattern_write(large, MiB, 1));
	ASSERT_TRUE(block_find(large, &self->large) && block_find(small, &self->small));
	self->pool = self->large.pool;
	self->chunk = index_chunk(self->large.addr);
	ASSERT_NE(self->chunk, index_chunk(self->small.addr));
}

FIXTURE_TEARDOWN(inside)
{
	EXPECT_OK(berth_pool_validate(self->handle));
	EXPECT_OK(berth_pool_destroy(self->handle));
}

static inline int evict_large(FIXTURE_DATA(inside) * self)
{
	struct berth_range range = { (void *)self->large.addr, MiB };
	BERTH_OPTS(berth_request, request, &range, 1, .tier = BERTH_TIER_HOST);

	return berth_evict(self->handle, &request, NULL);
}

#endif
