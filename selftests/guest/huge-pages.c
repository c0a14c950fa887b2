// SPDX-License-Identifier: MIT
/* In the "tiers" guest: huge pages, and nodes that lack them. */
#include "selftests/guest/tiers.h"

/* Only node 0 has 2 MiB pages (memkind#47, chapel#8801). */
FIXTURE(huge)
{
	struct placed block;
};

FIXTURE_VARIANT(huge)
{
	uint64_t flags;
};

FIXTURE_VARIANT_ADD(huge, private){ 0 };
FIXTURE_VARIANT_ADD(huge, exportable){ BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED };

#define HUGE_COUNT ((int)(SIZE / (2 * MiB)))
#define STRICT (variant->flags | BERTH_POOL_STRICT)

FIXTURE_SETUP(huge)
{
	ASSERT_EQ(0, huge_pages_set(0, HUGE_COUNT));
	ASSERT_EQ(0, huge_pages_set(1, 0));
}

FIXTURE_TEARDOWN(huge)
{
	/* The kernel takes back only those that are free. */
	if (self->block.pool)
		EXPECT_OK(berth_pool_destroy(self->block.pool));
	huge_pages_set(0, 0);
	huge_pages_set(1, 0);
}

TEST_F(huge, are_taken_at_the_call_and_kept_across_eviction)
{
	struct placed *block = &self->block;
	void *more;

	ASSERT_OK(placed_alloc(block, BERTH_CPU(0), STRICT, PLACEMENT(.pages = BERTH_PAGES_2M),
			       SIZE));
	ASSERT_EQ(0, huge_pages_free(0));
	ASSERT_FAILS(-ENOMEM, berth_alloc(block->pool, MiB, 0, &more), "huge pages");
	placed_touch(block);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_HOST));
	ASSERT_EQ(HUGE_COUNT, huge_pages_free(0));
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_EQ(2 * MiB, mapping_bytes(block->ptr, "KernelPageSize:"));
	ASSERT_ON(0, SIZE);
	ASSERT_TRUE(placed_intact(block));
}

/* As on a machine that has set most of its RAM aside for them. */
TEST_F(huge, come_back_from_disk_with_little_other_memory)
{
	struct placed *block = &self->block;

	ASSERT_EQ(0, cgroup_enter("memory.max", "max"));
	ASSERT_OK(placed_alloc(block, BERTH_CPU(0), variant->flags,
			       PLACEMENT(.pages = BERTH_PAGES_2M), SIZE));
	placed_touch(block);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, cgroup_enter("memory.max", "16M"));

	/* Other pages in their place would not fit. */
	ASSERT_EQ(0, huge_pages_set(0, 0));
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(block->pool), "cgroup");
	ASSERT_EQ(0, huge_pages_set(0, HUGE_COUNT));
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(huge, only_a_pool_that_has_some_is_evicted_for_them)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts),
					 .flags = BERTH_EVICT_AUTO,
					 .auto_tier = BERTH_TIER_DISCARD };
	const struct berth_placement *huge = PLACEMENT(.pages = BERTH_PAGES_2M);
	struct berth_evict_info info = { .sz = sizeof(info) };
	struct placed plain, rival;

	ASSERT_OK(placed_alloc(&plain, BERTH_CPU(0), 0, NULL, SIZE));
	ASSERT_OK(berth_pool_set_evict_opts(plain.pool, &opts));
	ASSERT_OK(placed_alloc(&rival, BERTH_CPU(0), STRICT, huge, SIZE));
	ASSERT_OK(berth_pool_set_evict_opts(rival.pool, &opts));
	ASSERT_OK(placed_alloc(&self->block, BERTH_CPU(0), STRICT, huge, SIZE));
	ASSERT_OK(berth_pool_evict_info(plain.pool, &info));
	ASSERT_EQ(0, info.evictions);
}

