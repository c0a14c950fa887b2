// SPDX-License-Identifier: MIT
/* Freeing behind a caller's fence, on every back end. */
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define SIZE (2 * MiB)

/* Work that finishes when it is told to, or waited for. */
struct work {
	bool done;
	int error;
	int waits, releases;
	struct berth_pool *pool; /* that its release allocates from, and tries to destroy */
	int allocated, destroyed;
};

static int work_poll(void *data)
{
	struct work *work = data;

	return work->error ?: work->done;
}

static int work_wait(void *data)
{
	struct work *work = data;

	work->waits++;
	work->done = !work->error;
	return work->error;
}

static void work_release(void *data)
{
	struct work *work = data;
	void *block;

	work->releases++;
	if (!work->pool)
		return;
	work->allocated = berth_alloc(work->pool, 100, 0, &block) ?: berth_free(block);
	work->destroyed = berth_pool_destroy(work->pool);
}

#define FENCE(work)                                                                     \
	(&(struct berth_fence){ sizeof(struct berth_fence), work, work_poll, work_wait, \
				work_release })

FIXTURE(fence)
{
	struct berth_pool *pool;
	struct work work;
	void *block;
};

BACKEND_VARIANTS(fence);

FIXTURE_SETUP(fence)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->block));
}

FIXTURE_TEARDOWN(fence)
{
	if (self->pool)
		EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(fence, a_block_is_freed_at_once_and_reused_afterwards)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	void *other;

	ASSERT_OK(berth_free_after(self->block, FENCE(&self->work)));
	ASSERT_EQ(-ENOENT, berth_query(self->block, &info));
	ASSERT_EQ(-EINVAL, berth_free(self->block));
	ASSERT_EQ(0, pool_stats(self->pool).live_bytes);
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &other));
	ASSERT_NE(self->block, other);
	ASSERT_TRUE(node_has(variant->node, self->block, WRITE));
	ASSERT_EQ(0, self->work.releases);

	self->work.done = true;
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &other));
	ASSERT_EQ(self->block, other);
	ASSERT_EQ(1, self->work.releases);
	ASSERT_EQ(0, self->work.waits);
}

TEST_F(fence, small_blocks_stay_out_of_the_caches)
{
	void *small, *other;

	ASSERT_OK(berth_alloc(self->pool, 100, 0, &small));
	ASSERT_OK(berth_free_after(small, FENCE(&self->work)));
	for (int i = 0; i < 2000; i++) {
		ASSERT_OK(berth_alloc(self->pool, 100, 0, &other));
		ASSERT_NE(small, other);
	}
}

TEST_F(fence, fences_finish_in_any_order)
{
	struct work *works = calloc(40, sizeof(*works));
	void *block;

	for (int i = 0; i < 40; i++) {
		ASSERT_OK(berth_alloc(self->pool, 64 * KiB, 0, &block));
		ASSERT_OK(berth_free_after(block, FENCE(&works[i])));
	}
	works[17].done = works[39].done = true;
	for (int i = 0; i < 10; i++)
		ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &block));
	for (int i = 0; i < 40; i++)
		ASSERT_EQ(works[i].done, works[i].releases);
	ASSERT_OK(berth_pool_destroy(self->pool));
	self->pool = NULL;
	for (int i = 0; i < 40; i++)
		ASSERT_TRUE(works[i].done && works[i].releases == 1);
	free(works);
}

TEST_F(fence, an_allocation_waits_rather_than_fail)
{
	void *other;

	ASSERT_OK(berth_pool_set_limit(self->pool, SIZE));
	ASSERT_OK(berth_free_after(self->block, FENCE(&self->work)));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &other));
	ASSERT_EQ(1, self->work.waits);
	ASSERT_EQ(SIZE, pool_stats(self->pool).peak_held);
}

TEST_F(fence, trim_waits)
{
	ASSERT_OK(berth_free_after(self->block, FENCE(&self->work)));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(1, self->work.waits);
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(fence, a_failed_fence_keeps_its_memory)
{
	void *other;

	self->work.error = -ETIMEDOUT;
	ASSERT_OK(berth_pool_set_limit(self->pool, SIZE));
	ASSERT_OK(berth_free_after(self->block, FENCE(&self->work)));
	ASSERT_EQ(-ENOMEM, berth_alloc(self->pool, SIZE, 0, &other));
	ASSERT_FAILS(-ETIMEDOUT, berth_pool_evict(self->pool, BERTH_TIER_HOST), "fence");
	ASSERT_FAILS(-ETIMEDOUT, berth_pool_destroy(self->pool), "fence");
	ASSERT_TRUE(node_has(variant->node, self->block, WRITE));
	ASSERT_EQ(0, self->work.releases);

	self->work.error = 0;
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_TRUE(self->work.done);
	ASSERT_EQ(1, self->work.releases);
}

TEST_F(fence, a_block_of_an_evicted_pool_can_be_freed)
{
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_free_after(self->block, FENCE(&self->work)));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(1, self->work.releases);
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(fence, a_fence_may_call_the_library)
{
	self->work = (struct work){ .done = true, .pool = self->pool, .allocated = -1 };
	ASSERT_OK(berth_free_after(self->block, FENCE(&self->work)));
	ASSERT_EQ(1, self->work.releases);
	ASSERT_EQ(0, self->work.allocated);
	ASSERT_EQ(-EDEADLK, self->work.destroyed);
}

TEST_F(fence, bad_calls_leave_the_fence_with_the_caller)
{
	struct berth_fence fence = *FENCE(&self->work);

	ASSERT_FAILS(-EINVAL, berth_free_after((char *)self->block + 1, &fence), "its start");
	ASSERT_FAILS(-EINVAL, berth_free_after(&fence, &fence), "not a live block");
	ASSERT_FAILS(-EINVAL, berth_free_after(self->block, NULL), "poll and wait");
	fence.wait = NULL;
	ASSERT_FAILS(-EINVAL, berth_free_after(self->block, &fence), "poll and wait");
	ASSERT_EQ(0, self->work.releases);
	ASSERT_OK(berth_free_after(NULL, FENCE(&self->work)));
	ASSERT_EQ(1, self->work.releases);

	fence.wait = work_wait;
	fence.release = NULL;
	ASSERT_OK(berth_free_after(self->block, &fence));
}

TEST_F(fence, the_caps_tell_whether_there_are_streams)
{
	int expected = caps_of(POOL_OPTS()) & BERTH_CAP_STREAMS ? 0 : -EOPNOTSUPP;
	void *block;

	ASSERT_EQ(expected, berth_alloc_on(self->pool, 1, 0, NULL, &block));
	ASSERT_EQ(expected, berth_free_on(self->block, NULL));
	if (expected)
		ASSERT_FAILS(-EOPNOTSUPP, expected, "berth_free_after");
	ASSERT_EQ(is_cpu(variant->node) ? 0 : expected, berth_node_drain(variant->node));
	ASSERT_FAILS(-EINVAL, berth_node_drain(0), "not a node");
	ASSERT_OK(berth_pool_release_captured(self->pool));
	ASSERT_FAILS(-EINVAL, berth_pool_release_captured(NULL), "NULL");
}

TEST_HARNESS_MAIN
