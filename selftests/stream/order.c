// SPDX-License-Identifier: MIT
/* Allocating and freeing on CUDA and HIP streams, and during graph capture. */
#include "selftests/cuda/gpu.h"
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define SIZE (2 * MiB)

FIXTURE(order)
{
	struct berth_pool *pool;
	void *stream, *other;
};

BACKEND_VARIANTS(order);

FIXTURE_SETUP(order)
{
	REQUIRE_NODE(variant->node);
	REQUIRE_CAP(caps_of(POOL_OPTS()), BERTH_CAP_STREAMS);
	if (!cuda_gpu_count())
		SKIP(return, "the test queues its work through the CUDA driver or HIP");
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
	ASSERT_EQ(0, cuda_stream_create(0, &self->stream));
	ASSERT_EQ(0, cuda_stream_create(0, &self->other));
}

/* Work that ran on unmapped memory fails the wait. */
FIXTURE_TEARDOWN(order)
{
	if (!self->pool)
		return;
	cuda_let_go();
	EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool));
	EXPECT_OK(berth_node_drain(variant->node));
	cuda_stream_destroy(self->stream);
	cuda_stream_destroy(self->other);
}

/* A block that is freed on @stream while a write to it is still queued there. */
static int free_while_busy(struct berth_pool *pool, void *stream, size_t size, void **block)
{
	int ret = berth_alloc_on(pool, size, 0, stream, block);

	ret = ret ?: cuda_write_later(stream, *block, 0xee, size);
	return ret ?: berth_free_on(*block, stream);
}

TEST_F(order, its_own_stream_reuses_a_block_at_once)
{
	static const size_t sizes[] = { 1, 1000, 40 * KiB + 1, SIZE, 5 * MiB + 3 };
	void *block, *again;

	cuda_hold();
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(free_while_busy(self->pool, self->stream, sizes[i], &block));
		ASSERT_OK(berth_alloc_on(self->pool, sizes[i], 0, self->stream, &again));
		ASSERT_EQ(block, again);
		ASSERT_TRUE(cuda_stream_busy(self->stream));
	}
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
}

TEST_F(order, others_reuse_it_only_after_the_work)
{
	void *block, *elsewhere, *plain;

	cuda_hold();
	ASSERT_OK(free_while_busy(self->pool, self->stream, SIZE, &block));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->other, &elsewhere));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &plain));
	ASSERT_NE(block, elsewhere);
	ASSERT_NE(block, plain);
	ASSERT_TRUE(cuda_stream_busy(self->stream));
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
	/* A fence may end a moment after its work, as it does behind a relay stream. */
	if (!model_cuda())
		ASSERT_OK(berth_node_drain(variant->node));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->other, &elsewhere));
	ASSERT_EQ(block, elsewhere);
}

TEST_F(order, a_reused_block_has_the_alignment_asked_for)
{
	void *pad, *block, *aligned;

	ASSERT_OK(berth_alloc(self->pool, 40 * KiB, 0, &pad));
	ASSERT_OK(free_while_busy(self->pool, self->stream, 64 * KiB, &block));
	ASSERT_OK(berth_alloc_on(self->pool, 64 * KiB, 64 * KiB, self->stream, &aligned));
	ASSERT_EQ(0, (uintptr_t)aligned % (64 * KiB));
}

TEST_F(order, at_the_limit_it_waits_for_that_stream_alone)
{
	void *block, *busy, *again;

	ASSERT_OK(berth_pool_set_limit(self->pool, 2 * SIZE));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &busy));
	ASSERT_OK(free_while_busy(self->pool, self->stream, SIZE, &block));
	ASSERT_EQ(0, cuda_write_later(self->other, busy, 1, SIZE));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &again));
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	if (model_cuda())
		ASSERT_TRUE(cuda_stream_busy(self->other));
	ASSERT_EQ(0, cuda_stream_wait(self->other));
}

TEST_F(order, trim_and_destroy_wait_before_they_unmap)
{
	void *block;

	/* After the first round the block goes back and forth with no event. */
	for (int rounds = 1; rounds <= 3; rounds += 2) {
		for (int i = 0; i < rounds; i++)
			ASSERT_OK(free_while_busy(self->pool, self->stream, SIZE, &block));
		ASSERT_OK(berth_pool_trim(self->pool));
		ASSERT_FALSE(cuda_stream_busy(self->stream));
		ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
	}
	ASSERT_OK(free_while_busy(self->pool, self->stream, SIZE, &block));
}

