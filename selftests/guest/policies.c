// SPDX-License-Identifier: MIT
/* In the "tiers" guest: each policy, and that migration and restore keep to it. */
#include <sched.h>
#include <sys/mman.h>
#include <time.h>

#include "selftests/guest/tiers.h"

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
FIXTURE_VARIANT_ADD(pool, exportable){ BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED };

/* For a dedicated pool or a buffer, which cannot be packed. */
#define UNPACKED_FLAGS (variant->flags & ~BERTH_POOL_PACKED)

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

	ASSERT_OK(placed_alloc(block, BERTH_CPU(1), UNPACKED_FLAGS | BERTH_POOL_DEDICATED, NULL,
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

/* A restore fills each chunk at some other address, by which interleaving must not go. */
TEST_F(pool, restore_puts_each_interleaved_page_back_on_its_node)
{
	const struct berth_placement *placements[] = {
		WEIGHTED,
		PLACEMENT(BERTH_POLICY_INTERLEAVE,
			  NODES(BERTH_CPU(1), BERTH_CPU(FAST), BERTH_CPU(LARGE))),
	};
	size_t before[SIZE / (2 * MiB)];

	if (variant->flags & BERTH_POOL_EXPORTABLE)
		SKIP(return, "a file's pages go by their offset, and not by their address");
	for (size_t i = 0; i < 2 * ARRAY_SIZE(placements); i++) {
		char *ptr;

		PLACE(0, placements[i / 2]);
		ptr = self->block.ptr;
		for (size_t at = 0; at < ARRAY_SIZE(before); at++)
			before[at] = bytes_on(ptr + at * 2 * MiB, 2 * MiB, FAST);
		ASSERT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_HOST));
		ASSERT_OK(berth_pool_restore(self->block.pool));
		for (size_t at = 0; at < ARRAY_SIZE(before); at++)
			ASSERT_EQ(before[at], bytes_on(ptr + at * 2 * MiB, 2 * MiB, FAST));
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

TEST_F(pool, a_buffer_is_placed_wherever_it_is_mapped)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts),
					  .flags = UNPACKED_FLAGS,
					  .placement = BIND(BERTH_CPU(FAST)) };
	struct placed *block = &self->block;
	const int node = BERTH_CPU(0);
	struct berth_buffer *buffer;

	block->size = SIZE;
	ASSERT_OK(berth_buffer_create(&opts, SIZE, &buffer));
	ASSERT_OK(berth_vm_reserve(node, SIZE, 0, NULL, &block->ptr));
	ASSERT_OK(berth_vm_map(block->ptr, SIZE, buffer, 0));
	ASSERT_OK(berth_vm_set_access(block->ptr, SIZE, &node, 1, BERTH_ACCESS_READ_WRITE));
	placed_touch(block);
	ASSERT_ON(FAST, SIZE);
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

/* Only memory without a policy is watched, and only once its process has run for a while. */
TEST(pages_that_numa_balancing_watches_are_not_called_absent)
{
	char *plain = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct berth_pages_info entries[8] = { { .sz = sizeof(*entries) } };

	ASSERT_NE(MAP_FAILED, plain);
	ASSERT_EQ(0, numa_balancing_set(true));
	ASSERT_EQ(0, run_on_cpu(0));
	ASSERT_EQ(0, madvise(plain, SIZE / 2, MADV_NOHUGEPAGE));
	memset(plain, 1, SIZE);
	ASSERT_EQ(0, run_on_cpu(1));
	while (clock() < 2 * CLOCKS_PER_SEC) {
		size_t count = ARRAY_SIZE(entries);

		ASSERT_OK(berth_where(plain, SIZE, entries, &count));
		ASSERT_NE(0, entries[count - 1].page_size);
	}
	ASSERT_EQ(0, numa_balancing_set(false));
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

TEST_HARNESS_MAIN
