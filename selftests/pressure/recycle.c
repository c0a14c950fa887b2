// SPDX-License-Identifier: MIT
/* With no limit, a pool stays near its live bytes. No block is touched, so this takes no RAM. */
#include "selftests/lib/harness.h"

FIXTURE(recycle)
{
	struct berth_pool *pool;
};

BACKEND_VARIANTS(recycle);

FIXTURE_SETUP(recycle)
{
	REQUIRE_NODE(variant->node);
}

FIXTURE_TEARDOWN(recycle)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

static size_t percent_held(struct berth_pool *pool)
{
	struct berth_pool_stats stats = pool_stats(pool);

	return (100 * stats.peak_held + stats.peak_live - 1) / stats.peak_live;
}

/* The new block is taken while the old one is still live, as a layer's output is. */
static int replace(struct berth_pool *pool, void **block, size_t size)
{
	void *old = *block;

	return berth_alloc(pool, size, 0, block) ?: berth_free(old);
}

/* One step of a network that widens and narrows again, and that keeps a state between steps. */
static int step(struct berth_pool *pool, void **state, size_t unit)
{
	static const unsigned int fifths[] = { 5, 5, 10, 20, 20, 4, 4 };
	int ret = replace(pool, state, unit);
	void *tensor = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(fifths) && !ret; i++)
		ret = replace(pool, &tensor, unit * fifths[i] / 5);
	return ret ?: berth_free(tensor);
}

static bool is_gpu(int node)
{
	return BERTH_NODE_KIND(node) != BERTH_KIND_CPU;
}

TEST_F(recycle, growing_levels_stay_close_and_the_last_one_settles)
{
	/* Pinned memory is real RAM even on a model, and so is a sanitizer's shadow of the host's. */
	bool on_host = variant->memory == BERTH_MEMORY_HOST;
	bool pinned = on_host && is_gpu(variant->node);
	size_t last = pinned ? 20 * MiB : on_host ? 80 * MiB : 320 * MiB;
	uint64_t driver_calls;
	void *state = NULL;

	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
	for (size_t unit = 20 * MiB; unit <= last; unit *= 4)
		for (int i = 0; i < 10; i++)
			ASSERT_OK(step(self->pool, &state, unit));
	if (!pinned)
		ASSERT_LE(percent_held(self->pool), 115);
	for (int i = 0; i < 100; i++)
		ASSERT_OK(step(self->pool, &state, last));
	driver_calls = pool_stats(self->pool).driver_calls;
	for (int i = 0; i < 10; i++)
		ASSERT_OK(step(self->pool, &state, last));
	ASSERT_EQ(driver_calls, pool_stats(self->pool).driver_calls);
	ASSERT_OK(berth_pool_validate(self->pool));
}

TEST_F(recycle, islands_are_traded_for_larger_ones)
{
	static const uint64_t flags[] = { 0, BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED,
					  BERTH_POOL_CONTIGUOUS };
	void *block;

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		int ret = berth_pool_create(POOL_OPTS(.flags = flags[i]), &self->pool);

		if (flags[i] && ret == -EOPNOTSUPP)
			continue;
		ASSERT_OK(ret);
		for (size_t size = 4 * MiB; size <= 64 * MiB; size += 4 * MiB)
			ASSERT_OK(berth_alloc(self->pool, size, 0, &block) ?: berth_free(block));
		ASSERT_LE(percent_held(self->pool), 105);
		ASSERT_OK(berth_pool_validate(self->pool) ?: berth_pool_destroy(self->pool));
		self->pool = NULL;
	}
}

TEST(a_small_block_pins_no_large_island)
{
	BERTH_OPTS(berth_pool_opts, opts, .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED);
	struct berth_pool *pool;
	void *large, *small[2];

	ASSERT_OK(berth_pool_create(&opts, &pool));
	ASSERT_OK(berth_alloc(pool, 99 * MiB, 0, &large) ?: berth_alloc(pool, 64, 0, &small[0]));
	ASSERT_OK(berth_free(large) ?: berth_alloc(pool, 14 * MiB, 0, &small[1]));
	ASSERT_OK(berth_pool_trim(pool));
	ASSERT_LE(pool_stats(pool).held_bytes, 32 * MiB);
	ASSERT_OK(berth_pool_destroy(pool));
}

/* The chunks of one block of 512 MiB, or an errno. */
static int chunks_of_a_large_block(const struct berth_pool_opts *opts)
{
	struct berth_pool *pool = NULL;
	void *block;
	int ret = berth_pool_create(opts, &pool) ?: berth_alloc(pool, 512 * MiB, 0, &block);

	ret = ret ?: (int)pool_stats(pool).chunks;
	return berth_pool_destroy(pool) ?: ret;
}

TEST_F(recycle, a_large_block_on_a_gpu_gets_large_chunks_by_default)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = variant->node);
	BERTH_OPTS(berth_pool_info, info);
	bool crosses;

	ASSERT_OK(berth_pool_create(&opts, &self->pool) ?: berth_pool_info(self->pool, &info));
	crosses = info.caps & BERTH_CAP_SPARSE;
	ASSERT_EQ(!crosses ? 1 : is_gpu(opts.node) ? 4 : 32, chunks_of_a_large_block(&opts));
	opts.chunk_size = 32 * MiB;
	ASSERT_EQ(crosses ? 16 : 1, chunks_of_a_large_block(&opts));
	opts.chunk_size = 0;
	opts.limit = 4 * GiB;
	ASSERT_EQ(crosses ? 64 : 1, chunks_of_a_large_block(&opts));
}

TEST_HARNESS_MAIN
