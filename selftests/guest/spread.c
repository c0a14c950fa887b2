// SPDX-License-Identifier: MIT
/*
 * In a guest with CPUs on nodes 0 and 1: placement holds whatever the page size, under mlockall(),
 * with few mappings to spare, and beside a GPU whose memory is a node.
 */
#include <sys/mman.h>

#include "selftests/guest/tiers.h"

#define DEDICATED BERTH_POOL_DEDICATED
#define MAP_COUNT "/proc/sys/vm/max_map_count"

#define THREE_TO_ONE                                                          \
	PLACEMENT(BERTH_POLICY_INTERLEAVE, NODES(BERTH_CPU(0), BERTH_CPU(1)), \
		  .weights = (const unsigned int[]){ 3, 1 })

FIXTURE(spread)
{
	struct placed block;
};

FIXTURE_VARIANT(spread)
{
	uint64_t flags;
};

FIXTURE_VARIANT_ADD(spread, best_effort){ 0 };
FIXTURE_VARIANT_ADD(spread, strict){ BERTH_POOL_STRICT };
FIXTURE_VARIANT_ADD(spread, exportable){ BERTH_POOL_EXPORTABLE };

FIXTURE_SETUP(spread)
{
	ASSERT_EQ(0, run_on_cpu(0));
}

FIXTURE_TEARDOWN(spread)
{
}

/* It is large enough for whole huge pages of 32 MiB. */
#define LARGE_SIZE (96 * MiB)

TEST_F(spread, weights_hold_through_a_restore_and_a_move)
{
	struct placed *block = &self->block;

	ASSERT_OK(placed_alloc(block, 0, variant->flags | DEDICATED, THREE_TO_ONE, LARGE_SIZE));
	ASSERT_ON(1, LARGE_SIZE / 4);
	placed_touch(block);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_ON(1, LARGE_SIZE / 4);
	ASSERT_OK(berth_pool_migrate(block->pool, BERTH_CPU(1)));
	ASSERT_ON(1, LARGE_SIZE);
	ASSERT_OK(berth_pool_place(block->pool, THREE_TO_ONE));
	ASSERT_ON(1, LARGE_SIZE / 4);
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(spread, mlockall_faults_pages_in_where_they_belong)
{
	struct placed *block = &self->block;

	ASSERT_EQ(0, mlockall(MCL_FUTURE));
	ASSERT_OK(placed_alloc(block, BERTH_CPU(1), variant->flags, NULL, SIZE));
	ASSERT_ON(1, SIZE);
	ASSERT_LE(SIZE, locked_bytes());
	placed_touch(block);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_ON(1, SIZE);
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(spread, mlockall_takes_no_pages_without_room)
{
	struct placed *block = &self->block, refused;

	ASSERT_EQ(0, cgroup_enter("memory.max", "96M") ?: mlockall(MCL_FUTURE));
	ASSERT_FAILS(-ENOMEM, placed_alloc(&refused, 0, variant->flags, NULL, TOO_MUCH), "cgroup");
	/* A stack for each of a sleep's threads would not fit beside it. */
	ASSERT_OK(placed_alloc(block, 0, variant->flags, NULL, 64 * MiB));
	placed_touch(block);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, cgroup_set("memory.max", 64 * MiB));
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(block->pool), "cgroup");
}

TEST(mlockall_on_fault_leaves_a_pool_untouched)
{
	struct placed block;

	ASSERT_EQ(0, run_on_cpu(0) ?: mlockall(MCL_FUTURE | MCL_ONFAULT));
	ASSERT_OK(placed_alloc(&block, BERTH_CPU(1), 0, NULL, SIZE));
	ASSERT_EQ(0, placed_on(&block, ANY_NODE));
	placed_touch(&block);
	ASSERT_EQ(SIZE, placed_on(&block, 1));
}

