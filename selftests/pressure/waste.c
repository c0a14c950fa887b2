// SPDX-License-Identifier: MIT
/* What a pool keeps beyond its live bytes, and how its work grows with its fences. */
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include "selftests/lib/harness.h"

#define NR_BLOCKS 400
#define NR_POOLS 100

static bool is_resident(void *addr)
{
	unsigned char state = 0;

	mincore((void *)align_down((uintptr_t)addr, getpagesize()), 1, &state);
	return state & 1;
}

/* Keeps one block in a hundred and trims. Returns 1 if a freed page stayed, 0, or an errno. */
static int page_survives_trim(const struct berth_pool_opts *opts, size_t size, bool pin)
{
	void *blocks[NR_BLOCKS];
	struct berth_pool *pool;
	int ret = berth_pool_create(opts, &pool);

	for (int i = 0; i < NR_BLOCKS && !ret; i++)
		ret = berth_alloc(pool, size, 0, &blocks[i]) ?: pattern_write(blocks[i], size, i);
	for (int i = 0; i < NR_BLOCKS && !ret; i++)
		ret = i % 100 ? berth_free(blocks[i]) : berth_seal(blocks[i]);
	if (!ret && pin)
		ret = berth_pool_pin(pool);
	ret = ret ?: berth_pool_trim(pool) ?: berth_pool_validate(pool);
	for (int i = 0; i < NR_BLOCKS && !ret; i += 100)
		ret = pattern_check(blocks[i], size, i);
	return ret ?: is_resident(blocks[5]);
}

TEST(trim_gives_back_free_pages_of_extents_and_slabs)
{
	BERTH_OPTS(berth_placement, base, .pages = BERTH_PAGES_BASE);
	BERTH_OPTS(berth_pool_opts, opts, .placement = &base);

	ASSERT_OK(page_survives_trim(&opts, 40000, false));
	ASSERT_OK(page_survives_trim(&opts, 3000, false));
	opts.flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED;
	ASSERT_OK(page_survives_trim(&opts, 40000, false));
}

TEST(trim_keeps_the_pages_of_populated_and_pinned_pools)
{
	BERTH_OPTS(berth_placement, populate, .flags = BERTH_PLACE_POPULATE);
	BERTH_OPTS(berth_pool_opts, opts, .placement = &populate);

	ASSERT_EQ(1, page_survives_trim(&opts, 40000, false));
	ASSERT_EQ(1, page_survives_trim(NULL, 40000, true));
}

static struct berth_pool *pools[NR_POOLS];

static void *destroy_pools(void *result)
{
	for (int i = 0; i < NR_POOLS; i++)
		*(int *)result |= berth_pool_destroy(pools[i]);
	return NULL;
}

/* The second round reuses the records, and with them what is left of the caches. */
TEST(another_thread_frees_the_caches_of_the_pools_that_it_destroys)
{
	for (int round = 0; round < 2; round++) {
		pthread_t thread;
		size_t before;
		void *block;
		int ret = 0;

		for (int i = 0; i < NR_POOLS; i++)
			ASSERT_OK(berth_pool_create(NULL, &pools[i]) ?:
					  berth_alloc(pools[i], 64, 0, &block));
		before = mallinfo2().uordblks;
		ASSERT_EQ(0, pthread_create(&thread, NULL, destroy_pools, &ret));
		ASSERT_EQ(0, pthread_join(thread, NULL) ?: ret);
		ASSERT_EQ(-EINVAL, berth_alloc(pools[0], 64, 0, &block));
		/* A sanitizer's malloc() keeps no such figures. */
		if (before > MiB)
			ASSERT_LT(mallinfo2().uordblks, before - 32 * KiB * NR_POOLS);
	}
}

static int count_poll(void *polls)
{
	++*(size_t *)polls;
	return 0;
}

static int finish(void *polls)
{
	return 0;
}

TEST(polls_grow_only_as_fast_as_fences)
{
	size_t polls;
	BERTH_OPTS(berth_fence, fence, .data = &polls, .poll = count_poll, .wait = finish);
	struct berth_pool *pool;
	void *block;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	for (size_t count = 1000; count <= 10000; count *= 10) {
		polls = 0;
		for (size_t i = 0; i < count; i++)
			ASSERT_OK(berth_alloc(pool, 256, 0, &block) ?:
					  berth_free_after(block, &fence));
		ASSERT_OK(berth_pool_trim(pool));
		ASSERT_EQ(0, pool_stats(pool).held_bytes);
		ASSERT_LT(polls, 32 * count);
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_HARNESS_MAIN
