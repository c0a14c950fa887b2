// SPDX-License-Identifier: MIT
/*
 * A handle whose object has gone is refused. Each test makes a new object of the type first, which
 * takes the old one's place, and checks at the end that the new one came to no harm.
 */
#include <berth/adapters.h>
#include <berth/loader.h>

#include "selftests/lib/harness.h"

#define ASSERT_REFUSED(call) ASSERT_EQ(-EINVAL, call) TH_LOG("%s", berth_last_error())

TEST(pool)
{
	BERTH_OPTS(berth_evict_info, evict_info);
	BERTH_OPTS(berth_evict_opts, opts);
	BERTH_OPTS(berth_pool_stats, stats);
	BERTH_OPTS(berth_pool_info, info);
	struct berth_pool *stale, *fresh;
	struct berth_job *job;
	void *ptr;

	ASSERT_OK(berth_pool_create(NULL, &stale));
	ASSERT_OK(berth_alloc(stale, 64, 0, &ptr));
	ASSERT_OK(berth_pool_destroy(stale));
	ASSERT_REFUSED(berth_alloc(stale, 64, 0, &ptr));
	ASSERT_OK(berth_pool_create(NULL, &fresh));
	/* This fills the thread's cache, which the fast path finds by the handle. */
	ASSERT_OK(berth_alloc(fresh, 64, 0, &ptr));

	ASSERT_REFUSED(berth_alloc(stale, 64, 0, &ptr));
	ASSERT_REFUSED(berth_calloc(stale, 1, MiB, 0, &ptr));
	ASSERT_REFUSED(berth_realloc(stale, 128, 0, &ptr));
	ASSERT_REFUSED(berth_alloc_on(stale, 64, 0, NULL, &ptr));
	ASSERT_REFUSED(berth_alloc_sparse(stale, 2 * MiB, 0, &ptr));
	ASSERT_REFUSED(berth_pool_info(stale, &info));
	ASSERT_REFUSED(berth_pool_stats(stale, &stats));
	ASSERT_REFUSED(berth_pool_validate(stale));
	ASSERT_REFUSED(berth_pool_trim(stale));
	ASSERT_REFUSED(berth_pool_set_limit(stale, GiB));
	ASSERT_REFUSED(berth_pool_evict(stale, BERTH_TIER_DISCARD));
	ASSERT_REFUSED(berth_pool_evict_start(stale, BERTH_TIER_DISCARD, &job));
	ASSERT_REFUSED(berth_pool_restore(stale));
	ASSERT_REFUSED(berth_evict(stale, NULL, NULL));
	ASSERT_REFUSED(berth_restore(stale, NULL, NULL));
	ASSERT_REFUSED(berth_save(stale, NULL, NULL));
	ASSERT_REFUSED(berth_pool_pin(stale));
	ASSERT_REFUSED(berth_pool_pin_lazy(stale));
	ASSERT_REFUSED(berth_pool_unpin(stale));
	ASSERT_REFUSED(berth_pool_seal(stale));
	ASSERT_REFUSED(berth_pool_evict_info(stale, &evict_info));
	ASSERT_REFUSED(berth_pool_get_evict_opts(stale, &opts));
	ASSERT_REFUSED(berth_pool_set_evict_opts(stale, NULL));
	ASSERT_REFUSED(berth_pool_migrate(stale, BERTH_CPU(0)));
	ASSERT_REFUSED(berth_pool_release_captured(stale));
	ASSERT_REFUSED(berth_current_push(BERTH_CURRENT_HOST, stale));
	ASSERT_REFUSED(berth_pool_destroy(stale));

	ASSERT_EQ(1, pool_stats(fresh).live_blocks);
	ASSERT_OK(berth_fill(ptr, 1, 64));
	ASSERT_OK(berth_pool_destroy(fresh));
}

TEST(job)
{
	struct berth_job *stale, *fresh;
	struct berth_pool *pool;
	uint64_t done, total;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_pool_evict_start(pool, BERTH_TIER_HOST, &stale));
	ASSERT_OK(berth_job_wait(stale));
	ASSERT_REFUSED(berth_job_wait(stale));
	ASSERT_OK(berth_pool_restore_start(pool, &fresh));
	ASSERT_REFUSED(berth_job_fd(stale));
	ASSERT_REFUSED(berth_job_progress(stale, &done, &total));
	ASSERT_REFUSED(berth_job_cancel(stale));
	ASSERT_REFUSED(berth_job_wait(stale));
	ASSERT_OK(berth_job_wait(fresh));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(buffer)
{
	BERTH_OPTS(berth_buffer_opts, opts, .flags = BERTH_POOL_EXPORTABLE);
	struct berth_buffer *stale, *fresh;
	void *addr;
	int fd;

	ASSERT_OK(berth_vm_reserve(BERTH_CPU(0), 4 * MiB, 0, NULL, &addr));
	ASSERT_OK(berth_buffer_create(&opts, 2 * MiB, &stale));
	/* The mapping keeps the memory alive, but not the handle. */
	ASSERT_OK(berth_vm_map((char *)addr + 2 * MiB, 2 * MiB, stale, 0));
	ASSERT_OK(berth_buffer_release(stale));
	ASSERT_REFUSED(berth_buffer_release(stale));
	ASSERT_OK(berth_buffer_create(&opts, 2 * MiB, &fresh));
	ASSERT_REFUSED(berth_vm_map(addr, 2 * MiB, stale, 0));
	ASSERT_REFUSED(berth_buffer_export(stale, &fd));
	ASSERT_REFUSED(berth_buffer_release(stale));
	ASSERT_OK(berth_vm_map(addr, 2 * MiB, fresh, 0));
	ASSERT_OK(berth_buffer_release(fresh));
	ASSERT_OK(berth_vm_unmap(addr, 4 * MiB));
	ASSERT_OK(berth_vm_free(addr, 4 * MiB));
}

