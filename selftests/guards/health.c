// SPDX-License-Identifier: MIT
/* After -EIO, a pool's health tells a lost device from a failure that a retry mends. */
#include "models/control.h"
#include "selftests/lib/harness.h"

#define SIZE (64 * KiB)

FIXTURE(health){};

BACKEND_VARIANTS(health);

FIXTURE_SETUP(health)
{
	REQUIRE_NODE(variant->node);
	if (!model_of(variant->node))
		SKIP(return, "there is no modelled driver to fail");
}

FIXTURE_TEARDOWN(health)
{
}

static int not_yet(void *waits)
{
	return 0;
}

static int fail_once(void *waits)
{
	return ++*(int *)waits == 1 ? -EIO : 0;
}

TEST_F(health, is_sound_after_an_error_that_a_retry_mends)
{
	int waits = 0;
	BERTH_OPTS(berth_fence, fence, &waits, not_yet, fail_once);
	BERTH_OPTS(berth_pool_info, info);
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(POOL_OPTS(), &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_OK(berth_free_after(ptr, &fence));
	ASSERT_EQ(-EIO, berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_info(pool, &info));
	ASSERT_EQ(BERTH_HEALTH_SOUND, info.health);
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_destroy(pool));
}

/* The driver fails for good from its nth call, for each n up to the wait for the queued copy. */
TEST_F(health, is_lost_once_a_queued_copy_cannot_be_waited_for)
{
	const struct model_control *model = model_of(variant->node);
	BERTH_OPTS(berth_pool_info, info);
	static char bytes[SIZE];
	struct berth_pool *pool;
	void *ptr;

	model->allow_leaks();
	ASSERT_OK(berth_pool_create(
		&(struct berth_pool_opts){ sizeof(struct berth_pool_opts), .node = variant->node },
		&pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_OK(berth_copy(ptr, bytes, SIZE));
	for (uint64_t nth = 1;; nth++) {
		int ret;

		memset(bytes, (int)nth, SIZE);
		model->fail(nth, true);
		ret = berth_copy(ptr, bytes, SIZE);
		model->fail(0, false);
		ASSERT_GT(0, ret) TH_LOG("no failure lost the device");
		ASSERT_OK(berth_pool_info(pool, &info));
		if (info.health != BERTH_HEALTH_SOUND) {
			ASSERT_EQ(-EIO, ret);
			break;
		}
		ASSERT_OK(berth_copy(ptr, bytes, SIZE));
		ASSERT_OK(bytes_check(ptr, SIZE, nth));
	}
	ASSERT_EQ(BERTH_HEALTH_LOST, info.health);
	ASSERT_FAILS(-EIO, berth_alloc(pool, MiB, 0, &ptr), "restart");
}

TEST_HARNESS_MAIN
