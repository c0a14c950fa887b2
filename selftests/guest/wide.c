// SPDX-License-Identifier: MIT
/* In the "wide" guest: nodes 0-9 and 14-65. CPU 0 is on 0, which has no memory and is nearest 65. */
#include <sched.h>
#include <sys/syscall.h>

#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

#define SIZE (4 * MiB)
#define WITH_MEMORY 61

TEST(the_last_node_of_a_mask_word_is_reached)
{
	static const int ids[] = { 7, 8, 31, 32, 63, 64, 65 };
	struct placed block;

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		ASSERT_OK(placed_alloc(&block, BERTH_CPU(ids[i]), 0, NULL, SIZE));
		placed_touch(&block);
		ASSERT_EQ(SIZE, placed_on(&block, ids[i]));
	}
}

/* A distance file has no entries for the gap, so 65's is not the 66th. */
TEST(ids_in_a_gap_are_not_nodes)
{
	struct placed block;
	size_t count = 0;
	int near;

	ASSERT_FAILS(-ENODEV, placed_alloc(&block, BERTH_CPU(11), 0, NULL, SIZE), "0-9,14-65");
	ASSERT_OK(berth_node_near(BERTH_CPU(0), &near));
	ASSERT_EQ(BERTH_CPU(65), near);
	ASSERT_EQ(-ERANGE, berth_nodes_parse("all", NULL, &count));
	ASSERT_EQ(WITH_MEMORY, count);
}

TEST(interleave_gives_every_node_its_share)
{
	struct placed block;

	ASSERT_OK(placed_alloc(&block, 0, 0, PLACEMENT(BERTH_POLICY_INTERLEAVE, BERTH_PAGES_BASE),
			       WITH_MEMORY * 64 * KiB));
	placed_touch(&block);
	for (int id = first_allowed(); id >= 0; id = next_allowed(id))
		ASSERT_EQ(64 * KiB, placed_on(&block, id));
}

TEST(interleave_and_migration_cross_the_mask_word)
{
	struct placed block;

	ASSERT_OK(placed_alloc(
		&block, 0, BERTH_POOL_STRICT,
		PLACEMENT(BERTH_POLICY_INTERLEAVE, NODES(BERTH_CPU(63), BERTH_CPU(64))), SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE / 2, placed_on(&block, 63));
	ASSERT_EQ(SIZE / 2, placed_on(&block, 64));
	ASSERT_OK(berth_pool_migrate(block.pool, BERTH_CPU(65)));
	ASSERT_EQ(SIZE, placed_on(&block, 65));
	ASSERT_TRUE(placed_intact(&block));
}

TEST(a_node_without_memory_fails_strict_and_is_replaced_otherwise)
{
	struct placed block;

	ASSERT_FAILS(-ENODEV, placed_alloc(&block, BERTH_CPU(0), BERTH_POOL_STRICT, NULL, SIZE),
		     "cpu0 has no memory; use cpu65");
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(0), 0, NULL, SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, 65));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(BERTH_PLACED_OTHER_NODE, block.info.flags);
	ASSERT_EQ(BERTH_CPU(65), block.info.node);
	ASSERT_EQ(SIZE, block.info.stray_bytes);

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(7), 0, NULL, SIZE));
	placed_touch(&block);
	ASSERT_OK(berth_pool_migrate(block.pool, BERTH_CPU(0)));
	ASSERT_EQ(SIZE, placed_on(&block, 65));
}

TEST(a_thread_on_a_node_without_memory_gets_the_nearest)
{
	struct placed block;

	ASSERT_EQ(0, run_on_cpu(0));
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, SIZE));
	ASSERT_EQ(SIZE, placed_on(&block, 65));
}

TEST(a_thread_placed_on_a_node_without_memory_gets_its_cpus)
{
	bool named;

	ASSERT_EQ(0, run_on_cpu(1));
	ASSERT_OK(berth_thread_place(PLACEMENT(BERTH_POLICY_PREFERRED, NODES(BERTH_CPU(0))),
				     BERTH_THREAD_CPUS));
	ASSERT_EQ(0, sched_getcpu());
	ASSERT_EQ(MPOL_PREFERRED, policy_at(NULL, 65, &named));
	ASSERT_TRUE(named);
}

TEST(bandwidth_needs_figures_from_the_firmware)
{
	const struct berth_placement *fastest = PLACEMENT(BERTH_POLICY_BANDWIDTH);
	struct placed block;

	ASSERT_FAILS(-EOPNOTSUPP,
		     placed_alloc(&block, BERTH_CPU(1), BERTH_POOL_STRICT, fastest, SIZE), "HMAT");
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), 0, fastest, SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, 1));
	ASSERT_OK(placed_report(&block));
	ASSERT_TRUE(strstr(block.info.reason, "HMAT"));
}

#define ENTER_VERSION_1(controller, file, value)                                                  \
	do {                                                                                      \
		int ret = cgroup_v1_enter(controller, file, value);                               \
                                                                                                  \
		if (ret == -ENODEV)                                                               \
			SKIP(return,                                                              \
				   "this kernel was built without that controller of cgroup v1"); \
		ASSERT_EQ(0, ret);                                                                \
	} while (0)

TEST(a_version_1_memory_limit_is_heeded)
{
	struct placed block;

	ENTER_VERSION_1("memory", "memory.limit_in_bytes", "32M");
	ASSERT_FAILS(-ENOMEM, placed_alloc(&block, BERTH_CPU(1), BERTH_POOL_STRICT, NULL, 64 * MiB),
		     "cgroup");
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), BERTH_POOL_STRICT, NULL, 16 * MiB));
}

TEST(a_version_1_cpuset_is_heeded)
{
	struct placed block;

	ENTER_VERSION_1("cpuset", "cpuset.mems", "1,64");
	ASSERT_FAILS(-EPERM, placed_alloc(&block, BERTH_CPU(63), BERTH_POOL_STRICT, NULL, SIZE),
		     "1,64");
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, PLACEMENT(BERTH_POLICY_INTERLEAVE),
			       SIZE));
	ASSERT_EQ(SIZE / 2, placed_on(&block, 1));
	ASSERT_EQ(SIZE / 2, placed_on(&block, 64));
}

/* x86 always has one. The distance files then have an entry too many, and are not believed. */
TEST(an_imitation_of_a_machine_without_node_0_works)
{
	struct placed block;

	ASSERT_EQ(0, run_on_cpu(1));
	ASSERT_EQ(0, hide_node(0));
	ASSERT_FAILS(-ENODEV, placed_alloc(&block, BERTH_CPU(0), 0, NULL, SIZE), "1-9,14-65");
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, SIZE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, 1));
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_EQ(SIZE, placed_on(&block, 1));
	ASSERT_TRUE(placed_intact(&block));
}

/* It has no node folder, and its policy calls give ENOSYS. */
TEST(an_imitation_of_a_kernel_without_numa_is_one_node)
{
	static const int calls[] = { SYS_mbind, SYS_set_mempolicy, SYS_get_mempolicy,
				     SYS_move_pages };
	struct placed block;

	ASSERT_EQ(0, hide_folder(NODE_DIR));
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		ASSERT_EQ(0, refuse_call(calls[i], -1, ENOSYS));
	ASSERT_EQ(-ENODEV, placed_alloc(&block, BERTH_CPU(1), 0, NULL, SIZE));
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, PLACEMENT(BERTH_POLICY_INTERLEAVE),
			       SIZE));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(0, block.info.flags);
	ASSERT_EQ(BERTH_CPU(0), block.info.node);
	ASSERT_EQ(SIZE, block.info.placed_bytes);
}

TEST_HARNESS_MAIN
