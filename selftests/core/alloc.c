// SPDX-License-Identifier: MIT
/* Allocating, querying, resizing and freeing, on every back end. */
#include "selftests/lib/harness.h"

static const size_t sizes[] = { 1,	     63,	   256,		257,	      1000,
				4 * KiB,     32 * KiB - 1, 32 * KiB,	32 * KiB + 1, 100000,
				2 * MiB - 1, 2 * MiB,	   2 * MiB + 1, 19 * MiB + 5 };

FIXTURE(pool)
{
	struct berth_pool *pool;
};

BACKEND_VARIANTS(pool);

FIXTURE_SETUP(pool)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "weights"), &self->pool));
}

FIXTURE_TEARDOWN(pool)
{
	if (self->pool)
		EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(pool, blocks_keep_their_contents)
{
	void *blocks[ARRAY_SIZE(sizes)];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(berth_alloc(self->pool, sizes[i], 0, &blocks[i]));
		ASSERT_OK(pattern_write(blocks[i], sizes[i], i));
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(pattern_check(blocks[i], sizes[i], i));
		ASSERT_OK(berth_free(blocks[i]));
	}
}

TEST_F(pool, query_answers_for_every_byte_and_no_other)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	char *blocks[ARRAY_SIZE(sizes)];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		ASSERT_OK(berth_alloc(self->pool, sizes[i], 0, (void **)&blocks[i]));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (size_t back = 1; back <= sizes[i]; back += back < 300 ? 1 : 4093) {
			ASSERT_OK(berth_query(blocks[i] + sizes[i] - back, &info));
			ASSERT_EQ(blocks[i], info.base);
			ASSERT_EQ(sizes[i], info.size);
		}
		ASSERT_EQ(self->pool, info.pool);
		ASSERT_EQ(variant->node, info.node);
		ASSERT_EQ(variant->memory, info.memory);
		if (sizes[i] % 64)
			ASSERT_FAILS(-ENOENT, berth_query(blocks[i] + sizes[i], &info),
				     "no live block");
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(berth_free(blocks[i]));
		ASSERT_EQ(-ENOENT, berth_query(blocks[i], &info));
		ASSERT_EQ(-ENOENT, berth_query(blocks[i] + sizes[i] - 1, &info));
	}
}

TEST_F(pool, every_alignment_holds)
{
	size_t least = variant->node == BERTH_CPU(0) ? 64 : 256;
	void *ptr;

	for (size_t align = 0; align <= GiB; align = align ? 2 * align : 1) {
		for (size_t size = 1; size < 200000; size = 7 * size + 5) {
			ASSERT_OK(berth_alloc(self->pool, size, align, &ptr));
			ASSERT_EQ(0, (uintptr_t)ptr % max_size(align, least));
			if (align > 2 * MiB)
				ASSERT_OK(berth_free(ptr));
		}
	}
}

TEST_F(pool, calloc_zeroes_used_and_new_memory)
{
	void *ptr;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(berth_calloc(self->pool, sizes[i], 1, 0, &ptr));
		ASSERT_OK(bytes_check(ptr, sizes[i], 0));
		ASSERT_OK(berth_fill(ptr, 0xa5, sizes[i]));
		ASSERT_OK(bytes_check(ptr, sizes[i], 0xa5));
		ASSERT_OK(berth_free(ptr));
		ASSERT_OK(berth_calloc(self->pool, 1, sizes[i], 0, &ptr));
		ASSERT_OK(bytes_check(ptr, sizes[i], 0));
		ASSERT_OK(berth_fill(ptr, 0x5a, sizes[i]));
		ASSERT_OK(berth_free(ptr));
	}
}

TEST_F(pool, realloc_keeps_contents_up_and_down)
{
	size_t count = ARRAY_SIZE(sizes), size = 0;
	void *ptr = NULL;

	for (size_t i = 0; i < 2 * count; i++) {
		size_t next = sizes[i < count ? i : 2 * count - 1 - i];

		ASSERT_OK(berth_realloc(self->pool, next, 0, &ptr));
		ASSERT_OK(pattern_check(ptr, min_size(size, next), i));
		ASSERT_OK(pattern_write(ptr, next, i + 1));
		ASSERT_EQ(next, pool_stats(self->pool).live_bytes);
		ASSERT_OK(berth_pool_validate(self->pool));
		size = next;
	}
	ASSERT_OK(berth_realloc(NULL, 0, 0, &ptr));
	ASSERT_EQ(NULL, ptr);
	ASSERT_EQ(0, pool_stats(self->pool).live_blocks);
}