static int new_segment(struct berth_loader *loader, struct berth_segment **segment)
{
	return berth_segment_alloc(loader, BERTH_SEGMENT_GLOBAL_AGENT, 64, 64, 0, segment);
}

TEST(loader_and_segment)
{
	BERTH_OPTS(berth_loader_opts, opts, .node = BERTH_CPU(0));
	struct berth_segment *stale_segments[2], *segment;
	struct berth_loader *stale, *fresh;
	uint64_t image;
	void *addr;

	/* One segment is freed, and the other goes with its loader. */
	ASSERT_OK(berth_loader_create(&opts, &stale));
	ASSERT_OK(new_segment(stale, &stale_segments[0]));
	ASSERT_OK(berth_segment_free(stale_segments[0]));
	ASSERT_OK(new_segment(stale, &stale_segments[1]));
	ASSERT_OK(berth_loader_destroy(stale));
	ASSERT_OK(berth_loader_create(&opts, &fresh));
	ASSERT_OK(new_segment(fresh, &segment));

	for (size_t i = 0; i < ARRAY_SIZE(stale_segments); i++) {
		ASSERT_REFUSED(berth_segment_copy(stale_segments[i], 0, "x", 1));
		ASSERT_REFUSED(berth_segment_address(stale_segments[i], 0, &addr));
		ASSERT_REFUSED(berth_segment_host_address(stale_segments[i], 0, &addr));
		ASSERT_REFUSED(berth_segment_freeze(stale_segments[i]));
		ASSERT_REFUSED(berth_segment_free(stale_segments[i]));
	}
	ASSERT_REFUSED(new_segment(stale, &segment));
	ASSERT_REFUSED(berth_image_create(stale, "", "", 0, &image));
	ASSERT_REFUSED(berth_sampler_destroy(stale, 1));
	ASSERT_REFUSED(berth_loader_destroy(stale));
	ASSERT_OK(berth_segment_copy(segment, 0, "x", 1));
	ASSERT_OK(berth_loader_destroy(fresh));
}

TEST(topology)
{
	BERTH_OPTS(berth_region_info, region);
	BERTH_OPTS(berth_link_info, link);
	BERTH_OPTS(berth_node_info, node);
	struct berth_topology *stale, *fresh;

	ASSERT_OK(berth_topology_open(NULL, &stale));
	berth_topology_close(stale);
	ASSERT_OK(berth_topology_open(NULL, &fresh));
	ASSERT_EQ(0, berth_topology_count(stale));
	ASSERT_EQ(NULL, berth_topology_note(stale, 0));
	ASSERT_FAILS(-EINVAL, berth_topology_node(stale, 0, &node), "closed");
	ASSERT_REFUSED(berth_topology_find(stale, BERTH_CPU(0), &node));
	ASSERT_REFUSED(berth_topology_region(stale, BERTH_CPU(0), 0, &region));
	ASSERT_REFUSED(berth_topology_link(stale, BERTH_CPU(0), BERTH_CPU(0), 0, &link));
	berth_topology_close(stale);
	ASSERT_OK(berth_topology_node(fresh, 0, &node));
	berth_topology_close(fresh);
}

TEST(a_handle_of_another_type)
{
	struct berth_topology *topology;
	struct berth_pool *pool;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_topology_open(NULL, &topology));
	ASSERT_REFUSED(berth_pool_destroy((struct berth_pool *)topology));
	ASSERT_REFUSED(berth_job_wait((struct berth_job *)pool));
	ASSERT_REFUSED(berth_buffer_release((struct berth_buffer *)pool));
	ASSERT_EQ(0, berth_topology_count((struct berth_topology *)pool));
	berth_topology_close(topology);
	ASSERT_OK(berth_pool_destroy(pool));
}

/* Makes and ends objects of three types, whose places the other thread is taking too. */
static int churn(int index, const void *unused)
{
	BERTH_OPTS(berth_loader_opts, opts, .node = BERTH_CPU(0));
	int ret = 0;

	for (int round = 0; round < 50 && !ret; round++) {
		struct berth_segment *segment;
		struct berth_loader *loader;
		struct berth_pool *pool;

		ret = berth_pool_create(NULL, &pool);
		ret = ret ?: berth_loader_create(&opts, &loader);
		ret = ret ?: new_segment(loader, &segment);
		ret = ret ?: berth_segment_freeze(segment);
		ret = ret ?: berth_loader_destroy(loader);
		ret = ret ?: berth_pool_destroy(pool);
		ret = ret ?: berth_pool_destroy(pool) != -EINVAL;
		ret = ret ?: berth_segment_free(segment) != -EINVAL;
	}
	return ret;
}

TEST(another_threads_new_object_is_safe_too)
{
	ASSERT_EQ(0, run_threads(2, churn, NULL));
}

TEST_HARNESS_MAIN
