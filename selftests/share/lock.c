// SPDX-License-Identifier: MIT
/* Locking the program's own memory, on every back end. */
#include <sys/mman.h>

#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define PAGES 12
#define PAGE ((size_t)getpagesize())
#define AT(page) (self->bytes + (page)*PAGE)
#define LOCK(ptr, size, device) berth_host_lock(ptr, size, &variant->node, 1, (void **)(device))

FIXTURE(lock)
{
	char *bytes;
};

BACKEND_VARIANTS(lock);

FIXTURE_SETUP(lock)
{
	REQUIRE_NODE(variant->node);
	self->bytes = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);
	ASSERT_NE(MAP_FAILED, self->bytes);
	ASSERT_OK(pattern_write(self->bytes, PAGES * PAGE, 1));
}

FIXTURE_TEARDOWN(lock)
{
}

/* Invalidating a locked page is refused, which is the one way to ask about a single page. */
static bool page_is(int node, char *ptr, bool locked)
{
	void *page = (void *)align_down((uintptr_t)ptr, PAGE);

	if (!is_cpu(node))
		return node_has(node, ptr, locked ? WRITE : NONE);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	/* The sanitizers make mlock() do nothing. */
	return page;
#else
	return locked == (msync(page, PAGE, MS_INVALIDATE) && errno == EBUSY);
#endif
}

TEST_F(lock, an_unaligned_range_is_locked_to_its_last_byte)
{
	char *ptr = AT(1) + 77, *device;
	size_t size = 3 * PAGE;

	ASSERT_OK(LOCK(ptr, size, &device));
	ASSERT_TRUE(node_sees(variant->node, device, ptr, size));
	for (int page = 0; page < 6; page++)
		ASSERT_TRUE(page_is(variant->node, AT(page), page >= 1 && page <= 4));
	ASSERT_OK(berth_host_unlock(ptr, size));
	for (int page = 0; page < 6; page++)
		ASSERT_TRUE(page_is(variant->node, AT(page), false));
	ASSERT_OK(pattern_check(self->bytes, PAGES * PAGE, 1));
}

TEST_F(lock, repeated_locks_are_counted)
{
	char *first, *second;

	ASSERT_OK(LOCK(AT(0) + 1, 100, &first));
	ASSERT_OK(LOCK(AT(0) + 1, 100, &second));
	ASSERT_OK(LOCK(AT(0) + 1, 100, NULL));
	ASSERT_EQ(first, second);
	for (int left = 3; left; left--) {
		ASSERT_TRUE(page_is(variant->node, AT(0), true));
		ASSERT_OK(berth_host_unlock(AT(0) + 1, 100));
	}
	ASSERT_TRUE(page_is(variant->node, AT(0), false));
	ASSERT_FAILS(-EINVAL, berth_host_unlock(AT(0) + 1, 100), "not locked");
}

