// SPDX-License-Identifier: MIT
/*
 * The entry points as PyTorch's CUDAPluggableAllocator calls them: found by name,
 * and freed with the size, device and stream of the allocation, from any thread.
 */
#include <berth/adapters.h>

#include "selftests/cuda/gpu.h"
#include "selftests/lib/harness.h"

/* The sizes of the segments that PyTorch's cache asks for. */
#define SMALL (2 * MiB)
#define LARGE (20 * MiB)

FIXTURE(torch)
{
	void *(*alloc)(size_t size, int device, void *stream);
	void (*free)(void *ptr, size_t size, int device, void *stream);
	struct berth_pool *pool;
	void *stream, *other, *ptr;
};

FIXTURE_VARIANT(torch)
{
	int node;
	enum berth_memory memory;
	const char *alloc_name;
};

FIXTURE_VARIANT_ADD(torch, cuda){ BERTH_CUDA(0), BERTH_MEMORY_DEVICE, "berth_torch_cuda_alloc" };
FIXTURE_VARIANT_ADD(torch, hip){ BERTH_HIP(0), BERTH_MEMORY_DEVICE, "berth_torch_hip_alloc" };

FIXTURE_SETUP(torch)
{
	void *library = dlopen("libberth.so.0", RTLD_NOW | RTLD_LOCAL);

	REQUIRE_NODE(variant->node);
	*(void **)&self->alloc = dlsym(library, variant->alloc_name);
	*(void **)&self->free = dlsym(library, "berth_torch_free");
	ASSERT_TRUE(self->alloc && self->free);
	ASSERT_EQ(0, cuda_stream_create(0, &self->stream));
	ASSERT_EQ(0, cuda_stream_create(0, &self->other));
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "weights"), &self->pool));
	ASSERT_OK(berth_current_push(variant->node, self->pool));
}

FIXTURE_TEARDOWN(torch)
{
	cuda_let_go();
	ASSERT_OK(berth_pool_destroy(self->pool));
	cuda_stream_destroy(self->stream);
	cuda_stream_destroy(self->other);
}

static struct berth_ptr_info block_at(const void *ptr)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	berth_query(ptr, &info);
	return info;
}

TEST_F(torch, blocks_are_aligned_and_come_from_the_devices_current_pool)
{
	for (size_t size = 1; size <= LARGE; size = size * 7 + 1) {
		void *first = self->alloc(size, 0, NULL), *second = self->alloc(size, 0, NULL);

		ASSERT_EQ(self->pool, block_at(first).pool) TH_LOG("%s", berth_last_error());
		ASSERT_EQ(0, ((uintptr_t)first | (uintptr_t)second) % 512);
		self->free(first, size, 0, NULL);
		self->free(second, size, 0, NULL);
	}
	ASSERT_EQ(0, pool_stats(self->pool).live_blocks);
}

TEST_F(torch, another_device_has_a_default_pool)
{
	struct berth_ptr_info block;

	REQUIRE_NODE(variant->node + 1);
	block = block_at(self->alloc(SMALL, 1, NULL));
	ASSERT_EQ(variant->node + 1, block.node) TH_LOG("%s", berth_last_error());
	self->free(block.base, SMALL, 1, NULL);
	ASSERT_OK(berth_pool_destroy(block.pool));
}

TEST_F(torch, a_freed_block_goes_to_its_own_stream_at_once_and_to_no_other)
{
	void *busy = self->alloc(LARGE, 0, self->stream), *elsewhere;

	cuda_hold();
	ASSERT_EQ(0, cuda_write_later(self->stream, busy, 0xee, LARGE));
	self->free(busy, LARGE, 0, self->stream);
	elsewhere = self->alloc(LARGE, 0, self->other);
	ASSERT_EQ(busy, self->alloc(LARGE, 0, self->stream));
	ASSERT_TRUE(cuda_stream_busy(self->stream));

	cuda_let_go();
	ASSERT_OK(pattern_write(elsewhere, LARGE, 1));
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
	ASSERT_OK(pattern_check(elsewhere, LARGE, 1));
}

TEST_F(torch, a_block_that_a_second_stream_uses_is_not_reused_under_it)
{
	void *busy = self->alloc(LARGE, 0, self->stream);

	cuda_hold();
	ASSERT_EQ(0, cuda_write_later(self->other, busy, 0xee, LARGE));
	berth_torch_record_stream(busy, self->other);
	self->free(busy, LARGE, 0, self->stream);
	ASSERT_NE(busy, self->alloc(LARGE, 0, self->stream));
	ASSERT_TRUE(cuda_stream_busy(self->other));
}

