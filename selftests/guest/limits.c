// SPDX-License-Identifier: MIT
/* In the "tiers" guest: full nodes, cpusets and cgroup limits. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "selftests/guest/tiers.h"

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

TEST(a_strict_migration_to_an_excluded_node_moves_nothing)
{
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "0,4"));
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(0), BERTH_POOL_STRICT, NULL, SIZE));
	ASSERT_FAILS(-EPERM, berth_pool_migrate(block.pool, BERTH_CPU(1)), "cpuset");
	ASSERT_EQ(SIZE, placed_on(&block, 0));
}

TEST(a_best_effort_restore_outlives_the_loss_of_its_node)
{
	struct placed block;

	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), 0, NULL, SIZE));
	placed_touch(&block);
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "0"));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_TRUE(placed_intact(&block));
	ASSERT_EQ(SIZE, placed_on(&block, 0));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(BERTH_PLACED_UNBOUND | BERTH_PLACED_OTHER_NODE, block.info.flags);
	ASSERT_TRUE(strstr(block.info.reason, "cpuset"));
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

TEST(strict_stops_short_of_being_throttled)
{
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("memory.high", "32M"));
	ASSERT_FAILS(-ENOMEM, placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, 48 * MiB), "cgroup");
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, 16 * MiB));
}

TEST(a_cgroup_is_found_wherever_it_is_mounted)
{
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("memory.max", "32M"));
	ASSERT_EQ(0, hide_folder("/sys/fs/cgroup"));
	ASSERT_EQ(0, mount("none", "/var/tmp", "cgroup2", 0, NULL));
	ASSERT_FAILS(-ENOMEM, placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, 48 * MiB), "cgroup");
}

#define RIVALS 4

/* Returns NULL unless the call fails with some other error than -ENOMEM. */
static void *take_most(void *barrier)
{
	struct placed block;
	int ret;

	pthread_barrier_wait(barrier);
	ret = placed_alloc(&block, 0, BERTH_POOL_STRICT | BERTH_POOL_DEDICATED, NULL, 48 * MiB);
	return ret && ret != -ENOMEM ? barrier : NULL;
}

/* There is room for one of them. The guest fails if anything is killed. */
TEST(strict_threads_and_processes_do_not_all_take_the_same_room)
{
	pthread_barrier_t *barrier = mmap(NULL, sizeof(*barrier), PROT_READ | PROT_WRITE,
					  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;
	pthread_t threads[RIVALS];
	void *failed;
	int status;

	ASSERT_EQ(0, cgroup_enter("memory.max", "80M"));
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	ASSERT_EQ(0, pthread_barrier_init(barrier, &shared, 2 * RIVALS));
	for (int i = 0; i < RIVALS; i++) {
		if (!fork())
			_exit(!!take_most(barrier));
	}
	for (int i = 0; i < RIVALS; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, take_most, barrier));
	for (int i = 0; i < RIVALS; i++) {
		ASSERT_EQ(0, pthread_join(threads[i], &failed));
		ASSERT_EQ(NULL, failed);
		ASSERT_LT(0, wait(&status));
		ASSERT_EQ(0, status);
	}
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

TEST_HARNESS_MAIN
