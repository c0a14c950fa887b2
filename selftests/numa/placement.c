// SPDX-License-Identifier: MIT
/* Placement on whatever nodes this machine has. selftests/guest has the cases that need several. */
#include <sys/resource.h>

#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

#define SIZE (4 * MiB)
#define NOBODY 65534

FIXTURE(placement)
{
	int id, node;
	struct placed block;
};

FIXTURE_SETUP(placement)
{
	REQUIRE_POLICIES();
	self->id = first_allowed();
	self->node = BERTH_CPU(self->id);
}

FIXTURE_TEARDOWN(placement)
{
}

/* The kernel reads one bit fewer of a mask than it is told, which loses the last node of a word. */
TEST_F(placement, every_node_can_be_bound)
{
	struct placed *block = &self->block;
	bool named;

	for (int id = self->id; id >= 0; id = next_allowed(id)) {
		ASSERT_OK(placed_alloc(block, BERTH_CPU(id), BERTH_POOL_STRICT, NULL, 2 * MiB));
		ASSERT_EQ(2 * MiB, placed_on(block, id));
		ASSERT_EQ(MPOL_BIND, policy_at(block->ptr, id, &named));
		ASSERT_TRUE(named);
		ASSERT_OK(berth_pool_destroy(block->pool));
	}
}

TEST_F(placement, best_effort_takes_pages_when_they_are_touched)
{
	struct placed *block = &self->block;

	ASSERT_OK(placed_alloc(block, self->node, 0, NULL, SIZE));
	ASSERT_EQ(0, placed_on(block, ANY_NODE));
	ASSERT_OK(placed_report(block));
	ASSERT_EQ(0, block->info.node);
	ASSERT_EQ(SIZE, block->info.absent_bytes);

	placed_touch(block);
	ASSERT_EQ(SIZE, placed_on(block, self->id));
	ASSERT_EQ(MPOL_PREFERRED, policy_at(block->ptr, 0, NULL));
	ASSERT_OK(placed_report(block));
	ASSERT_EQ(0, block->info.flags);
	ASSERT_STREQ("", block->info.reason);
	ASSERT_EQ(self->node, block->info.node);
	ASSERT_EQ(SIZE, block->info.placed_bytes);
	ASSERT_EQ(0, block->info.stray_bytes + block->info.absent_bytes);
}

