// SPDX-License-Identifier: MIT
/* Eviction and the work that is queued on CUDA or HIP streams. */
#include "selftests/cuda/gpu.h"
#include "selftests/evict/fixture.h"

#define SIZE (64 * KiB)

TEST_F(evict, the_backup_holds_a_write_that_was_still_queued)
{
	void *stream;

	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	ASSERT_EQ(0, cuda_stream_create(0, &stream));
	for (int tier = BERTH_TIER_HOST; tier <= BERTH_TIER_DISCARD; tier++) {
		cuda_hold();
		ASSERT_EQ(0, cuda_write_later(stream, self->weights.blocks[0], tier, SIZE));
		ASSERT_TRUE(cuda_stream_busy(stream));
		cuda_let_go();
		ASSERT_OK(berth_pool_evict(self->pool, tier));
		ASSERT_FALSE(cuda_stream_busy(stream));
		ASSERT_OK(berth_pool_restore(self->pool));
		ASSERT_OK(bytes_check(self->weights.blocks[0], SIZE,
				      tier == BERTH_TIER_DISCARD ? 0 : tier));
	}
	ASSERT_EQ(0, cuda_stream_destroy(stream));
}

TEST_F(evict, a_block_freed_on_a_stream_stays_mapped_for_its_work)
{
	void *stream, *block;

	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &block));
	ASSERT_EQ(0, cuda_stream_create(0, &stream));
	ASSERT_EQ(0, cuda_write_later(stream, block, 1, 4 * MiB));
	ASSERT_OK(berth_free_on(block, stream));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EVICTED(&self->weights);
	ASSERT_EQ(SIZE, evict_info(self->pool).ram_bytes);
	ASSERT_EQ(0, cuda_stream_wait(stream));
	ASSERT_RESTORES(&self->weights);
	ASSERT_EQ(0, cuda_stream_destroy(stream));
}

static CUcontext current_context(void)
{
	CUcontext context = NULL;

	cuda()->CtxGetCurrent(&context);
	return context;
}

static void *evict_without_context(void *pool)
{
	return berth_pool_evict(pool, BERTH_TIER_HOST) || current_context() ? pool : NULL;
}

TEST_F(evict, the_pools_gpu_is_drained_whichever_is_current)
{
	struct berth_pool_opts *opts = POOL_OPTS();
	struct tenant *tenant = &self->others[0];
	void *stream, *failed;
	CUcontext context;
	pthread_t thread;

	REQUIRE_NODE(++opts->node);
	ASSERT_OK(berth_pool_create(opts, &tenant->pool));
	ASSERT_OK(tenant_add(tenant, 1, SIZE));
	ASSERT_EQ(0, cuda_stream_create(1, &stream));
	ASSERT_EQ(0, cuda_push(0));
	context = current_context();

	ASSERT_EQ(0, cuda_write_later(stream, tenant->blocks[0], 1, SIZE));
	ASSERT_OK(berth_pool_evict(tenant->pool, BERTH_TIER_HOST));
	ASSERT_EQ(context, current_context());
	ASSERT_OK(berth_pool_restore(tenant->pool));
	ASSERT_EQ(context, current_context());
	ASSERT_OK(bytes_check(tenant->blocks[0], SIZE, 1));

	ASSERT_EQ(0, cuda_write_later(stream, tenant->blocks[0], 2, SIZE));
	ASSERT_EQ(0, pthread_create(&thread, NULL, evict_without_context, tenant->pool));
	ASSERT_EQ(0, pthread_join(thread, &failed));
	ASSERT_EQ(NULL, failed);
	ASSERT_OK(berth_pool_restore(tenant->pool));
	ASSERT_OK(bytes_check(tenant->blocks[0], SIZE, 2));
	ASSERT_EQ(0, cuda_pop(cuda_stream_destroy(stream)));
}

TEST_F(evict, a_peer_that_uses_the_pool_is_drained_too)
{
	const int peer = variant->node + 1;
	void *stream, *block;

	REQUIRE_NODE(peer);
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &block));
	ASSERT_OK(berth_make_resident(block, &peer, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_EQ(0, cuda_stream_create(1, &stream));
	ASSERT_EQ(0, cuda_write_later(stream, block, 7, SIZE));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_DISK));
	ASSERT_OK(bytes_check(block, SIZE, 7));
	ASSERT_EQ(0, cuda_stream_destroy(stream));
}

TEST_F(evict, a_capture_refuses_and_its_graph_replays_after_restore)
{
	void *stream, *graph, *block, *captured;

	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &block));
	ASSERT_EQ(0, cuda_stream_create(0, &stream));
	ASSERT_EQ(0, cuda_capture_begin(stream));
	ASSERT_EQ(0, cuda_write_later(stream, block, 9, SIZE));
	ASSERT_OK(berth_alloc_on(self->pool, 256, 0, stream, &captured));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "captur");
	ASSERT_EQ(0, cuda_capture_end(stream, &graph));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_DISCARD));
	ASSERT_EQ(0, cuda_graph_launch(graph, stream));
	ASSERT_EQ(0, cuda_stream_wait(stream));
	ASSERT_OK(bytes_check(block, SIZE, 9));
	ASSERT_EQ(0, cuda_graph_destroy(graph));
	ASSERT_EQ(0, cuda_stream_destroy(stream));
}

TEST_F(evict, a_driver_that_pins_little_at_a_time_is_only_slower)
{
	if (!model_cuda())
		SKIP(return, "there is no modelled driver to fail");
	ASSERT_OK(tenant_add(&self->weights, 1, 5 * MiB));
	ASSERT_EQ(0, self->model->set("register-max", self->on_device ? "2M" : NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(5 * MiB, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(&self->weights);
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_DISK));
}

TEST_HARNESS_MAIN
