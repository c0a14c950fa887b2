// SPDX-License-Identifier: MIT
/* In the "tiers" guest. Every answer is checked page by page with move_pages(). */
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

/* Nodes 0 and 1 have a CPU each. These have none. */
#define FAST 2	/* beside 0 */
#define LARGE 3 /* beside 0, with the only 1 GiB page */
#define SMALL 4 /* beside 1, 128 MiB */

#define SIZE (24 * MiB) /* more than one chunk */
#define TOO_MUCH (160 * MiB)

#define BIND(...) PLACEMENT(BERTH_POLICY_BIND, NODES(__VA_ARGS__))

FIXTURE(pool)
{
	struct placed block;
};

FIXTURE_VARIANT(pool)
{
	uint64_t flags;
};

FIXTURE_VARIANT_ADD(pool, best_effort){ 0 };
FIXTURE_VARIANT_ADD(pool, strict){ BERTH_POOL_STRICT };
FIXTURE_VARIANT_ADD(pool, exportable){ BERTH_POOL_EXPORTABLE };

FIXTURE_SETUP(pool)
{
	ASSERT_EQ(0, run_on_cpu(0));
}

FIXTURE_TEARDOWN(pool)
{
}

/* Replaces the fixture's block with a touched one. */
#define PLACE(node, placement)                                                                \
	do {                                                                                  \
		if (self->block.pool)                                                         \
			ASSERT_OK(berth_pool_destroy(self->block.pool));                      \
		ASSERT_OK(placed_alloc(&self->block, node, variant->flags, placement, SIZE)); \
		placed_touch(&self->block);                                                   \
	} while (0)

#define ASSERT_ON(id, bytes) ASSERT_EQ(bytes, placed_on(&self->block, id))

TEST_F(pool, bind_and_preferred_override_the_pools_node)
{
	PLACE(BERTH_CPU(0), BIND(BERTH_CPU(SMALL)));
	ASSERT_ON(SMALL, SIZE);
	PLACE(BERTH_CPU(0), PLACEMENT(BERTH_POLICY_PREFERRED, NODES(BERTH_CPU(1))));
	ASSERT_ON(1, SIZE);
	PLACE(BERTH_CPU(0), BIND(BERTH_CPU(1), BERTH_CPU(SMALL)));
	ASSERT_EQ(SIZE, placed_on(&self->block, 1) + placed_on(&self->block, SMALL));
}

TEST_F(pool, interleave_is_even)
{
	for (int pages = BERTH_PAGES_TRANSPARENT; pages <= BERTH_PAGES_BASE; pages++) {
		PLACE(0, PLACEMENT(BERTH_POLICY_INTERLEAVE, pages,
				   NODES(BERTH_CPU(1), BERTH_CPU(FAST), BERTH_CPU(LARGE))));
		ASSERT_ON(1, SIZE / 3);
		ASSERT_ON(FAST, SIZE / 3);
		ASSERT_ON(LARGE, SIZE / 3);
	}
}

#define WEIGHTED                                                                                   \
	PLACEMENT(BERTH_POLICY_INTERLEAVE, NODES(BERTH_CPU(1), BERTH_CPU(FAST), BERTH_CPU(SMALL)), \
		  .weights = (const unsigned int[]){ 200, 300, 100 })

TEST_F(pool, weights_are_kept_in_one_kernel_mapping)
{
	PLACE(0, WEIGHTED);
	ASSERT_ON(1, SIZE / 3);
	ASSERT_ON(FAST, SIZE / 2);
	ASSERT_ON(SMALL, SIZE / 6);
	ASSERT_EQ(1, mappings_in(self->block.ptr, SIZE));
}

TEST_F(pool, local_follows_the_thread_that_touches)
{
	struct placed *block = &self->block;

	ASSERT_OK(placed_alloc(block, 0, variant->flags, PLACEMENT(BERTH_POLICY_LOCAL), SIZE));
	memset(block->ptr, 1, 2 * MiB);
	ASSERT_EQ(0, run_on_cpu(1));
	placed_touch(block);
	ASSERT_ON(0, 2 * MiB);
	ASSERT_ON(1, SIZE - 2 * MiB);
}

TEST_F(pool, bandwidth_and_capacity_choose_among_neighbours)
{
	PLACE(BERTH_CPU(0), PLACEMENT(BERTH_POLICY_BANDWIDTH));
	ASSERT_ON(FAST, SIZE);
	PLACE(BERTH_CPU(0), PLACEMENT(BERTH_POLICY_CAPACITY));
	ASSERT_ON(LARGE, SIZE);
	PLACE(BERTH_CPU(SMALL), PLACEMENT(BERTH_POLICY_BANDWIDTH));
	ASSERT_ON(1, SIZE);
	PLACE(BERTH_CPU(1), PLACEMENT(BERTH_POLICY_CAPACITY));
	ASSERT_ON(1, SIZE);
	PLACE(0, PLACEMENT(BERTH_POLICY_BANDWIDTH, NODES(BERTH_CPU(LARGE), BERTH_CPU(1))));
	ASSERT_ON(1, SIZE);
}