TEST_F(pool, realloc_grows_in_place_where_there_is_room)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	void *ptr, *was;

	ASSERT_OK(berth_alloc(self->pool, 8 * MiB, 0, &was));
	ptr = was;
	ASSERT_OK(berth_realloc(NULL, MiB, 0, &ptr));
	ASSERT_EQ(was, ptr);
	ASSERT_EQ(-ENOENT, berth_query((char *)ptr + 5 * MiB, &info));
	ASSERT_OK(berth_realloc(NULL, 7 * MiB, 0, &ptr));
	ASSERT_EQ(was, ptr);
	ASSERT_OK(berth_query((char *)ptr + 7 * MiB - 1, &info));
	ASSERT_EQ(7 * MiB, info.size);
}

TEST_F(pool, size_zero_gives_null)
{
	void *ptr = &ptr;

	ASSERT_OK(berth_alloc(self->pool, 0, 0, &ptr));
	ASSERT_EQ(NULL, ptr);
	ptr = &ptr;
	ASSERT_OK(berth_calloc(self->pool, 0, 8, 0, &ptr));
	ASSERT_EQ(NULL, ptr);
	ASSERT_OK(berth_free(NULL));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(pool, bad_requests_change_nothing)
{
	struct berth_pool_stats before, after;
	void *ptr, *was;

	ASSERT_OK(berth_alloc(self->pool, 100, 0, &was));
	ptr = was;
	before = pool_stats(self->pool);
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, SIZE_MAX, 0, &ptr), "check how the size");
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, SIZE_MAX - 255, 256, &ptr), "address space");
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, 8, SIZE_MAX / 2 + 1, &ptr), "address space");
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, 32768 * GiB, 0, &ptr), "ask for less");
	ASSERT_FAILS(-ENOMEM, berth_calloc(self->pool, SIZE_MAX / 2, 3, 0, &ptr), "overflows");
	ASSERT_FAILS(-ENOMEM, berth_realloc(self->pool, SIZE_MAX, 0, &ptr), "address space");
	ASSERT_FAILS(-EINVAL, berth_alloc(self->pool, 100, 48, &ptr), "power of two");
	ASSERT_FAILS(-EINVAL, berth_alloc(self->pool, 0, 3, &ptr), "power of two");
	ASSERT_FAILS(-EINVAL, berth_alloc(self->pool, 100, 0, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_alloc(NULL, 100, 0, &ptr), "berth_pool_create");
	ASSERT_EQ(was, ptr);
	after = pool_stats(self->pool);
	ASSERT_EQ(before.live_bytes, after.live_bytes);
	ASSERT_EQ(before.held_bytes, after.held_bytes);
}

TEST_F(pool, bad_frees_are_refused)
{
	static char foreign[64];
	char *ptr;

	ASSERT_FAILS(-EINVAL, berth_free(foreign), "not a live block of any pool");
	ASSERT_FAILS(-EINVAL, berth_free((void *)-4096), "not a live block of any pool");
	for (size_t i = 1; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(berth_alloc(self->pool, sizes[i], 0, (void **)&ptr));
		ASSERT_FAILS(-EINVAL, berth_free(ptr + 1), "1 bytes into the block");
		ASSERT_FAILS(-EINVAL, berth_free(ptr + sizes[i] - 1), "pass its start");
		ASSERT_EQ(sizes[i], pool_stats(self->pool).live_bytes);
		ASSERT_OK(berth_free(ptr));
		ASSERT_FAILS(-EINVAL, berth_free(ptr), "freed already");
		ASSERT_OK(berth_pool_trim(self->pool));
		ASSERT_FAILS(-EINVAL, berth_free(ptr), "free it once");
	}
}

TEST_F(pool, bad_copies_are_refused)
{
	char host[256] = { 0 }, *ptr;

	ASSERT_OK(berth_alloc(self->pool, 100, 0, (void **)&ptr));
	ASSERT_OK(pattern_write(ptr, 100, 1));
	ASSERT_FAILS(-EINVAL, berth_copy(ptr, host, 101), "runs past its block");
	ASSERT_FAILS(-EINVAL, berth_copy(host, ptr + 50, 51), "runs past its block");
	ASSERT_FAILS(-EINVAL, berth_fill(ptr + 99, 0, 2), "runs past its block");
	ASSERT_FAILS(-EINVAL, berth_copy(ptr, ptr + 10, 20), "overlap");
	ASSERT_FAILS(-EINVAL, berth_copy(ptr, NULL, 1), "source");
	ASSERT_OK(berth_copy(NULL, NULL, 0));
	ASSERT_OK(pattern_check(ptr, 100, 1));
	ASSERT_OK(berth_free(ptr));
	ASSERT_FAILS(-EINVAL, berth_copy(host, ptr, 1), "freed");
}