TEST_F(order, a_destroyed_stream_lends_nothing_to_its_successor)
{
	void *block, *next;

	for (int i = 0; i < 3; i++)
		ASSERT_OK(free_while_busy(self->pool, self->stream, SIZE, &block));
	ASSERT_EQ(0, cuda_stream_destroy(self->stream));
	ASSERT_EQ(0, cuda_stream_create(0, &self->stream));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->stream, &next));
	ASSERT_EQ(0, cuda_write_later(self->stream, next, 0x11, SIZE));
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
	ASSERT_OK(berth_node_drain(variant->node));
	ASSERT_OK(bytes_check(next, SIZE, 0x11));
}

TEST_F(order, a_stream_that_only_frees_does_not_hoard)
{
	void *block;

	for (int i = 0; i < 600; i++) {
		ASSERT_OK(berth_alloc(self->pool, 64 * KiB, 0, &block));
		ASSERT_OK(berth_free_on(block, self->stream));
		/* A real stream's fences end in their own time, and the loop could outrun them. */
		if (!model_cuda() && i % 16 == 0)
			ASSERT_OK(berth_node_drain(variant->node));
	}
	ASSERT_LE(pool_stats(self->pool).peak_held, 4 * MiB);
}

TEST_F(order, unmap_and_migrate_wait_for_queued_work)
{
	struct berth_buffer_opts opts = { sizeof(opts), variant->node, variant->memory };
	struct berth_buffer *buffer;
	void *addr;

	REQUIRE_CAP(caps_of(POOL_OPTS()), BERTH_CAP_VM);
	ASSERT_OK(berth_buffer_create(&opts, SIZE, &buffer));
	ASSERT_OK(berth_vm_reserve(variant->node, SIZE, 0, NULL, &addr));
	ASSERT_OK(berth_vm_map(addr, SIZE, buffer, 0));
	ASSERT_OK(berth_vm_set_access(addr, SIZE, &variant->node, 1, WRITE));
	ASSERT_EQ(0, cuda_write_later(self->stream, addr, 0x22, SIZE));
	ASSERT_OK(berth_vm_unmap(addr, SIZE));
	ASSERT_OK(berth_vm_map(addr, SIZE, buffer, 0));
	ASSERT_OK(bytes_check(addr, SIZE, 0x22));
	ASSERT_OK(berth_vm_unmap(addr, SIZE));
	ASSERT_OK(berth_buffer_release(buffer));
	ASSERT_OK(berth_vm_free(addr, SIZE));

	REQUIRE_NODE(variant->node + 1);
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &addr));
	ASSERT_EQ(0, cuda_write_later(self->stream, addr, 0x33, SIZE));
	ASSERT_OK(berth_pool_migrate(self->pool, variant->node + 1));
	ASSERT_OK(bytes_check(addr, SIZE, 0x33));
}

struct bystander {
	struct berth_pool *pool;
	void *stream, *blocks[2];
	int ret;
};

/* Each size needs a new chunk, so the driver is called. */
static void *allocate_and_free(void *data)
{
	struct bystander *by = data;

	by->ret = berth_alloc(by->pool, 4 * SIZE, 0, &by->blocks[0]);
	by->ret = by->ret ?: berth_alloc_on(by->pool, 5 * SIZE, 0, by->stream, &by->blocks[1]);
	by->ret = by->ret ?: berth_free(by->blocks[0]);
	by->ret = by->ret ?: berth_free_on(by->blocks[1], by->stream);
	return NULL;
}