TEST_F(torch, a_segment_is_freed_after_its_stream_is_destroyed)
{
	void *gone, *segment;

	ASSERT_EQ(0, cuda_stream_create(0, &gone));
	segment = self->alloc(LARGE, 0, gone);
	ASSERT_EQ(0, cuda_write_later(gone, segment, 0xee, LARGE));
	cuda_stream_destroy(gone);
	berth_torch_free_segment(segment, LARGE, 0, gone);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

static void *free_as_autograd_does(void *data)
{
	FIXTURE_DATA(torch) *self = data;

	self->free(self->ptr, SMALL, 0, NULL);
	return NULL;
}

TEST_F(torch, a_thread_with_no_context_and_no_current_pool_may_free)
{
	pthread_t thread;

	self->ptr = self->alloc(SMALL, 0, NULL);
	ASSERT_EQ(1, pool_stats(self->pool).live_blocks);
	ASSERT_EQ(0, pthread_create(&thread, NULL, free_as_autograd_does, self));
	pthread_join(thread, NULL);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

static int copy_later(void *stream, void *to, const void *from, size_t size)
{
	int result = cuda_push_stream(stream);

	if (result)
		return result;
	return cuda_pop(cuda()->MemcpyAsync((uintptr_t)to, (uintptr_t)from, size, stream));
}

TEST_F(torch, a_graph_allocates_in_its_capture_and_replays_after_sleep)
{
	void *weights = self->alloc(SMALL, 0, NULL), *dropped = self->alloc(SMALL, 0, NULL);
	void *output, *graph, *host;

	/* By way of the host, since HIP copies within a GPU by a kernel, which no model runs. */
	ASSERT_EQ(0, cuda_push(0) ?: cuda_pop(cuda()->MemHostAlloc(&host, SMALL, 0)));
	ASSERT_OK(pattern_write(weights, SMALL, 1));
	ASSERT_EQ(0, cuda_capture_begin(self->stream));
	output = self->alloc(LARGE, 0, self->stream);
	ASSERT_NE(NULL, output) TH_LOG("%s", berth_last_error());
	ASSERT_EQ(0, copy_later(self->stream, host, weights, SMALL));
	ASSERT_EQ(0, copy_later(self->stream, output, host, SMALL));
	ASSERT_EQ(0, cuda_capture_end(self->stream, &graph));

	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_FAILS(NULL, self->alloc(SMALL, 0, NULL), "evicted");
	self->free(dropped, SMALL, 0, NULL);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(2, pool_stats(self->pool).live_blocks);

	ASSERT_EQ(0, cuda_graph_launch(graph, self->stream));
	ASSERT_EQ(0, cuda_stream_wait(self->stream));
	ASSERT_OK(pattern_check(output, SMALL, 1));
	cuda_graph_destroy(graph);
	ASSERT_EQ(0, cuda_push(0) ?: cuda_pop(cuda()->MemFreeHost(host)));
}

/* On NULL, PyTorch frees its cached segments and asks again. */
TEST_F(torch, out_of_memory_is_null_and_the_retry_succeeds)
{
	void *cached;

	ASSERT_OK(berth_pool_set_limit(self->pool, LARGE + SMALL));
	cached = self->alloc(LARGE, 0, self->stream);
	ASSERT_EQ(0, cuda_write_later(self->stream, cached, 0xee, LARGE));
	ASSERT_FAILS(NULL, self->alloc(LARGE, 0, self->other), "weights");
	self->free(cached, LARGE, 0, self->stream);
	ASSERT_NE(NULL, self->alloc(LARGE, 0, self->other)) TH_LOG("%s", berth_last_error());
	ASSERT_FALSE(cuda_stream_busy(self->stream));
}

TEST_F(torch, empty_tensors_and_bad_arguments_do_no_harm)
{
	ASSERT_EQ(NULL, self->alloc(0, 0, NULL));
	self->free(NULL, 0, 0, NULL);
	ASSERT_FAILS(NULL, self->alloc(SMALL, -1, NULL), "device number");
	ASSERT_FAILS(NULL, self->alloc(SMALL, 77, NULL), "77");
	self->free(self, 8, 0, NULL);
	ASSERT_OK(berth_pool_validate(self->pool));
}

TEST(retyping_needs_python)
{
	int object = 0;

	ASSERT_FAILS(-EOPNOTSUPP, berth_torch_retype(&object, &object, 0, 0, 0), "no Python");
}

TEST_HARNESS_MAIN