TEST_F(pool, migration_moves_every_page_and_later_blocks)
{
	struct placed *block = &self->block;

	PLACE(0, WEIGHTED);
	ASSERT_OK(berth_pool_migrate(block->pool, BERTH_CPU(LARGE)));
	ASSERT_ON(LARGE, SIZE);
	ASSERT_TRUE(placed_intact(block));
	ASSERT_OK(berth_alloc(block->pool, SIZE, 0, &block->ptr));
	placed_touch(block);
	ASSERT_ON(LARGE, SIZE);
}

TEST_F(pool, a_new_placement_moves_every_page)
{
	struct placed *block = &self->block;

	PLACE(BERTH_CPU(0), NULL);
	ASSERT_OK(berth_pool_place(block->pool, WEIGHTED));
	ASSERT_ON(1, SIZE / 3);
	ASSERT_ON(FAST, SIZE / 2);
	ASSERT_ON(SMALL, SIZE / 6);
	ASSERT_OK(berth_pool_place(block->pool,
				   PLACEMENT(BERTH_POLICY_BIND, BERTH_PAGES_BASE, BERTH_PLACE_LOCK,
					     NODES(BERTH_CPU(LARGE)))));
	ASSERT_ON(LARGE, SIZE);
	ASSERT_EQ(SIZE, locked_bytes());
	ASSERT_OK(placed_report(block));
	ASSERT_EQ(0, block->info.huge_bytes);
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(pool, one_dedicated_block_migrates_alone)
{
	struct placed *block = &self->block, other;

	ASSERT_OK(placed_alloc(block, BERTH_CPU(1), variant->flags | BERTH_POOL_DEDICATED, NULL,
			       SIZE));
	other = *block;
	ASSERT_OK(berth_alloc(block->pool, SIZE, 0, &other.ptr));
	placed_touch(block);
	placed_touch(&other);
	ASSERT_OK(berth_migrate(block->ptr, BERTH_CPU(FAST)));
	ASSERT_ON(FAST, SIZE);
	ASSERT_EQ(SIZE, placed_on(&other, 1));
	ASSERT_TRUE(placed_intact(block));

	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_ON(FAST, SIZE);
	ASSERT_EQ(SIZE, placed_on(&other, 1));
}

TEST_F(pool, restore_from_ram_and_from_nvme_keeps_the_placement)
{
	struct placed *block = &self->block;

	for (int tier = BERTH_TIER_HOST; tier <= BERTH_TIER_DISK; tier++) {
		PLACE(BERTH_CPU(1), NULL);
		ASSERT_OK(berth_pool_evict(block->pool, tier));
		ASSERT_ON(ANY_NODE, 0);
		ASSERT_OK(berth_pool_restore(block->pool));
		ASSERT_ON(1, SIZE);
		ASSERT_TRUE(placed_intact(block));

		PLACE(0, WEIGHTED);
		ASSERT_OK(berth_pool_evict(block->pool, tier));
		ASSERT_OK(berth_pool_restore(block->pool));
		ASSERT_ON(FAST, SIZE / 2);
		ASSERT_ON(SMALL, SIZE / 6);
		ASSERT_TRUE(placed_intact(block));
	}
}

TEST_F(pool, a_lock_follows_migration_and_restore)
{
	struct placed *block = &self->block;

	PLACE(BERTH_CPU(1), PLACEMENT(.flags = BERTH_PLACE_LOCK));
	ASSERT_OK(berth_pool_migrate(block->pool, BERTH_CPU(FAST)));
	ASSERT_EQ(SIZE, locked_bytes());
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_HOST));
	ASSERT_EQ(0, locked_bytes());
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_EQ(SIZE, locked_bytes());
	ASSERT_ON(FAST, SIZE);
}

TEST_F(pool, the_query_agrees_with_the_kernel)
{
	struct berth_pages_info entries[8] = { { .sz = sizeof(*entries) } };
	size_t count = ARRAY_SIZE(entries), on[SMALL + 1] = { 0 };

	PLACE(0, WEIGHTED);
	ASSERT_OK(berth_where(self->block.ptr, SIZE, entries, &count));
	for (size_t i = 0; i < count; i++) {
		ASSERT_NE(0, entries[i].node);
		on[BERTH_NODE_INDEX(entries[i].node)] += entries[i].bytes;
	}
	for (int id = 0; id <= SMALL; id++)
		ASSERT_ON(id, on[id]);
}

