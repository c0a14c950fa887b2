// SPDX-License-Identifier: MIT
/* oneDNN's host and SYCL callbacks by themselves. clients.sh runs them under the real things. */
#include <berth/adapters.h>

#include "selftests/lib/harness.h"

#define LIMIT (4 * MiB)

struct event {
	bool finished;
	int error, waits, releases;
};

static int event_poll(void *data)
{
	return ((struct event *)data)->finished;
}

static int event_wait(void *data)
{
	struct event *event = data;

	event->waits++;
	event->finished = true;
	return 0;
}

static void event_release(void *data)
{
	((struct event *)data)->releases++;
}

static int make_fence(void *event, struct berth_fence *fence)
{
	*fence = (struct berth_fence){ fence->sz, event, event_poll, event_wait, event_release };
	return ((struct event *)event)->error;
}

static int reaches_host(const void *device, const void *context)
{
	return *(const bool *)device;
}

static const struct berth_sycl_ops ops = { sizeof(ops), reaches_host, make_fence };
static const bool integrated = true, discrete = false;

FIXTURE(onednn)
{
	struct berth_pool *pool;
	struct berth_pool_stats stats;
};

FIXTURE_SETUP(onednn)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .name = "scratch", .limit = LIMIT };

	self->stats.sz = sizeof(self->stats);
	ASSERT_OK(berth_pool_create(&opts, &self->pool));
	ASSERT_OK(berth_current_push(BERTH_CURRENT_HOST, self->pool));
}

FIXTURE_TEARDOWN(onednn)
{
	ASSERT_OK(berth_pool_destroy(self->pool));
}

TEST_F(onednn, blocks_are_aligned_and_come_from_the_current_pool)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	for (size_t align = 0; align <= 64 * KiB; align = align ? align * 4 : 1) {
		void *ptr = berth_onednn_alloc(align % 1000, align);

		ASSERT_NE(NULL, ptr);
		ASSERT_EQ(0, (uintptr_t)ptr % max_size(align, 64));
		ASSERT_OK(berth_query(ptr, &info));
		ASSERT_EQ(self->pool, info.pool);
		berth_onednn_free(ptr);
		ASSERT_EQ(-ENOENT, berth_query(ptr, &info));
	}
	berth_onednn_free(NULL);
}

TEST_F(onednn, the_budget_explains_itself_and_the_cache_can_be_cleared)
{
	void *ptr = berth_onednn_alloc(3 * MiB, 0);

	ASSERT_NE(NULL, ptr);
	ASSERT_FAILS(NULL, berth_onednn_alloc(3 * MiB, 0), "scratch");
	ASSERT_TRUE(strstr(berth_last_error(), "limit of 4 MiB")) TH_LOG("%s", berth_last_error());
	berth_onednn_free(ptr);
	ASSERT_OK(berth_onednn_clear_cache());
	ASSERT_OK(berth_pool_stats(self->pool, &self->stats));
	ASSERT_EQ(0, self->stats.held_bytes);
}

TEST_F(onednn, sycl_needs_its_operations_and_a_device_that_reaches_the_host)
{
	struct berth_sycl_ops half = { sizeof(half), reaches_host };

	ASSERT_FAILS(NULL, berth_onednn_sycl_alloc(64, 0, &integrated, NULL), "sycl_init");
	ASSERT_FAILS(-EINVAL, berth_onednn_sycl_init(&half), "set both");
	ASSERT_OK(berth_onednn_sycl_init(&ops));
	ASSERT_FAILS(NULL, berth_onednn_sycl_alloc(64, 0, &discrete, NULL), "host pointers");
	ASSERT_NE(NULL, berth_onednn_sycl_alloc(64, 0, &integrated, NULL));
}

TEST_F(onednn, sycl_waits_for_an_event_only_when_the_memory_is_needed)
{
	struct event event = { 0 };
	void *ptr;

	ASSERT_OK(berth_onednn_sycl_init(&ops));
	ptr = berth_onednn_sycl_alloc(3 * MiB, 0, &integrated, NULL);
	berth_onednn_sycl_free(ptr, &integrated, NULL, &event);
	ASSERT_EQ(0, event.waits);
	ASSERT_NE(NULL, berth_onednn_sycl_alloc(3 * MiB, 0, &integrated, NULL));
	ASSERT_EQ(1, event.waits);
	ASSERT_EQ(1, event.releases);
}

TEST_F(onednn, sycl_keeps_a_block_whose_event_it_cannot_follow)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct event broken = { .error = -EIO }, fine = { 0 };
	void *ptr;

	ASSERT_OK(berth_onednn_sycl_init(&ops));
	ptr = berth_onednn_sycl_alloc(64, 0, &integrated, NULL);
	berth_onednn_sycl_free(ptr, &integrated, NULL, &broken);
	ASSERT_TRUE(strstr(berth_last_error(), "stays allocated"));
	ASSERT_OK(berth_query(ptr, &info));

	berth_onednn_sycl_free(&info, &integrated, NULL, &fine);
	ASSERT_EQ(1, fine.releases);
}

TEST_HARNESS_MAIN