TEST(a_restored_pool_has_its_huge_pages_again)
{
	struct placed block;
	size_t huge;

	ASSERT_OK(placed_alloc(&block, 0, DEDICATED, NULL, LARGE_SIZE));
	placed_touch(&block);
	huge = mapping_bytes(block.ptr, "AnonHugePages:");
	ASSERT_LT(0, huge);
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_EQ(huge, mapping_bytes(block.ptr, "AnonHugePages:"));
}

/* At the default of 65530 mappings, these 96 stripes and 32 mappings stand for 384 GiB. */
TEST(a_strict_interleave_does_not_take_a_mapping_for_each_stripe)
{
	long usual = read_number(MAP_COUNT);
	struct placed block;
	int ret;

	ASSERT_EQ(0, shell("echo %zu >" MAP_COUNT, mappings_in(NULL, SIZE_MAX) + 32));
	ret = placed_alloc(&block, 0, BERTH_POOL_STRICT | DEDICATED,
			   PLACEMENT(BERTH_POLICY_INTERLEAVE, NODES(BERTH_CPU(0), BERTH_CPU(1))),
			   192 * MiB);
	ASSERT_EQ(0, shell("echo %ld >" MAP_COUNT, usual));
	ASSERT_OK(ret);
	ASSERT_EQ(96 * MiB, placed_on(&block, 1));
	ASSERT_EQ(1, mappings_in(block.ptr, block.size));
}

/* In the "tiers" guest, with made-up files that call the fast node a GPU's. */
FIXTURE(gpu_node)
{
	struct placed block;
};

FIXTURE_VARIANT(gpu_node)
{
	const char *setup;
};

FIXTURE_VARIANT_ADD(gpu_node, by_the_driver){
	"mkdir -p nvidia/gpus/0009:01:00.0 && echo 'Node: 2' >nvidia/gpus/0009:01:00.0/numa_status"
};
FIXTURE_VARIANT_ADD(gpu_node, by_the_firmware){ "echo 0,2 >list && mount --bind list " NODE_DIR
						"/has_generic_initiator" };

FIXTURE_SETUP(gpu_node)
{
	ASSERT_EQ(0, run_on_cpu(0) ?: hide_folder("/proc/driver"));
	ASSERT_EQ(0, shell("cd /proc/driver && %s", variant->setup));
}

FIXTURE_TEARDOWN(gpu_node)
{
}

TEST_F(gpu_node, is_used_only_where_it_is_named)
{
	struct placed *block = &self->block;

	for (int policy = BERTH_POLICY_INTERLEAVE; policy <= BERTH_POLICY_CAPACITY; policy++) {
		ASSERT_OK(placed_alloc(block, 0, 0, PLACEMENT(policy), SIZE));
		placed_touch(block);
		ASSERT_ON(FAST, 0);
	}
	ASSERT_OK(placed_alloc(block, BERTH_CPU(FAST), BERTH_POOL_STRICT, NULL, SIZE));
	ASSERT_ON(FAST, SIZE);
}

TEST_F(gpu_node, is_no_room)
{
	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "2,4"));
	ASSERT_FAILS(-ENOMEM,
		     placed_alloc(&self->block, 0, 0, PLACEMENT(.flags = BERTH_PLACE_POPULATE),
				  TOO_MUCH),
		     "cpuset");
}

/* Left alone, the kernel would take the GPU's free pages before it dropped the cache. */
TEST_F(gpu_node, takes_no_backup_when_the_host_is_full_of_cache)
{
	long before = anonymous_bytes(FAST);

	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "4"));
	ASSERT_OK(placed_alloc(&self->block, 0, 0, NULL, SIZE));
	placed_touch(&self->block);
	ASSERT_EQ(0, shell("truncate -s 128M /var/tmp/cached && cat /var/tmp/cached >/dev/null"));
	ASSERT_EQ(0, cgroup_enter("cpuset.mems", "2,4"));
	EXPECT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_HOST));
	EXPECT_LT(anonymous_bytes(FAST) - before, 2 * (long)MiB);
	ASSERT_EQ(0, unlink("/var/tmp/cached"));
}

TEST_HARNESS_MAIN