TEST(a_full_node_fails_strict_at_the_call)
{
	struct placed block;
	void *more;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(SMALL), BERTH_POOL_STRICT, NULL, SIZE));
	placed_touch(&block);
	ASSERT_FAILS(-ENOMEM, berth_alloc(block.pool, TOO_MUCH, 0, &more), "nodes 4 have no room");
	ASSERT_TRUE(placed_intact(&block));
	ASSERT_OK(berth_alloc(block.pool, SIZE, 0, &block.ptr));
	ASSERT_EQ(SIZE, placed_on(&block, SMALL));
}

TEST(a_full_node_overflows_at_best_effort)
{
	struct placed block;

	ASSERT_OK(placed_alloc(&block, 0, 0, BIND(BERTH_CPU(SMALL)), TOO_MUCH));
	placed_touch(&block);
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(BERTH_PLACED_OTHER_NODE, block.info.flags);
	ASSERT_GT(block.info.placed_bytes, 64 * MiB);
	ASSERT_EQ(placed_on(&block, SMALL), block.info.placed_bytes);
	ASSERT_EQ(TOO_MUCH - block.info.placed_bytes, block.info.stray_bytes);
}

TEST(a_strict_migration_to_a_full_node_leaves_every_page_at_home)
{
	struct placed block;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(LARGE), BERTH_POOL_STRICT, NULL, TOO_MUCH));
	placed_touch(&block);
	ASSERT_FAILS(-ENOMEM, berth_pool_migrate(block.pool, BERTH_CPU(SMALL)), "no room");
	ASSERT_EQ(TOO_MUCH, placed_on(&block, LARGE));
	ASSERT_TRUE(placed_intact(&block));
}

/* Linux 6.12 makes them fit by dropping them, and the first write would be fatal. */
TEST(pages_of_zeros_count_towards_a_full_node)
{
	struct placed block;

	ASSERT_FAILS(-ENOMEM,
		     placed_alloc(&block, BERTH_CPU(SMALL), BERTH_POOL_STRICT, NULL, TOO_MUCH),
		     "no room");
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(LARGE), BERTH_POOL_STRICT, NULL, TOO_MUCH));
	ASSERT_FAILS(-ENOMEM, berth_pool_migrate(block.pool, BERTH_CPU(SMALL)), "no room");
	ASSERT_EQ(TOO_MUCH, placed_on(&block, LARGE));
}

TEST(a_best_effort_migration_to_a_full_node_moves_what_fits)
{
	struct placed block;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(LARGE), 0, NULL, TOO_MUCH));
	placed_touch(&block);
	ASSERT_OK(berth_pool_migrate(block.pool, BERTH_CPU(SMALL)));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(BERTH_PLACED_OTHER_NODE, block.info.flags);
	ASSERT_GT(block.info.placed_bytes, 64 * MiB);
	ASSERT_EQ(placed_on(&block, SMALL), block.info.placed_bytes);
	ASSERT_TRUE(placed_intact(&block));
}

TEST(a_strict_restore_to_a_full_node_can_be_retried)
{
	struct placed block, rival;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(SMALL), BERTH_POOL_STRICT, NULL, TOO_MUCH / 2));
	placed_touch(&block);
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_DISK));
	ASSERT_OK(placed_alloc(&rival, BERTH_CPU(SMALL), BERTH_POOL_STRICT, NULL, TOO_MUCH / 2));
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(block.pool), "no room");
	ASSERT_OK(berth_pool_destroy(rival.pool));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_EQ(block.size, placed_on(&block, SMALL));
	ASSERT_TRUE(placed_intact(&block));
}

/* The kernel will not move a page that a child maps too. */
TEST(migration_after_a_fork_still_moves_every_page)
{
	struct placed block;
	pid_t child;
	int ret;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), 0, NULL, SIZE));
	placed_touch(&block);
	child = fork();
	if (!child)
		_exit(pause());
	ASSERT_GT(child, 0);
	ret = berth_pool_migrate(block.pool, BERTH_CPU(FAST));
	kill(child, SIGKILL);
	ASSERT_OK(ret);
	ASSERT_EQ(SIZE, placed_on(&block, FAST));
	ASSERT_TRUE(placed_intact(&block));
}

TEST(an_excluded_node_fails_strict_and_is_reported_otherwise)
{
	struct placed block;
	int near;

	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "0,4"));
	ASSERT_FAILS(-EPERM, placed_alloc(&block, BERTH_CPU(1), BERTH_POOL_STRICT, NULL, SIZE),
		     "the cpuset excludes the memory of cpu1");
	ASSERT_OK(berth_node_near(BERTH_CPU(1), &near));
	ASSERT_EQ(BERTH_CPU(SMALL), near);
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), 0, NULL, SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, SMALL));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(BERTH_PLACED_UNBOUND | BERTH_PLACED_OTHER_NODE, block.info.flags);
	ASSERT_TRUE(strstr(block.info.reason, "cpuset"));

	/* /proc still tells where get_mempolicy() may not. */
	ASSERT_EQ(0, refuse_call(SYS_get_mempolicy, -1, EPERM));
	ASSERT_OK(berth_node_near(BERTH_CPU(1), &near));
	ASSERT_EQ(BERTH_CPU(SMALL), near);
}

