// SPDX-License-Identifier: MIT
/* In the "tiers" guest: a pool with no node and no placement follows the launcher's policy. */
#include <sys/mman.h>

#include "selftests/guest/tiers.h"

#define NODE_COUNT 5
#define PREFERRED_MANY 5
#define RELATIVE_NODES (1 << 14)
#define STATIC_NODES (1 << 15)

FIXTURE(launcher)
{
	struct placed block;
};

FIXTURE_VARIANT(launcher)
{
	int mode;
	unsigned long mask;
	/* Where pages go that CPU 0 touches, and over how many nodes. */
	unsigned long lands_on;
	int spread;
};

FIXTURE_VARIANT_ADD(launcher, none){ MPOL_DEFAULT, 0, 0x1, 1 };
FIXTURE_VARIANT_ADD(launcher, local){ MPOL_LOCAL, 0, 0x1, 1 };
FIXTURE_VARIANT_ADD(launcher, preferred){ MPOL_PREFERRED, 0x8, 0x8, 1 };
FIXTURE_VARIANT_ADD(launcher, preferred_many){ PREFERRED_MANY, 0xa, 0x8, 1 };
FIXTURE_VARIANT_ADD(launcher, bind){ MPOL_BIND | STATIC_NODES, 0xa, 0x8, 1 };
FIXTURE_VARIANT_ADD(launcher, interleave){ MPOL_INTERLEAVE, 0x7, 0x7, 3 };
FIXTURE_VARIANT_ADD(launcher, relative){ MPOL_INTERLEAVE | RELATIVE_NODES, 0x48, 0xa, 2 };

FIXTURE_SETUP(launcher)
{
	ASSERT_EQ(0, run_on_cpu(0));
	ASSERT_EQ(0, set_mempolicy(variant->mode, variant->mask ? &variant->mask : NULL, 16));
}

FIXTURE_TEARDOWN(launcher)
{
	EXPECT_OK(berth_pool_destroy(self->block.pool));
}

#define ASSERT_FOLLOWS(ptr)                                                                 \
	for (int id = 0; id < NODE_COUNT; id++) {                                           \
		long share = variant->lands_on >> id & 1 ? SIZE / variant->spread : 0;      \
                                                                                            \
		ASSERT_LE(labs((long)bytes_on(ptr, SIZE, id) - share), share ? 4 * MiB : 0) \
		TH_LOG("on node %d", id);                                                   \
	}

#define ASSERT_POOL_FOLLOWS(flags, placement)                                     \
	do {                                                                      \
		ASSERT_OK(placed_alloc(&self->block, 0, flags, placement, SIZE)); \
		placed_touch(&self->block);                                       \
		ASSERT_FOLLOWS(self->block.ptr);                                  \
		ASSERT_OK(placed_report(&self->block));                           \
		ASSERT_EQ(BERTH_POLICY_DEFAULT, self->block.info.policy);         \
		ASSERT_EQ(0, self->block.info.stray_bytes);                       \
	} while (0)

TEST_F(launcher, a_default_pool_lands_where_plain_memory_does)
{
	void *plain = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	ASSERT_FOLLOWS(plain);
	ASSERT_POOL_FOLLOWS(0, NULL);
	ASSERT_EQ(MPOL_DEFAULT, policy_at(self->block.ptr, 0, NULL));
}

TEST_F(launcher, so_does_a_strict_one)
{
	ASSERT_POOL_FOLLOWS(BERTH_POOL_STRICT, NULL);
}

TEST_F(launcher, a_pool_that_names_a_node_does_not)
{
	ASSERT_OK(placed_alloc(&self->block, BERTH_CPU(SMALL), 0, NULL, 4 * MiB));
	placed_touch(&self->block);
	ASSERT_ON(SMALL, 4 * MiB);
}

TEST(an_interleaved_default_pool_survives_a_sleep_and_can_move_to_its_own_node)
{
	struct placed block;

	ASSERT_EQ(0, run_on_cpu(0));
	ASSERT_EQ(0, set_mempolicy(MPOL_INTERLEAVE, &(unsigned long){ 0x3 }, 16));
	ASSERT_OK(placed_alloc(&block, 0, 0, NULL, SIZE));
	placed_touch(&block);
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_GE(placed_on(&block, 0), SIZE / 4);
	ASSERT_GE(placed_on(&block, 1), SIZE / 4);
	ASSERT_OK(berth_pool_migrate(block.pool, BERTH_CPU(0)));
	ASSERT_EQ(SIZE, placed_on(&block, 0));
	ASSERT_TRUE(placed_intact(&block));
}

/* A fault under MPOL_BIND on a full node would call the OOM killer. */
TEST(a_bind_to_a_small_node_limits_what_berth_faults_in)
{
	const int node = BERTH_CPU(SMALL);
	struct placed block;

	ASSERT_EQ(0, set_mempolicy(MPOL_BIND, &(unsigned long){ 1 << SMALL }, 16));
	ASSERT_EQ(-ENOMEM, placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, TOO_MUCH));
	ASSERT_OK(placed_alloc(&block, 0, 0, NULL, TOO_MUCH));
	ASSERT_EQ(-ENOMEM, berth_make_resident(block.ptr, &node, 1, BERTH_ACCESS_READ_WRITE));
}

TEST_HARNESS_MAIN
