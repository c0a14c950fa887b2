// SPDX-License-Identifier: MIT
/* Containers whose seccomp filter forbids policy calls (sglang#27368, numactl#232), and old kernels. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

#define SIZE (4 * MiB)
#define POPULATE_WRITE 23

FIXTURE(seccomp)
{
	int node, output, saved[3];
	struct placed block;
};

FIXTURE_VARIANT(seccomp)
{
	bool all;
	int err;
};

FIXTURE_VARIANT_ADD(seccomp, mbind_alone){ false, EPERM };
FIXTURE_VARIANT_ADD(seccomp, all_calls){ true, EPERM };
FIXTURE_VARIANT_ADD(seccomp, all_calls_as_missing){ true, ENOSYS };

FIXTURE_SETUP(seccomp)
{
	static const int calls[] = { SYS_mbind, SYS_set_mempolicy, SYS_get_mempolicy,
				     SYS_move_pages };

	REQUIRE_POLICIES();
	self->node = BERTH_CPU(first_allowed());
	for (size_t i = 0; i < (variant->all ? ARRAY_SIZE(calls) : 1); i++)
		ASSERT_EQ(0, refuse_call(calls[i], -1, variant->err));
	self->output = memfd_create("output", 0);
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		self->saved[fd] = dup(fd);
		ASSERT_EQ(fd, dup2(self->output, fd));
	}
}

/* Nothing may have been printed. */
FIXTURE_TEARDOWN(seccomp)
{
	char text[1024] = "";

	fflush(NULL);
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(self->saved[fd], fd);
	EXPECT_EQ(0, pread(self->output, text, sizeof(text) - 1, 0)) TH_LOG("%s", text);
}

TEST_F(seccomp, strict_fails_with_the_reason)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .flags = BERTH_POOL_STRICT };

	ASSERT_FAILS(-EPERM, berth_pool_create(&opts, &self->block.pool), "seccomp");
}

TEST_F(seccomp, best_effort_works_and_says_that_it_is_unbound)
{
	struct placed *block = &self->block;

	for (int policy = 0; policy <= BERTH_POLICY_CAPACITY; policy++) {
		ASSERT_OK(placed_alloc(block, self->node, 0,
				       PLACEMENT(policy, .flags = BERTH_PLACE_POPULATE), SIZE));
		placed_touch(block);
		ASSERT_TRUE(placed_intact(block));
		ASSERT_OK(placed_report(block));
		ASSERT_TRUE(block->info.flags & BERTH_PLACED_UNBOUND);
		ASSERT_TRUE(strstr(block->info.reason, "seccomp"));
		ASSERT_EQ(0, block->info.absent_bytes);
		ASSERT_OK(berth_pool_destroy(block->pool));
	}
}

TEST_F(seccomp, a_thread_is_placed_only_if_its_own_call_is_allowed)
{
	const struct berth_placement *bind = PLACEMENT(BERTH_POLICY_BIND, NODES(self->node));

	ASSERT_EQ(variant->all ? -EPERM : 0, berth_thread_place(bind, BERTH_THREAD_STRICT));
	ASSERT_OK(berth_thread_place(bind, 0));
}

TEST(a_filter_that_comes_later_fails_the_strict_call_that_meets_it)
{
	struct placed block;
	void *more;

	REQUIRE_POLICIES();
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT, NULL, SIZE));
	placed_touch(&block);
	ASSERT_EQ(0, refuse_call(SYS_mbind, -1, EPERM));
	ASSERT_FAILS(-EPERM, berth_alloc(block.pool, 32 * MiB, 0, &more), "mbind");
	ASSERT_TRUE(placed_intact(&block));
}

TEST(pages_are_found_without_move_pages)
{
	struct placed block;
	int node;

	REQUIRE_POLICIES();
	node = BERTH_CPU(first_allowed());
	ASSERT_EQ(0, refuse_call(SYS_move_pages, -1, EPERM));
	ASSERT_OK(placed_alloc(&block, node, 0, PLACEMENT(.pages = BERTH_PAGES_BASE), SIZE));
	memset(block.ptr, 1, MiB);
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(node, block.info.node);
	ASSERT_EQ(MiB, block.info.placed_bytes);
	ASSERT_EQ(SIZE - MiB, block.info.absent_bytes);
}

TEST(a_kernel_without_madv_populate_keeps_the_contents)
{
	struct placed block;
	int node;

	REQUIRE_POLICIES();
	node = BERTH_CPU(first_allowed());
	ASSERT_EQ(0, refuse_call(SYS_madvise, POPULATE_WRITE, EINVAL));
	ASSERT_OK(placed_alloc(&block, node, 0, PLACEMENT(.pages = BERTH_PAGES_BASE), SIZE));
	ASSERT_OK(pattern_write(block.ptr, MiB, 7));
	ASSERT_OK(berth_make_resident(block.ptr, &node, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_EQ(SIZE, placed_on(&block, ANY_NODE));
	ASSERT_OK(pattern_check(block.ptr, MiB, 7));
}

TEST_HARNESS_MAIN
