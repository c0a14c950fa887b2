// SPDX-License-Identifier: MIT
/* In the "tiers" guest: where an evicted pool's contents go, under real limits and on a real disk. */
#include <sys/mman.h>

#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

#define SIZE (96 * MiB)

FIXTURE(backup)
{
	struct placed block;
	struct berth_evict_info info;
};

FIXTURE_SETUP(backup)
{
	ASSERT_EQ(0, run_on_cpu(0));
	self->info.sz = sizeof(self->info);
}

FIXTURE_TEARDOWN(backup)
{
}

/* After cgroup_enter(), so that the pool is charged to that group. */
#define FILL_POOL()                                                                 \
	do {                                                                        \
		ASSERT_OK(placed_alloc(&self->block, BERTH_CPU(1), 0, NULL, SIZE)); \
		placed_touch(&self->block);                                         \
	} while (0)

#define EVICT(tier)                                                              \
	do {                                                                     \
		ASSERT_OK(berth_pool_evict(self->block.pool, tier));             \
		ASSERT_OK(berth_pool_evict_info(self->block.pool, &self->info)); \
		ASSERT_EQ(0, placed_on(&self->block, ANY_NODE));                 \
	} while (0)

#define RESTORE()                                                \
	do {                                                     \
		ASSERT_OK(berth_pool_restore(self->block.pool)); \
		ASSERT_EQ(SIZE, placed_on(&self->block, 1));     \
		ASSERT_TRUE(placed_intact(&self->block));        \
	} while (0)

TEST_F(backup, a_sleep_frees_the_ram_of_a_host_pool)
{
	long before = anonymous_bytes(1);

	FILL_POOL();
	EVICT(BERTH_TIER_AUTO);
	ASSERT_EQ(SIZE, self->info.disk_bytes);
	ASSERT_LT(anonymous_bytes(1) - before, (long)SIZE / 8);
	RESTORE();
}

TEST_F(backup, in_ram_it_is_on_the_pools_node)
{
	long before;

	FILL_POOL();
	before = anonymous_bytes(1);
	EVICT(BERTH_TIER_HOST);
	ASSERT_EQ(SIZE, self->info.ram_bytes);
	ASSERT_EQ(0, self->info.disk_bytes);
	ASSERT_EQ(BERTH_CPU(1), self->info.backup_node);
	ASSERT_LT(labs(anonymous_bytes(1) - before), (long)SIZE / 8);
	RESTORE();
}

TEST_F(backup, goes_to_the_node_that_is_named)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts), .backup_node = BERTH_CPU(3) };
	long before = anonymous_bytes(3);

	FILL_POOL();
	ASSERT_OK(berth_pool_set_evict_opts(self->block.pool, &opts));
	EVICT(BERTH_TIER_HOST);
	ASSERT_GT(anonymous_bytes(3) - before, (long)(SIZE - MiB));
	RESTORE();
}

/* Node 4 has no room for a second copy, nor for staging. */
TEST_F(backup, a_strict_pool_that_fills_its_node_can_leave_it)
{
	struct placed *block = &self->block;

	ASSERT_OK(placed_alloc(block, BERTH_CPU(4), BERTH_POOL_STRICT, NULL, SIZE));
	placed_touch(block);
	for (int tier = BERTH_TIER_AUTO; tier <= BERTH_TIER_DISK; tier++) {
		EVICT(tier);
		ASSERT_OK(berth_pool_restore(block->pool));
		ASSERT_EQ(SIZE, placed_on(block, 4));
		ASSERT_TRUE(placed_intact(block));
	}
}