TEST_F(huge, on_another_node_fail_strict_and_are_reported_otherwise)
{
	const struct berth_placement *preferred =
		PLACEMENT(BERTH_POLICY_PREFERRED, BERTH_PAGES_2M, NODES(BERTH_CPU(1)));
	struct placed *block = &self->block;

	ASSERT_FAILS(-ENOMEM, placed_alloc(block, 0, STRICT, preferred, SIZE), "node1/hugepages");
	ASSERT_OK(placed_alloc(block, 0, variant->flags, preferred, SIZE));
	placed_touch(block);
	ASSERT_ON(1, SIZE);
	ASSERT_EQ(HUGE_COUNT, huge_pages_free(0));
	ASSERT_OK(placed_report(block));
	ASSERT_EQ(BERTH_PLACED_OTHER_PAGES, block->info.flags);
	ASSERT_EQ(BERTH_CPU(1), block->info.node);
	ASSERT_EQ(mapping_bytes(block->ptr, "AnonHugePages:"), block->info.huge_bytes);
}

TEST_F(huge, migrate_as_huge_pages)
{
	struct placed *block = &self->block;

	ASSERT_OK(placed_alloc(block, BERTH_CPU(0), STRICT, PLACEMENT(.pages = BERTH_PAGES_2M),
			       SIZE));
	placed_touch(block);
	ASSERT_EQ(0, huge_pages_set(1, HUGE_COUNT));
	ASSERT_OK(berth_pool_migrate(block->pool, BERTH_CPU(1)));
	ASSERT_ON(1, SIZE);
	ASSERT_EQ(2 * MiB, mapping_bytes(block->ptr, "KernelPageSize:"));
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(huge, migrate_whole_or_not_at_all_to_a_node_that_has_none)
{
	struct placed *block = &self->block;
	int home;

	ASSERT_OK(placed_alloc(block, BERTH_CPU(0), STRICT, PLACEMENT(.pages = BERTH_PAGES_2M),
			       SIZE));
	placed_touch(block);
	/* The kernel may make huge pages to move into, but then they must be there. */
	home = berth_pool_migrate(block->pool, BERTH_CPU(1)) ? 0 : 1;
	ASSERT_ON(home, SIZE);
	ASSERT_EQ(2 * MiB, mapping_bytes(block->ptr, "KernelPageSize:"));
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(huge, taken_by_a_rival_fail_a_strict_restore_until_they_are_back)
{
	const struct berth_placement *huge = PLACEMENT(.pages = BERTH_PAGES_2M);
	struct placed *block = &self->block, rival;

	ASSERT_OK(placed_alloc(block, BERTH_CPU(0), STRICT, huge, SIZE));
	placed_touch(block);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_HOST));
	ASSERT_OK(placed_alloc(&rival, BERTH_CPU(0), STRICT, huge, 2 * MiB));
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(block->pool), "nr_hugepages");
	ASSERT_OK(berth_pool_destroy(rival.pool));
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_ON(0, SIZE);
	ASSERT_TRUE(placed_intact(block));
}

TEST(a_1_gib_page_is_found_only_on_its_node)
{
	const struct berth_placement *giant = PLACEMENT(.pages = BERTH_PAGES_1G);
	struct placed block;

	ASSERT_FAILS(-ENOMEM, placed_alloc(&block, BERTH_CPU(0), BERTH_POOL_STRICT, giant, SIZE),
		     "hugepages-1048576kB");
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(LARGE), BERTH_POOL_STRICT, giant, SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, LARGE));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(GiB, block.info.page_size);
	ASSERT_EQ(GiB, block.info.huge_bytes);
}

TEST(pages_are_huge_by_default_also_after_migration_and_restore)
{
	struct placed block;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(0), 0, PLACEMENT(.flags = BERTH_PLACE_POPULATE),
			       SIZE));
	ASSERT_EQ(SIZE, mapping_bytes(block.ptr, "AnonHugePages:"));
	ASSERT_OK(berth_pool_migrate(block.pool, BERTH_CPU(LARGE)));
	ASSERT_EQ(SIZE, mapping_bytes(block.ptr, "AnonHugePages:"));
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(2 * MiB, block.info.page_size);
	ASSERT_EQ(SIZE, block.info.huge_bytes);
}

TEST_HARNESS_MAIN