TEST_F(placement, populate_and_residency_fault_pages_in)
{
	struct placed *block = &self->block;

	ASSERT_OK(
		placed_alloc(block, self->node, 0, PLACEMENT(.flags = BERTH_PLACE_POPULATE), SIZE));
	ASSERT_EQ(SIZE, placed_on(block, self->id));
	ASSERT_OK(placed_alloc(block, self->node, 0, NULL, SIZE));
	ASSERT_OK(berth_make_resident(block->ptr, &self->node, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_EQ(SIZE, placed_on(block, self->id));
}

TEST_F(placement, exportable_memory_is_placed_too)
{
	ASSERT_OK(placed_alloc(&self->block, self->node, BERTH_POOL_STRICT | BERTH_POOL_EXPORTABLE,
			       NULL, SIZE));
	ASSERT_EQ(SIZE, placed_on(&self->block, self->id));
	ASSERT_EQ(MPOL_BIND, policy_at(self->block.ptr, 0, NULL));
}

TEST_F(placement, base_pages_are_never_huge)
{
	ASSERT_OK(placed_alloc(&self->block, self->node, 0, PLACEMENT(.pages = BERTH_PAGES_BASE),
			       SIZE));
	placed_touch(&self->block);
	ASSERT_EQ(0, mapping_bytes(self->block.ptr, "AnonHugePages:"));
	ASSERT_OK(placed_report(&self->block));
	ASSERT_EQ(getpagesize(), self->block.info.page_size);
	ASSERT_EQ(0, self->block.info.huge_bytes);
}

TEST_F(placement, chunks_merge_into_one_kernel_mapping)
{
	for (uint64_t flags = 0; flags <= BERTH_POOL_STRICT; flags += BERTH_POOL_STRICT) {
		char *low = (char *)UINTPTR_MAX, *high = NULL;
		struct placed *block = &self->block;

		ASSERT_OK(placed_alloc(block, self->node, flags, NULL, 2 * MiB));
		for (int i = 0; i < 4; i++) {
			placed_touch(block);
			low = (char *)block->ptr < low ? block->ptr : low;
			high = (char *)block->ptr > high ? block->ptr : high;
			ASSERT_OK(berth_alloc(block->pool, 2 * MiB, 0, &block->ptr));
		}
		ASSERT_EQ(1, mappings_in(low, high - low + 2 * MiB));
		ASSERT_OK(berth_pool_destroy(block->pool));
	}
}

TEST_F(placement, lock_holds_until_the_block_is_unresident)
{
	struct placed *block = &self->block;
	struct rlimit limit;

	ASSERT_EQ(0, getrlimit(RLIMIT_MEMLOCK, &limit));
	if (limit.rlim_cur < SIZE)
		SKIP(return, "\"ulimit -l\" is below 4 MiB");
	ASSERT_OK(placed_alloc(block, self->node, BERTH_POOL_DEDICATED,
			       PLACEMENT(.flags = BERTH_PLACE_LOCK), SIZE));
	ASSERT_EQ(SIZE, mapping_bytes(block->ptr, "Locked:"));
	placed_touch(block);
	ASSERT_OK(berth_make_unresident(block->ptr, &self->node, 1));
	ASSERT_EQ(0, mapping_bytes(block->ptr, "Locked:"));
	ASSERT_OK(berth_make_resident(block->ptr, &self->node, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_EQ(SIZE, mapping_bytes(block->ptr, "Locked:"));
	ASSERT_TRUE(placed_intact(block));
}

TEST_F(placement, a_lock_is_never_best_effort)
{
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	/* Root has no limit. */
	if (!geteuid())
		ASSERT_EQ(0, seteuid(NOBODY));
	ASSERT_FAILS(-ENOMEM,
		     placed_alloc(&self->block, self->node, 0, PLACEMENT(.flags = BERTH_PLACE_LOCK),
				  SIZE),
		     "ulimit -l");
	ASSERT_EQ(0, seteuid(getuid()));
}

TEST_F(placement, missing_huge_pages_raise_no_signal)
{
	const struct berth_placement *huge = PLACEMENT(.pages = BERTH_PAGES_2M);
	const char *dir = "/sys/kernel/mm/hugepages/hugepages-2048kB";
	struct placed *block = &self->block;

	if (read_number("%s/free_hugepages", dir) || read_number("%s/nr_overcommit_hugepages", dir))
		SKIP(return, "this machine has free 2 MiB pages, or no such size");
	for (uint64_t kind = 0; kind <= BERTH_POOL_EXPORTABLE; kind += BERTH_POOL_EXPORTABLE) {
		ASSERT_FAILS(-ENOMEM,
			     placed_alloc(block, self->node, kind | BERTH_POOL_STRICT, huge, SIZE),
			     "hugepages-2048kB/nr_hugepages");
		ASSERT_OK(placed_alloc(block, self->node, kind, huge, SIZE));
		placed_touch(block);
		ASSERT_EQ(SIZE, placed_on(block, self->id));
		ASSERT_OK(placed_report(block));
		ASSERT_EQ(BERTH_PLACED_OTHER_PAGES, block->info.flags);
		ASSERT_EQ(BERTH_PAGES_2M, block->info.pages);
	}
}

TEST_F(placement, bad_placements_are_refused)
{
	const int node = self->node;
	const struct {
		const struct berth_placement *placement;
		int err;
		const char *words;
	} cases[] = {
		{ PLACEMENT(.policy = 99), -EINVAL, "BERTH_POLICY_" },
		{ PLACEMENT(.pages = 99), -EINVAL, "BERTH_PAGES_" },
		{ PLACEMENT(.flags = 1 << 9), -EINVAL, "0x200" },
		{ PLACEMENT(NODES(node)), -EINVAL, "take no nodes" },
		{ PLACEMENT(BERTH_POLICY_LOCAL, NODES(node)), -EINVAL, "take no nodes" },
		{ PLACEMENT(BERTH_POLICY_BIND, .node_count = 2), -EINVAL, "NULL" },
		{ PLACEMENT(BERTH_POLICY_BIND, NODES(0)), -EINVAL, "not a node" },
		{ PLACEMENT(BERTH_POLICY_BIND, NODES(BERTH_CPU(70000))), -ENODEV, "cpu70000" },
		{ PLACEMENT(BERTH_POLICY_BIND, NODES(node), .weights = (unsigned int[]){ 1 }),
		  -EINVAL, "INTERLEAVE" },
		{ PLACEMENT(BERTH_POLICY_INTERLEAVE, NODES(node), .weights = (unsigned int[]){ 0 }),
		  -EINVAL, "weight 0" },
		{ &(struct berth_placement){ 0 }, -EINVAL, "sz" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		ASSERT_FAILS(cases[i].err,
			     placed_alloc(&self->block, node, 0, cases[i].placement, SIZE),
			     cases[i].words);
	ASSERT_FAILS(-EOPNOTSUPP,
		     placed_alloc(&self->block, node, BERTH_POOL_CONTIGUOUS, NULL, SIZE),
		     "huge pages");
}

TEST_HARNESS_MAIN
