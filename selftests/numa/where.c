// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

#define SIZE (8 * MiB)

FIXTURE(where)
{
	int node;
	struct placed block;
	struct berth_pages_info entries[4];
	size_t count;
};

FIXTURE_SETUP(where)
{
	REQUIRE_POLICIES();
	self->node = BERTH_CPU(first_allowed());
	self->entries[0].sz = sizeof(self->entries[0]);
	self->count = ARRAY_SIZE(self->entries);
	ASSERT_OK(placed_alloc(&self->block, self->node, 0, PLACEMENT(.pages = BERTH_PAGES_BASE),
			       SIZE));
}

FIXTURE_TEARDOWN(where)
{
}

#define ASSERT_ENTRY(index, its_node, its_page_size, its_bytes)           \
	do {                                                              \
		ASSERT_EQ(its_node, self->entries[index].node);           \
		ASSERT_EQ(its_page_size, self->entries[index].page_size); \
		ASSERT_EQ(its_bytes, self->entries[index].bytes);         \
	} while (0)

TEST_F(where, counts_to_the_byte_and_faults_nothing_in)
{
	size_t page = getpagesize();
	char *start = self->block.ptr;

	start[0] = start[2 * page] = 1;
	ASSERT_OK(berth_where(start + 100, 3 * page, self->entries, &self->count));
	ASSERT_EQ(2, self->count);
	ASSERT_ENTRY(0, self->node, page, 2 * page - 100);
	ASSERT_ENTRY(1, 0, 0, page + 100);
	ASSERT_EQ(2 * page, placed_on(&self->block, ANY_NODE));
}

TEST_F(where, tells_huge_pages_from_base_pages_in_one_mapping)
{
	long huge = read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
	char *start;

	if (huge < 0)
		SKIP(return, "the kernel gave no transparent huge page");
	ASSERT_OK(berth_alloc(self->block.pool, 4 * huge, huge, (void **)&start));
	ASSERT_EQ(0, madvise(start, 4 * huge, MADV_HUGEPAGE));
	start[2 * huge] = 1;
	/* In this order khugepaged never has the chance to collapse the base page. */
	ASSERT_EQ(0, madvise(start, 4 * huge, MADV_NOHUGEPAGE));
	start[0] = 1;
	if (mapping_bytes(start, "AnonHugePages:") != huge)
		SKIP(return, "the kernel gave no transparent huge page");
	ASSERT_OK(berth_where(start, 2 * huge + MiB, self->entries, &self->count));
	ASSERT_EQ(3, self->count);
	ASSERT_ENTRY(0, self->node, huge, MiB);
	ASSERT_ENTRY(1, self->node, getpagesize(), getpagesize());
	ASSERT_ENTRY(2, 0, 0, 2 * huge - getpagesize());
}

TEST_F(where, a_pool_is_the_sum_of_its_chunks)
{
	struct berth_pool_stats stats = { .sz = sizeof(stats) };
	void *far;

	ASSERT_OK(berth_alloc(self->block.pool, MiB, 64 * MiB, &far));
	memset(far, 1, MiB);
	placed_touch(&self->block);
	ASSERT_OK(berth_pool_stats(self->block.pool, &stats));
	ASSERT_OK(berth_pool_where(self->block.pool, self->entries, &self->count));
	ASSERT_EQ(2, self->count);
	ASSERT_ENTRY(0, self->node, getpagesize(), SIZE + MiB);
	ASSERT_ENTRY(1, 0, 0, stats.held_bytes - SIZE - MiB);
}

TEST_F(where, says_how_much_room_it_needs)
{
	size_t count = 0;

	memset(self->block.ptr, 1, MiB);
	ASSERT_FAILS(-ERANGE, berth_where(self->block.ptr, SIZE, NULL, &count), "2 entries");
	ASSERT_EQ(2, count);
	ASSERT_OK(berth_where(self->block.ptr, 0, self->entries, &count));
	ASSERT_EQ(0, count);
}

TEST_F(where, steps_by_the_callers_struct_size)
{
	struct {
		struct berth_pages_info info;
		uint64_t newer;
	} entries[2] = { { .info.sz = sizeof(entries[0]) }, { .newer = 5 } };
	size_t count = ARRAY_SIZE(entries);

	memset(self->block.ptr, 1, MiB);
	ASSERT_OK(berth_where(self->block.ptr, SIZE, &entries[0].info, &count));
	ASSERT_EQ(SIZE - MiB, entries[1].info.bytes);
	ASSERT_EQ(0, entries[1].newer);
}

TEST_F(where, bad_input)
{
	struct berth_placement_info info = { .sz = sizeof(info) };

	ASSERT_FAILS(-EFAULT, berth_where(NULL, 100, self->entries, &self->count), "not mapped");
	ASSERT_FAILS(-EINVAL, berth_where(self, SIZE_MAX, self->entries, &self->count),
		     "address space");
	ASSERT_FAILS(-EINVAL, berth_where(self, 1, self->entries, NULL), "count");
	ASSERT_FAILS(-EINVAL, berth_where(self, 1, NULL, &self->count), "NULL");
	ASSERT_FAILS(-EINVAL, berth_where(self, 1, &self->entries[1], &self->count), "sz");
	ASSERT_EQ(-EINVAL, berth_pool_where(NULL, self->entries, &self->count));
	ASSERT_EQ(-EINVAL, berth_pool_placement(NULL, &info));
	ASSERT_EQ(-EINVAL, berth_pool_placement(self->block.pool, NULL));
}

TEST_HARNESS_MAIN
