// SPDX-License-Identifier: MIT
/* Two threads that lock overlapping host memory, and that export and import one block. */
#include <sys/mman.h>

#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define ROUNDS 60
#define PAGES 8

FIXTURE(threads)
{
	struct berth_pool *pool;
	char *pages;
	void *block;
	int node;
};

BACKEND_VARIANTS(threads);

FIXTURE_SETUP(threads)
{
	REQUIRE_NODE(variant->node);
	self->node = variant->node;
}

FIXTURE_TEARDOWN(threads)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

/* The two threads' ranges share their middle pages. */
static int lock_and_unlock(int index, const void *data)
{
	const FIXTURE_DATA(threads) *self = data;
	size_t size = (size_t)(PAGES - 2) * getpagesize();
	char *start = self->pages + (size_t)2 * index * getpagesize();
	int ret = 0;

	for (int round = 0; round < ROUNDS && !ret; round++) {
		ret = berth_host_lock(start, size, &self->node, 1, NULL);
		ret = ret ?: bytes_check(start, size, 7);
		ret = ret ?: berth_host_unlock(start, size);
	}
	return ret;
}

TEST_F(threads, overlapping_locks_come_and_go)
{
	size_t page = getpagesize(), size = PAGES * page;

	self->pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ASSERT_NE(MAP_FAILED, self->pages);
	memset(self->pages, 7, size);
	ASSERT_EQ(0, run_threads(2, lock_and_unlock, self));
	ASSERT_GT(0, berth_host_unlock(self->pages, size - 2 * page));
	ASSERT_GT(0, berth_host_unlock(self->pages + 2 * page, size - 2 * page));
	munmap(self->pages, size);
}

static int export_and_import(int index, const void *data)
{
	const FIXTURE_DATA(threads) *self = data;
	int ret = 0;

	for (int round = 0; round < ROUNDS && !ret; round++) {
		BERTH_OPTS(berth_share, share);
		void *view;

		ret = berth_export(self->block, &share);
		if (ret)
			break;
		ret = berth_import(&share, self->node, &view);
		close(share.fd);
		ret = ret ?: pattern_check(view, 4 * KiB, 1);
		ret = ret ?: berth_unimport(view);
		ret = ret ?: berth_unexport(self->block);
	}
	return ret;
}

TEST_F(threads, exports_of_one_block_are_all_counted)
{
	struct berth_pool_opts *opts = POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE);

	REQUIRE_CAP(caps_of(opts), BERTH_CAP_EXPORT);
	ASSERT_OK(berth_pool_create(opts, &self->pool));
	ASSERT_OK(berth_alloc(self->pool, 4 * KiB, 0, &self->block));
	ASSERT_OK(pattern_write(self->block, 4 * KiB, 1));
	ASSERT_EQ(0, run_threads(2, export_and_import, self));
	/* An export that was left would refuse this. */
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
}

TEST_HARNESS_MAIN