TEST_F(lock, overlapping_locks_come_and_go_in_any_order)
{
	struct {
		char *ptr, *device;
		size_t size;
	} locks[6] = { 0 };
	uint64_t random = 1;

	for (int step = 0; step < 300; step++) {
		typeof(*locks) *lock = &locks[next_random(&random) % ARRAY_SIZE(locks)];

		if (lock->ptr) {
			ASSERT_OK(berth_host_unlock(lock->ptr, lock->size));
			lock->ptr = NULL;
		} else {
			lock->ptr = AT(0) + next_random(&random) % (PAGES / 2 * PAGE);
			lock->size = 1 + next_random(&random) % (PAGES / 2 * PAGE);
			ASSERT_OK(LOCK(lock->ptr, lock->size, &lock->device));
		}
		for (lock = locks; lock < locks + ARRAY_SIZE(locks); lock++) {
			if (!lock->ptr)
				continue;
			ASSERT_TRUE(node_sees(variant->node, lock->device, lock->ptr, lock->size));
			ASSERT_TRUE(page_is(variant->node, lock->ptr + lock->size - 1, true));
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(locks); i++)
		if (locks[i].ptr)
			ASSERT_OK(berth_host_unlock(locks[i].ptr, locks[i].size));
	for (int page = 0; page < PAGES; page++)
		ASSERT_TRUE(page_is(variant->node, AT(page), false));
}

TEST_F(lock, a_neighbour_on_the_same_page_may_be_unmapped)
{
	char *border = AT(4) + 100, *device;

	ASSERT_OK(LOCK(AT(0), border - AT(0), NULL));
	ASSERT_OK(LOCK(border, 3 * PAGE, &device));
	ASSERT_OK(berth_host_unlock(AT(0), border - AT(0)));
	ASSERT_TRUE(page_is(variant->node, AT(3), false));
	ASSERT_EQ(0, munmap(AT(0), 4 * PAGE));
	ASSERT_TRUE(node_sees(variant->node, device, border, 3 * PAGE));
	ASSERT_OK(berth_host_unlock(border, 3 * PAGE));
}

TEST_F(lock, further_nodes_join_and_stay_until_the_last_unlock)
{
	const int both[] = { CPU, variant->node + !is_cpu(variant->node) };

	REQUIRE_NODE(both[1]);
	ASSERT_OK(LOCK(AT(0), PAGE, NULL));
	ASSERT_OK(berth_host_lock(AT(0), PAGE, both, 2, NULL));
	for (int left = 1; left >= 0; left--) {
		ASSERT_OK(berth_host_unlock(AT(0), PAGE));
		ASSERT_TRUE(page_is(variant->node, AT(0), left));
		ASSERT_TRUE(page_is(both[0], AT(0), left));
		ASSERT_TRUE(page_is(both[1], AT(0), left));
	}
}

TEST_F(lock, copies_cross_the_ends_of_locks)
{
	struct berth_pool *pool;
	void *block;

	ASSERT_OK(berth_pool_create(POOL_OPTS(), &pool));
	ASSERT_OK(berth_alloc(pool, PAGES * PAGE, 0, &block));
	ASSERT_OK(LOCK(AT(1) + 9, 2 * PAGE, NULL));
	ASSERT_OK(LOCK(AT(3), 4 * PAGE + 1, NULL));
	ASSERT_OK(berth_copy(block, self->bytes, PAGES * PAGE));
	memset(self->bytes, 0, PAGES * PAGE);
	ASSERT_OK(berth_copy(self->bytes, block, PAGES * PAGE));
	ASSERT_OK(pattern_check(self->bytes, PAGES * PAGE, 1));
	ASSERT_FAILS(-EINVAL, LOCK(block, 1, NULL), "Berth's own");
	ASSERT_OK(berth_host_unlock(AT(1) + 9, 2 * PAGE));
	ASSERT_OK(berth_host_unlock(AT(3), 4 * PAGE + 1));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(lock, a_refused_change_leaves_the_other_locks_working)
{
	const struct model_control *model = model_of(variant->node);
	int ret = -1;

	ASSERT_OK(LOCK(AT(2) + 1, 2 * PAGE, NULL));
	for (int unlock = 0; unlock < 2; unlock++, ret = -1) {
		for (uint64_t nth = 1; ret; nth++) {
			ASSERT_TRUE(page_is(variant->node, AT(0), unlock));
			ASSERT_TRUE(page_is(variant->node, AT(3), true));
			ASSERT_TRUE(page_is(variant->node, AT(8), unlock));
			ASSERT_LT(nth, 200);
			if (model)
				model->fail(nth, false);
			ret = unlock ? berth_host_unlock(AT(0) + 1, 8 * PAGE) :
				       LOCK(AT(0) + 1, 8 * PAGE, NULL);
			if (model)
				model->fail(0, false);
		}
	}
	ASSERT_TRUE(page_is(variant->node, AT(3), true));
	ASSERT_OK(berth_host_unlock(AT(2) + 1, 2 * PAGE));
}

TEST_F(lock, bad_locks_are_refused)
{
	char *device = NULL;

	ASSERT_FAILS(-EINVAL, LOCK(AT(0), 0, &device), "not a range");
	ASSERT_FAILS(-EINVAL, LOCK(AT(0), SIZE_MAX, &device), "not a range");
	ASSERT_FAILS(-EFAULT, LOCK(NULL, 1, &device), "not all mapped");
	ASSERT_FAILS(-EINVAL, berth_host_lock(AT(0), 1, &variant->node, 0, NULL), "no node");
	ASSERT_FAILS(-EINVAL, berth_host_lock(AT(0), 1, NULL, 1, NULL), "NULL");
	ASSERT_EQ(-ENODEV, berth_host_lock(AT(0), 1, &(int){ variant->node + 9999 }, 1, NULL));
	ASSERT_EQ(0, munmap(AT(5), PAGE));
	ASSERT_FAILS(-EFAULT, LOCK(AT(4), 3 * PAGE, &device), "not all mapped");
	ASSERT_EQ(NULL, device);

	ASSERT_OK(LOCK(AT(0), 2 * PAGE, NULL));
	ASSERT_FAILS(-EINVAL, berth_host_unlock(AT(0), PAGE), "not locked");
	ASSERT_FAILS(-EINVAL, berth_host_unlock(AT(1), PAGE), "not locked");
	ASSERT_TRUE(page_is(variant->node, AT(1), true));
	ASSERT_OK(berth_host_unlock(AT(0), 2 * PAGE));
}

TEST_HARNESS_MAIN
