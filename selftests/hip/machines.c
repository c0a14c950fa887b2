// SPDX-License-Identifier: MIT
/* AMD's own HIP runtime on modelled machines whose memory is not like an Instinct's. */
#include "selftests/hip/hip.h"

static bool is_apu(const struct berth_topology *topology, int node)
{
	struct berth_node_info info = { .sz = sizeof(info) };

	return berth_topology_find(topology, node, &info) || info.flags & BERTH_NODE_APU;
}

/* HIP calls an APU with a carve-out integrated. Counted as host RAM, a large pool could not wake. */
TEST(memory_that_the_host_never_has_is_not_counted_as_the_hosts)
{
	struct berth_topology *topology;

	REQUIRE_REAL_HIP();
	ASSERT_OK(berth_topology_open(NULL, &topology));
	EXPECT_FALSE(is_apu(topology, BERTH_AMD(0)));
	EXPECT_FALSE(is_apu(topology, HIP0));
	berth_topology_close(topology);
}

/* HIP 6.3.3 leaves host pages at the addresses that it reserves. */
TEST(the_cpu_reaches_the_block_or_faults)
{
	struct berth_pool *pool;
	char *block;

	REQUIRE_REAL_HIP();
	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &pool));
	ASSERT_OK(berth_alloc(pool, MiB, 0, (void **)&block));
	ASSERT_EQ(0, model_kfd()->write(0, block, "x", 1));
	EXPECT_TRUE(cpu_faults(block, false) || *block == 'x');
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_DISCARD));
	EXPECT_TRUE(cpu_faults(block, false));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_HARNESS_MAIN
