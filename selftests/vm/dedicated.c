// SPDX-License-Identifier: MIT
/* Blocks that are one driver buffer each, in an ordinary pool. */
#include "selftests/lib/harness.h"

#define SIZE (20 * MiB)

FIXTURE(dedicated)
{
	struct berth_pool *pool;
};

BACKEND_VARIANTS(dedicated);

FIXTURE_SETUP(dedicated)
{
	BERTH_OPTS(berth_pool_info, info);
	void *ptr;

	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
	ASSERT_OK(berth_pool_info(self->pool, &info));
	if (info.caps & BERTH_CAP_SPARSE && info.caps & BERTH_CAP_EVICT)
		return;
	if (!(info.caps & BERTH_CAP_SPARSE))
		ASSERT_FAILS(-EOPNOTSUPP, berth_alloc_dedicated(self->pool, SIZE, 0, &ptr),
			     "SPARSE");
	ASSERT_OK(berth_pool_destroy(self->pool));
	self->pool = NULL;
}

FIXTURE_TEARDOWN(dedicated)
{
	if (self->pool)
		EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(dedicated, it_has_one_new_buffer_and_gives_that_back)
{
	struct berth_pool_stats before;
	void *idle, *ptr;

	if (!self->pool)
		return;
	ASSERT_OK(berth_alloc(self->pool, 2 * SIZE, 0, &idle));
	ASSERT_OK(berth_free(idle));
	before = pool_stats(self->pool);
	ASSERT_OK(berth_alloc_dedicated(self->pool, SIZE, 0, &ptr));
	ASSERT_EQ(before.chunks_created + 1, pool_stats(self->pool).chunks_created);
	ASSERT_EQ(SIZE, pool_stats(self->pool).live_bytes);
	before = pool_stats(self->pool);
	ASSERT_OK(berth_free_dedicated(ptr));
	ASSERT_EQ(before.held_bytes - SIZE, pool_stats(self->pool).held_bytes);
	/* Its addresses get backing again for an ordinary block. */
	ASSERT_OK(berth_alloc(self->pool, 3 * SIZE, 0, &ptr));
	ASSERT_OK(berth_fill((char *)ptr + 2 * SIZE, 1, MiB));
}

TEST_F(dedicated, it_sleeps_with_its_pool_and_can_be_freed_meanwhile)
{
	void *kept, *freed, *refused;

	if (!self->pool)
		return;
	ASSERT_OK(berth_alloc_dedicated(self->pool, 2 * MiB, 0, &kept));
	ASSERT_OK(berth_alloc_dedicated(self->pool, 4 * MiB, 0, &freed));
	ASSERT_OK(pattern_write(kept, 2 * MiB, 1));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
	ASSERT_FAILS(-EBUSY, berth_alloc_dedicated(self->pool, SIZE, 0, &refused), "evicted");
	ASSERT_OK(berth_free_dedicated(freed));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(1, pool_stats(self->pool).chunks);
	ASSERT_OK(pattern_check(kept, 2 * MiB, 1));
}

struct observer {
	void *block;
	int arrivals, departures, verdict;
};

static void count_arrival(struct berth_pool *pool, void *addr, void *data)
{
	struct observer *observer = data;

	observer->arrivals += addr == observer->block;
}

static int count_departure(struct berth_pool *pool, void *addr, void *data)
{
	struct observer *observer = data;

	observer->departures += addr == observer->block && !observer->verdict;
	return observer->verdict;
}

TEST_F(dedicated, callbacks_follow_its_buffer_and_can_keep_it)
{
	struct observer observer = { .verdict = -EBUSY };
	BERTH_OPTS(berth_evict_opts, opts, .buffer_mapped = count_arrival,
		   .buffer_unmapping = count_departure, .data = &observer);

	if (!self->pool || variant->memory != BERTH_MEMORY_DEVICE)
		return;
	ASSERT_OK(berth_alloc_dedicated(self->pool, 2 * MiB, 0, &observer.block));
	ASSERT_OK(pattern_write(observer.block, 2 * MiB, 1));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, &opts));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "buffer_unmapping");
	ASSERT_OK(pattern_check(observer.block, 2 * MiB, 1));
	observer.verdict = 0;
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(1, observer.departures);
	ASSERT_EQ(0, observer.arrivals);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(1, observer.arrivals);
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, NULL));
	ASSERT_OK(pattern_check(observer.block, 2 * MiB, 1));
}

TEST_F(dedicated, bad_requests_change_nothing)
{
	void *ptr = NULL;

	if (!self->pool)
		return;
	ASSERT_FAILS(-EINVAL, berth_alloc_dedicated(self->pool, 0, 0, &ptr), "multiple");
	ASSERT_FAILS(-EINVAL, berth_alloc_dedicated(self->pool, 3 * MiB, 0, &ptr), "multiple");
	ASSERT_FAILS(-EINVAL, berth_alloc_dedicated(self->pool, SIZE, BERTH_POOL_RDMA, &ptr),
		     "flags");
	ASSERT_OK(berth_pool_set_limit(self->pool, SIZE - 2 * MiB));
	ASSERT_FAILS(-ENOMEM, berth_alloc_dedicated(self->pool, SIZE, 0, &ptr), "limit");
	ASSERT_EQ(NULL, ptr);
	ASSERT_OK(berth_free_dedicated(NULL));
	ASSERT_OK(berth_alloc(self->pool, 100, 0, &ptr));
	ASSERT_FAILS(-EINVAL, berth_free_dedicated(ptr), "berth_free()");
	ASSERT_OK(berth_free(ptr));
}

TEST_HARNESS_MAIN
