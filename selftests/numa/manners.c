// SPDX-License-Identifier: MIT
/* Berth is a good guest in a process: it leaves the program's waits and mappings alone. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

#define SIZE (4 * MiB)

/* The kernel takes a ring down some milliseconds after it is closed. */
TEST(a_wait_after_a_small_load_or_sleep_runs_its_course)
{
	int fd = open("/proc/self/exe", O_RDONLY), poller = epoll_create1(0);
	struct berth_file_block loaded = { 0, 4 * KiB };
	struct epoll_event event;
	struct placed block;

	ASSERT_OK(placed_alloc(&block, 0, 0, NULL, 64 * KiB));
	placed_touch(&block);
	ASSERT_OK(berth_pool_load(block.pool, fd, &loaded, 1, NULL));
	ASSERT_EQ(0, epoll_wait(poller, &event, 1, 200));
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(block.pool));
	ASSERT_EQ(0, epoll_wait(poller, &event, 1, 200));
	ASSERT_OK(berth_pool_destroy(block.pool));
}

/* systemd.sh tries the real filter, which kills for this call. */
TEST(nothing_needs_mincore)
{
	const int cpu = BERTH_CPU(0);
	struct placed block;

	REQUIRE_POLICIES();
	ASSERT_EQ(0, refuse_call(SYS_mincore, -1, EPERM) ?: refuse_call(SYS_move_pages, -1, EPERM));
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_STRICT | BERTH_POOL_EXPORTABLE, NULL, SIZE));
	ASSERT_OK(berth_make_resident(block.ptr, &cpu, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(berth_pool_place(block.pool, PLACEMENT(.flags = BERTH_PLACE_POPULATE)));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(0, block.info.absent_bytes);
	ASSERT_OK(berth_pool_destroy(block.pool));
}

/* Returns how much memory moving the block reads or writes, by the kernel's referenced bits. */
static size_t touched_by_moving(void *block)
{
	int fd = open("/proc/self/clear_refs", O_WRONLY);
	size_t before, after;

	/* The first round faults in whatever the measurement itself uses. */
	for (int round = 0; round < 2; round++) {
		if (write(fd, "1", 1) != 1)
			return SIZE_MAX;
		before = referenced_anonymous_bytes();
		if (berth_migrate(block, BERTH_CPU(first_allowed())))
			return SIZE_MAX;
		after = referenced_anonymous_bytes();
	}
	close(fd);
	return after - min_size(before, after);
}

TEST(moving_one_block_does_not_look_at_the_others)
{
	struct placed block;
	size_t alone;
	void *other;

	REQUIRE_POLICIES();
	/* A huge page of the heap would count as a whole. */
	ASSERT_EQ(0, prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	ASSERT_OK(placed_alloc(&block, 0, BERTH_POOL_DEDICATED, NULL, 4 * KiB));
	alone = touched_by_moving(block.ptr);
	ASSERT_NE(SIZE_MAX, alone);
	/* The records of their chunks take more than a MiB. */
	for (int i = 0; i < 5000; i++)
		ASSERT_OK(berth_alloc(block.pool, 4 * KiB, 0, &other));
	ASSERT_LT(touched_by_moving(block.ptr), alone + 512 * KiB);
	ASSERT_OK(berth_pool_destroy(block.pool));
}

/* What the next mremap() onto a reservation does, once. */
static struct {
	bool armed;
	size_t neighbour_size;
	char *neighbour;
} mishap;

/* The kernel unmaps the target before it checks all else, and another thread may map there. */
void *mremap(void *from, size_t old_size, size_t size, int flags, ...)
{
	va_list args;
	void *to;

	va_start(args, flags);
	to = va_arg(args, void *);
	va_end(args);
	if (!mishap.armed || !(flags & MREMAP_FIXED))
		return (void *)syscall(SYS_mremap, from, old_size, size, flags, to);
	mishap.armed = false;
	munmap(to, size);
	if (mishap.neighbour_size) {
		mishap.neighbour = mmap(to, mishap.neighbour_size, PROT_READ | PROT_WRITE,
					MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		*mishap.neighbour = 42;
	}
	errno = ENOMEM;
	return MAP_FAILED;
}

FIXTURE(hole)
{
	struct placed block;
};

FIXTURE_VARIANT(hole)
{
	size_t neighbour_size;
};

FIXTURE_VARIANT_ADD(hole, empty){ 0 };
FIXTURE_VARIANT_ADD(hole, partly_taken){ MiB };
FIXTURE_VARIANT_ADD(hole, filled_exactly){ SIZE };

FIXTURE_SETUP(hole)
{
	ASSERT_OK(placed_alloc(&self->block, 0, BERTH_POOL_DEDICATED, NULL, SIZE));
	placed_touch(&self->block);
	ASSERT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_HOST));
	mishap.armed = true;
	mishap.neighbour_size = variant->neighbour_size;
	ASSERT_EQ(-ENOMEM, berth_pool_restore(self->block.pool));
}

FIXTURE_TEARDOWN(hole)
{
}

TEST_F(hole, a_restore_waits_until_its_addresses_are_free_again)
{
	if (mishap.neighbour) {
		ASSERT_FAILS(-ENOMEM, berth_pool_restore(self->block.pool), "another mapping");
		ASSERT_EQ(42, *mishap.neighbour);
		ASSERT_EQ(0, munmap(mishap.neighbour, mishap.neighbour_size));
	} else {
		ASSERT_EQ(1, mappings_in(self->block.ptr, SIZE));
	}
	ASSERT_OK(berth_pool_restore(self->block.pool));
	ASSERT_TRUE(placed_intact(&self->block));
	ASSERT_OK(berth_pool_destroy(self->block.pool));
}

TEST_F(hole, destroying_the_pool_leaves_the_neighbour)
{
	ASSERT_OK(berth_pool_destroy(self->block.pool));
	ASSERT_EQ(!!mishap.neighbour, mappings_in(self->block.ptr, SIZE));
	ASSERT_TRUE(!mishap.neighbour || *mishap.neighbour == 42);
}

TEST_HARNESS_MAIN