TEST_F(order, a_capture_stays_valid_and_keeps_its_addresses)
{
	struct bystander by = { self->pool, self->other };
	void *captured[3], *graph, *block;
	pthread_t thread;

	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &captured[0]));
	ASSERT_OK(free_while_busy(self->pool, self->stream, 3 * SIZE, &block));
	ASSERT_EQ(0, cuda_capture_begin(self->stream));
	ASSERT_EQ(0, cuda_write_later(self->stream, captured[0], 0xee, SIZE));
	ASSERT_OK(berth_free_on(captured[0], self->stream));
	ASSERT_OK(free_while_busy(self->pool, self->stream, SIZE, &captured[1]));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->stream, &captured[2]));
	ASSERT_EQ(0, cuda_write_later(self->stream, captured[2], 0xee, SIZE));
	ASSERT_EQ(0, pthread_create(&thread, NULL, allocate_and_free, &by));
	pthread_join(thread, NULL);
	ASSERT_EQ(0, by.ret);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "captur");
	ASSERT_FAILS(-EBUSY, berth_node_drain(variant->node), "captur");
	ASSERT_EQ(0, cuda_capture_end(self->stream, &graph));

	ASSERT_OK(berth_free(captured[2]));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->stream, &block));
	ASSERT_OK(pattern_write(block, SIZE, 1));
	ASSERT_EQ(0, cuda_graph_launch(graph, self->stream));
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
	ASSERT_OK(pattern_check(block, SIZE, 1));
	ASSERT_EQ(0, cuda_graph_destroy(graph));

	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_GE(pool_stats(self->pool).held_bytes, 3 * SIZE);
	ASSERT_OK(berth_pool_release_captured(self->pool));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

static int alloc_in_capture(struct berth_pool *pool, void *stream, void **block)
{
	int ret = cuda_capture_begin(stream);

	ret = ret ?: berth_alloc_on(pool, SIZE, 0, stream, block);
	return ret ?: cuda_capture_end(stream, NULL);
}

TEST_F(order, a_graphs_block_also_waits_for_the_work_queued_before_its_free)
{
	void *block, *other;

	ASSERT_OK(alloc_in_capture(self->pool, self->stream, &block));
	ASSERT_EQ(0, cuda_write_later(self->stream, block, 0xee, SIZE));
	ASSERT_OK(berth_free_on(block, self->stream));
	ASSERT_OK(berth_pool_release_captured(self->pool));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->other, &other));
	ASSERT_NE(block, other);
	ASSERT_OK(berth_free(other));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

/* For a fence's poll this is "not yet", and for its wait "finished". */
static int only_when_waited_for(void *data)
{
	return 0;
}

TEST_F(order, a_graphs_block_waits_for_both_its_fence_and_its_graph)
{
	struct berth_fence fence = { sizeof(fence), NULL, only_when_waited_for,
				     only_when_waited_for };
	void *block, *other;

	ASSERT_OK(alloc_in_capture(self->pool, self->stream, &block));
	ASSERT_OK(berth_free_after(block, &fence));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(SIZE, pool_stats(self->pool).held_bytes);

	ASSERT_OK(alloc_in_capture(self->pool, self->stream, &other));
	ASSERT_OK(berth_free_after(other, &fence));
	ASSERT_OK(berth_pool_release_captured(self->pool));
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &block));
		ASSERT_NE(other, block);
	}
}

TEST_F(order, a_block_that_outlives_its_graph_is_freed_like_any_other)
{
	void *block;

	ASSERT_OK(alloc_in_capture(self->pool, self->stream, &block));
	ASSERT_OK(berth_pool_release_captured(self->pool));
	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(order, bad_calls_are_refused)
{
	void *block = &block;

	ASSERT_FAILS(-EINVAL, berth_alloc_on(NULL, 1, 0, self->stream, &block), "NULL");
	ASSERT_FAILS(-EINVAL, berth_alloc_on(self->pool, 1, 0, self->stream, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_alloc_on(self->pool, 1, 3, self->stream, &block), "power of");
	ASSERT_EQ(-ENOMEM, berth_alloc_on(self->pool, SIZE_MAX, 0, self->stream, &block));
	ASSERT_FAILS(-EINVAL, berth_free_on(block, self->stream), "not a live block");
	ASSERT_OK(berth_alloc_on(self->pool, 0, 0, self->stream, &block));
	ASSERT_EQ(NULL, block);
	ASSERT_OK(berth_free_on(NULL, self->stream));

	ASSERT_OK(free_while_busy(self->pool, self->stream, 100, &block));
	ASSERT_FAILS(-EINVAL, berth_free_on(block, self->stream), "freed already");
	ASSERT_OK(berth_alloc_on(self->pool, 100, 0, self->stream, &block));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_free_on(block, self->stream));
	ASSERT_FAILS(-EBUSY, berth_alloc_on(self->pool, 100, 0, self->stream, &block), "evicted");
}

TEST_HARNESS_MAIN