TEST_F(pool, copies_cross_chunk_borders_at_odd_offsets)
{
	size_t size = 21 * MiB + 3;
	char *a, *b;

	ASSERT_OK(berth_alloc(self->pool, size + 7, 0, (void **)&a));
	ASSERT_OK(berth_alloc(self->pool, size + 2, 0, (void **)&b));
	ASSERT_OK(berth_fill(b, 0xee, size + 2));
	ASSERT_OK(pattern_write(a + 7, size, 3));
	ASSERT_OK(berth_copy(b + 1, a + 7, size));
	ASSERT_OK(pattern_check(b + 1, size, 3));
	ASSERT_OK(bytes_check(b, 1, 0xee));
	ASSERT_OK(bytes_check(b + 1 + size, 1, 0xee));
}

TEST_F(pool, statistics_follow_the_blocks)
{
	struct berth_pool_stats stats;
	void *small, *large;

	ASSERT_OK(berth_alloc(self->pool, 1000, 0, &small));
	ASSERT_OK(berth_free(small));
	ASSERT_OK(berth_alloc(self->pool, 5 * MiB, 0, &large));
	ASSERT_OK(berth_alloc(self->pool, 999, 0, &small));
	ASSERT_OK(berth_free(small));
	stats = pool_stats(self->pool);
	ASSERT_EQ(5 * MiB, stats.live_bytes);
	ASSERT_EQ(1, stats.live_blocks);
	ASSERT_EQ(5 * MiB + 999, stats.peak_live);
	ASSERT_GE(stats.held_bytes, 6 * MiB);
	ASSERT_LE(stats.held_bytes, 8 * MiB);
	ASSERT_EQ(2, stats.chunks_created);

	ASSERT_OK(berth_free(large));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(stats.held_bytes, pool_stats(self->pool).peak_held);
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
	ASSERT_EQ(0, pool_stats(self->pool).chunks);
}

TEST_F(pool, a_limit_is_kept_and_explained)
{
	void *blocks[8], *ptr;

	ASSERT_OK(berth_pool_set_limit(self->pool, 16 * MiB));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		ASSERT_OK(berth_alloc(self->pool, 2 * MiB, 0, &blocks[i]));
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, 1, 0, &ptr),
		     "holds 16 MiB of its limit of 16 MiB");
	ASSERT_TRUE(strstr(berth_last_error(), "\"weights\""));
	ASSERT_FAILS(-EBUSY, berth_pool_set_limit(self->pool, 8 * MiB), "free some");

	/* No hole is large enough, so the chunks inside the holes must go back. */
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i += 2)
		ASSERT_OK(berth_free(blocks[i]));
	ASSERT_OK(berth_alloc(self->pool, 8 * MiB, 0, &ptr));
	ASSERT_EQ(16 * MiB, pool_stats(self->pool).peak_held);
	ASSERT_OK(berth_free(ptr));
	ASSERT_OK(berth_pool_set_limit(self->pool, 8 * MiB));
	ASSERT_EQ(8 * MiB, pool_stats(self->pool).held_bytes);
}

TEST_F(pool, a_dedicated_block_is_one_buffer_and_goes_with_it)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_pool_info(pool, &info));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(berth_alloc(pool, sizes[i], 0, &ptr));
		ASSERT_EQ(1, pool_stats(pool).chunks);
		ASSERT_EQ(align_up(sizes[i], info.granule), pool_stats(pool).held_bytes);
		ASSERT_OK(pattern_write(ptr, sizes[i], i));
		ASSERT_OK(pattern_check(ptr, sizes[i], i));
		ASSERT_OK(berth_pool_validate(pool));
		ASSERT_OK(berth_free(ptr));
		ASSERT_EQ(0, pool_stats(pool).held_bytes);
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(pool, destroy_frees_what_is_left)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct berth_pool *pool = self->pool;
	void *blocks[ARRAY_SIZE(sizes)];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		ASSERT_OK(berth_alloc(pool, sizes[i], 0, &blocks[i]));
	self->pool = NULL;
	ASSERT_OK(berth_pool_destroy(pool));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_EQ(-ENOENT, berth_query(blocks[i], &info));
		ASSERT_EQ(-EINVAL, berth_free(blocks[i]));
	}
	ASSERT_FAILS(-EINVAL, berth_alloc(pool, 256, 0, &blocks[0]), "destroyed");
	ASSERT_FAILS(-EINVAL, berth_pool_destroy(pool), "destroyed");
}

TEST_HARNESS_MAIN