/* The machine has gigabytes free (sglang#35641). The guest fails if anything is killed. */
TEST_F(backup, a_cgroups_limit_sends_the_rest_to_disk)
{
	BERTH_OPTS(berth_evict_opts, opts, .backup_node = BERTH_CPU(1));

	ASSERT_EQ(0, cgroup_enter("memory.max", "176M"));
	FILL_POOL();
	ASSERT_OK(berth_pool_set_evict_opts(self->block.pool, &opts));
	EVICT(BERTH_TIER_AUTO);
	ASSERT_GT(self->info.ram_bytes, 0);
	ASSERT_LE(self->info.ram_bytes, (176 * MiB - SIZE) / 2);
	ASSERT_EQ(SIZE, self->info.ram_bytes + self->info.disk_bytes);
	RESTORE();
}

TEST_F(backup, a_cgroups_limit_refuses_ram_alone)
{
	ASSERT_EQ(0, cgroup_enter("memory.max", "144M"));
	FILL_POOL();
	ASSERT_FAILS(-ENOMEM, berth_pool_evict(self->block.pool, BERTH_TIER_HOST), "cgroup");
	ASSERT_TRUE(placed_intact(&self->block));
	EVICT(BERTH_TIER_DISK);
	RESTORE();
}

TEST_F(backup, a_limit_that_was_lowered_refuses_restore_until_it_is_raised)
{
	ASSERT_EQ(0, cgroup_enter("memory.max", "max"));
	FILL_POOL();
	EVICT(BERTH_TIER_DISK);
	ASSERT_EQ(0, cgroup_enter("memory.max", "64M"));
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(self->block.pool), "cgroup");
	ASSERT_EQ(0, cgroup_enter("memory.max", "128M"));
	RESTORE();
}

TEST_F(backup, pages_in_swap_are_not_taken_for_unwritten)
{
	size_t in_ram;

	FILL_POOL();
	ASSERT_EQ(0, system("dd if=/dev/zero of=/swap bs=1M count=16 2>/dev/null && "
			    "mkswap /swap >/dev/null 2>&1 && swapon /swap"));
	EXPECT_EQ(0, madvise(self->block.ptr, 8 * MiB, MADV_PAGEOUT));
	in_ram = placed_on(&self->block, ANY_NODE);
	EXPECT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, system("swapoff /swap && rm /swap"));
	ASSERT_LT(in_ram, SIZE);
	RESTORE();
}

/* Pages pass from the pool that makes way to the one that wakes, but only on the right node. */
TEST_F(backup, a_restore_inherits_no_pages_that_have_strayed)
{
	BERTH_OPTS(berth_evict_opts, opts, .flags = BERTH_EVICT_AUTO);
	const unsigned long elsewhere = 1 << 3;
	struct placed other;

	FILL_POOL();
	EVICT(BERTH_TIER_DISK);
	ASSERT_OK(placed_alloc(&other, BERTH_CPU(1), 0, NULL, SIZE));
	placed_touch(&other);
	ASSERT_EQ(0, mbind(other.ptr, SIZE / 2, MPOL_BIND, &elsewhere, 64, MPOL_MF_MOVE));
	ASSERT_EQ(SIZE / 2, placed_on(&other, 3));
	ASSERT_OK(berth_pool_set_evict_opts(other.pool, &opts));
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(1), BERTH_MEMORY_HOST, SIZE));
	RESTORE();
	ASSERT_EQ(0, placed_on(&other, ANY_NODE));
}

TEST_F(backup, reaches_the_nvme_disk_by_io_uring_past_the_page_cache)
{
	uint64_t fastest = BERTH_IO_URING | BERTH_IO_DIRECT | BERTH_IO_TMPFILE;
	struct traffic start = disk_traffic(), evicted;

	FILL_POOL();
	EVICT(BERTH_TIER_DISK);
	evicted = disk_traffic();
	ASSERT_EQ(fastest, self->info.io & fastest);
	ASSERT_EQ(0, self->info.ram_bytes);
	ASSERT_GE(evicted.written - start.written, SIZE);
	RESTORE();
	ASSERT_GE(disk_traffic().read - evicted.read, SIZE);
}

TEST_HARNESS_MAIN
