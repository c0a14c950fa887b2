// SPDX-License-Identifier: MIT
/* A small block does not keep a large chunk from the pool that needs the room. */
#include "selftests/lib/harness.h"

#define LARGE (300 * MiB)

FIXTURE(large)
{
	struct berth_pool *pool, *other;
};

BACKEND_VARIANTS(large);

FIXTURE_SETUP(large)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->other));
}

FIXTURE_TEARDOWN(large)
{
	if (self->pool)
		EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool) ?: berth_pool_destroy(self->other));
}

TEST_F(large, a_block_that_follows_a_large_one_gets_a_chunk_of_its_own_size)
{
	void *large, *small;

	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, LARGE + 16 * MiB));
	ASSERT_OK(berth_alloc(self->pool, LARGE, 0, &large) ?: berth_free(large));
	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &small));
	ASSERT_OK(berth_alloc(self->other, LARGE, 0, &large));
}

TEST_F(large, a_block_in_the_last_step_of_a_large_one_keeps_only_that)
{
	void *large, *neighbour;

	ASSERT_OK(berth_alloc(self->pool, 383 * MiB, 0, &large));
	ASSERT_OK(berth_alloc(self->pool, MiB / 2, 0, &neighbour));
	ASSERT_OK(berth_free(large) ?: berth_pool_trim(self->pool));
	ASSERT_LE(pool_stats(self->pool).held_bytes, 16 * MiB);
}

TEST_F(large, small_and_large_blocks_in_turn_end_up_making_no_driver_call)
{
	uint64_t calls = 0;
	void *block;

	for (int round = 0; round < 4; round++) {
		calls = pool_stats(self->pool).driver_calls;
		ASSERT_OK(berth_alloc(self->pool, LARGE, 0, &block) ?: berth_free(block));
		ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &block) ?: berth_free(block));
	}
	ASSERT_EQ(calls, pool_stats(self->pool).driver_calls);
}

TEST_HARNESS_MAIN