TEST(a_cpuset_that_shrinks_fails_the_next_strict_call)
{
	struct placed block;
	void *more;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), BERTH_POOL_STRICT, NULL, 2 * MiB));
	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "0"));
	ASSERT_FAILS(-EPERM, berth_alloc(block.pool, SIZE, 0, &more), "cpuset");
}

/* With nowhere to overflow to, one fault too many would call the OOM killer. */
TEST(strict_stops_short_of_a_full_cpuset)
{
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "4"));
	ASSERT_FAILS(-ENOMEM, placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, TOO_MUCH), "cpuset");
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, TOO_MUCH / 2));
}

TEST(strict_stops_short_of_a_cgroups_limit)
{
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("memory.max", "64M"));
	ASSERT_FAILS(-ENOMEM, placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, TOO_MUCH), "cgroup");
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, 48 * MiB));
}

TEST(pages_that_are_in_memory_need_no_room)
{
	const int node = BERTH_CPU(1);
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("memory.max", "64M"));
	ASSERT_OK(placed_alloc(&block, node, BERTH_POOL_DEDICATED, NULL, 48 * MiB));
	placed_touch(&block);
	ASSERT_OK(berth_make_unresident(block.ptr, &node, 1));
	ASSERT_OK(berth_make_resident(block.ptr, &node, 1, BERTH_ACCESS_READ_WRITE));
}

/* Only memory without a policy is watched, and only once its process has run for a while. */
TEST(pages_that_numa_balancing_watches_are_not_called_absent)
{
	char *plain = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct berth_pages_info entries[8] = { { .sz = sizeof(*entries) } };

	ASSERT_NE(MAP_FAILED, plain);
	ASSERT_EQ(1, read_number("/proc/sys/kernel/numa_balancing"));
	ASSERT_EQ(0, run_on_cpu(0));
	ASSERT_EQ(0, madvise(plain, SIZE / 2, MADV_NOHUGEPAGE));
	memset(plain, 1, SIZE);
	ASSERT_EQ(0, run_on_cpu(1));
	while (clock() < 2 * CLOCKS_PER_SEC) {
		size_t count = ARRAY_SIZE(entries);

		ASSERT_OK(berth_where(plain, SIZE, entries, &count));
		ASSERT_NE(0, entries[count - 1].page_size);
	}
}

TEST(a_placed_thread_runs_near_its_memory_and_its_pools_follow)
{
	struct placed block;

	ASSERT_EQ(0, run_on_cpu(0));
	ASSERT_OK(berth_thread_place(BIND(BERTH_CPU(SMALL)),
				     BERTH_THREAD_STRICT | BERTH_THREAD_CPUS));
	ASSERT_EQ(1, sched_getcpu());
	ASSERT_OK(placed_alloc(&block, 0, 0, NULL, SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, SMALL));
	ASSERT_FAILS(-EOPNOTSUPP, berth_thread_place(WEIGHTED, 0), "weights");
}

TEST(a_thread_whose_cpus_are_excluded_is_left_as_it_was)
{
	ASSERT_EQ(0, cgroup_enter("cpuset.cpus", "0"));
	ASSERT_FAILS(
		-EPERM,
		berth_thread_place(BIND(BERTH_CPU(1)), BERTH_THREAD_STRICT | BERTH_THREAD_CPUS),
		"cpuset.cpus");
	ASSERT_EQ(MPOL_DEFAULT, policy_at(NULL, 0, NULL));
	ASSERT_OK(berth_thread_place(BIND(BERTH_CPU(1)), BERTH_THREAD_CPUS));
	ASSERT_EQ(MPOL_BIND, policy_at(NULL, 0, NULL));
}

TEST(node_lists_are_relative_to_the_cpuset)
{
	int nodes[4];
	size_t count = ARRAY_SIZE(nodes);

	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "1,3-4"));
	ASSERT_OK(berth_nodes_parse("!+1", nodes, &count));
	ASSERT_EQ(2, count);
	ASSERT_EQ(BERTH_CPU(1), nodes[0]);
	ASSERT_EQ(BERTH_CPU(4), nodes[1]);
}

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
FIXTURE_VARIANT_ADD(huge, exportable){ BERTH_POOL_EXPORTABLE };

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

TEST_HARNESS_MAIN
