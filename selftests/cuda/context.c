// SPDX-License-Identifier: MIT
/* Berth waits for the right GPU whichever is current, and leaves the caller's thread as it was. */
#include "selftests/cuda/common.h"

#define SIZE (6 * MiB)

static CUcontext current(void)
{
	CUcontext context;

	if (cuda()->CtxGetCurrent(&context))
		abort();
	return context;
}

static CUstreamCaptureMode capture_mode(void)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL, found;

	cuda()->ThreadExchangeStreamCaptureMode(&mode);
	found = mode;
	cuda()->ThreadExchangeStreamCaptureMode(&mode);
	return found;
}

/* One call of each kind that reaches the driver. Stops at the first failure, and cleans up. */
static int tour(int node, void *stream, CUcontext expected)
{
	static char page[4096];
	struct berth_pool *pool;
	int ret = berth_pool_create(OPTS(.node = node), &pool);
	void *ptr;

	if (ret)
		return ret;
#define STEP(call) (ret = ret ?: (call), ret = current() == expected ? ret : -ESTALE)
	STEP(berth_alloc_on(pool, sizeof(page), 0, stream, &ptr));
	STEP(berth_fill(ptr, 7, sizeof(page)));
	STEP(berth_pool_evict(pool, BERTH_TIER_HOST));
	STEP(berth_pool_restore(pool));
	STEP(berth_copy(page, ptr, sizeof(page)));
	STEP(berth_make_unresident(ptr, &node, 1));
	STEP(berth_free_on(ptr, stream));
	STEP(berth_pool_trim(pool));
#undef STEP
	/* The one failure may fall on the first try. */
	for (int failures = 0; berth_pool_destroy(pool); failures++)
		if (failures)
			abort();
	return ret;
}

TEST(a_thread_without_a_context_gets_none)
{
	REQUIRE_GPUS(1);
	ASSERT_OK(tour(CUDA0, NULL, NULL));
	ASSERT_EQ(NULL, current());
	ASSERT_EQ(CU_STREAM_CAPTURE_MODE_GLOBAL, capture_mode());
}

TEST(the_callers_stack_of_contexts_is_kept)
{
	CUcontext lower, upper;
	void *stream;

	REQUIRE_GPUS(2);
	ASSERT_CU(cuda_stream_create(1, &stream));
	ASSERT_CU(cuda_push(1));
	lower = current();
	ASSERT_CU(cuda_push(0));
	upper = current();
	ASSERT_OK(tour(CUDA1, stream, upper));
	ASSERT_OK(tour(CUDA0, stream, upper));
	cuda_pop(0);
	ASSERT_EQ(lower, current());
	cuda_pop(0);
	ASSERT_EQ(NULL, current());
}

TEST(it_is_kept_whichever_call_fails)
{
	CUcontext context;
	void *stream;

	REQUIRE_MODEL();
	ASSERT_CU(cuda_stream_create(1, &stream));
	ASSERT_CU(cuda_push(0));
	context = current();
	ASSERT_OK(tour(CUDA1, stream, context));
	for (uint64_t nth = 1; nth == 1 || model_cuda()->failed(); nth++) {
		model_cuda()->fail(nth, false);
		ASSERT_NE(-ESTALE, tour(CUDA1, stream, context)) TH_LOG("call %zu", (size_t)nth);
		ASSERT_EQ(context, current());
		ASSERT_EQ(CU_STREAM_CAPTURE_MODE_GLOBAL, capture_mode());
	}
}

TEST(no_context_is_made_on_a_gpu_that_is_not_used)
{
	unsigned int flags;
	int active;

	REQUIRE_GPUS(2);
	ASSERT_OK(tour(CUDA1, NULL, NULL));
	ASSERT_CU(cuda()->DevicePrimaryCtxGetState(0, &flags, &active));
	ASSERT_FALSE(active);
}

/* A block on the second GPU, with a write to it still queued, and the first GPU current. */
FIXTURE(second_gpu)
{
	struct berth_pool *pool;
	void *stream, *ptr;
	CUcontext context;
};

FIXTURE_SETUP(second_gpu)
{
	REQUIRE_GPUS(2);
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA1), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->ptr));
	ASSERT_CU(cuda_stream_create(1, &self->stream));
	cuda_hold();
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 0x5a, SIZE));
	ASSERT_CU(cuda_push(0));
	self->context = current();
}

FIXTURE_TEARDOWN(second_gpu)
{
	if (self->stream) {
		EXPECT_EQ(0, cuda_stream_wait(self->stream));
		EXPECT_EQ(self->context, current());
	}
	EXPECT_OK(berth_pool_destroy(self->pool));
}

static void *trim(void *pool)
{
	CUcontext before = current();

	return berth_pool_trim(pool) || current() != before ? NULL : pool;
}

TEST_F(second_gpu, trim_waits_for_it)
{
	ASSERT_OK(berth_free_on(self->ptr, self->stream));
	ASSERT_TRUE(cuda_stream_busy(self->stream));
	cuda_let_go();
	ASSERT_NE(NULL, trim(self->pool));
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(second_gpu, trim_waits_for_it_on_a_thread_without_a_context)
{
	pthread_t thread;
	void *result;

	ASSERT_OK(berth_free_on(self->ptr, self->stream));
	cuda_let_go();
	ASSERT_EQ(0, pthread_create(&thread, NULL, trim, self->pool));
	ASSERT_EQ(0, pthread_join(thread, &result));
	ASSERT_NE(NULL, result);
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(second_gpu, evict_waits_for_it)
{
	cuda_let_go();
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(self->ptr, SIZE, 0x5a));
}

/* A block, and a current context that the program created for itself, with a stream in it. */
FIXTURE(own_context)
{
	struct berth_pool *pool;
	CUcontext context;
	CUstream stream;
	void *ptr;
};

FIXTURE_VARIANT(own_context)
{
	bool null_stream;
};

FIXTURE_VARIANT_ADD(own_context, created_stream){ false };
FIXTURE_VARIANT_ADD(own_context, null_stream){ true };

FIXTURE_SETUP(own_context)
{
	REQUIRE_GPUS(1);
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->ptr));
	ASSERT_CU(cuda()->CtxCreate(&self->context, 0, 0));
	if (!variant->null_stream)
		ASSERT_CU(cuda()->StreamCreate(&self->stream, CU_STREAM_NON_BLOCKING));
}

FIXTURE_TEARDOWN(own_context)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
	if (model_cuda())
		EXPECT_EQ(0, model_cuda()->faults());
}

TEST_F(own_context, evict_waits_for_it)
{
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 0x5a, SIZE));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(self->ptr, SIZE, 0x5a));
	ASSERT_EQ(self->context, current());
}

/* A block that goes back and forth on a stream of the primary context gets no fence. */
TEST_F(own_context, each_free_is_fenced_so_any_thread_may_trim)
{
	pthread_t thread;
	void *result, *again;

	for (int round = 0; round < 3; round++) {
		ASSERT_OK(berth_free_on(self->ptr, self->stream));
		ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, self->stream, &again));
		ASSERT_EQ(self->ptr, again);
	}
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 0x5a, SIZE));
	ASSERT_OK(berth_free_on(self->ptr, self->stream));
	ASSERT_EQ(0, pthread_create(&thread, NULL, trim, self->pool));
	ASSERT_EQ(0, pthread_join(thread, &result));
	ASSERT_NE(NULL, result);
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(own_context, a_fence_outlives_it)
{
	ASSERT_OK(berth_free_on(self->ptr, self->stream));
	ASSERT_CU(cuda()->CtxDestroy(self->context));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(own_context, a_capture_in_it_refuses_an_eviction_and_stays_valid)
{
	void *stream = variant->null_stream ? CU_STREAM_PER_THREAD : self->stream, *block;

	ASSERT_CU(cuda_capture_begin(stream));
	ASSERT_OK(berth_alloc_on(self->pool, SIZE, 0, stream, &block));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "captur");
	ASSERT_CU(cuda_capture_end(stream, NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
}

static void *evict(void *pool)
{
	return (void *)(intptr_t)berth_pool_evict(pool, BERTH_TIER_HOST);
}

/* As a job, an automatic eviction and a group's request do, it has no context of its own. */
static int evict_on_another_thread(struct berth_pool *pool)
{
	pthread_t thread;
	void *result;

	if (pthread_create(&thread, NULL, evict, pool) || pthread_join(thread, &result))
		abort();
	return (intptr_t)result;
}

/* Shows Berth the context: by its stream alone, or by being current during a copy. */
static int show_context(FIXTURE_DATA(own_context) * self)
{
	void *block;
	int ret;

	if (!self->stream)
		return berth_fill(self->ptr, 0, SIZE);
	cuda_pop(0);
	ret = berth_alloc_on(self->pool, 1, 0, self->stream, &block);
	return cuda()->CtxPushCurrent(self->context) ?: ret;
}

TEST_F(own_context, any_threads_eviction_waits_for_it_once_berth_has_seen_it)
{
	ASSERT_OK(show_context(self));
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 0x5a, SIZE));
	ASSERT_OK(evict_on_another_thread(self->pool));
	ASSERT_FALSE(cuda_stream_busy(self->stream));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(self->ptr, SIZE, 0x5a));
}

TEST_F(own_context, it_is_forgotten_when_destroyed_and_its_successor_is_waited_for)
{
	ASSERT_OK(show_context(self));
	ASSERT_CU(cuda()->CtxDestroy(self->context));
	ASSERT_OK(evict_on_another_thread(self->pool));
	ASSERT_OK(berth_pool_restore(self->pool));

	ASSERT_CU(cuda()->CtxCreate(&self->context, 0, 0));
	ASSERT_OK(berth_fill(self->ptr, 0, SIZE));
	ASSERT_CU(cuda_write_later(NULL, self->ptr, 0x5a, SIZE));
	ASSERT_OK(evict_on_another_thread(self->pool));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(self->ptr, SIZE, 0x5a));
}

TEST_F(own_context, a_capture_on_its_blocking_stream_refuses_any_threads_eviction)
{
	ASSERT_OK(show_context(self));
	ASSERT_CU(cuda_capture_begin(CU_STREAM_PER_THREAD));
	ASSERT_EQ(-EBUSY, evict_on_another_thread(self->pool));
	ASSERT_CU(cuda_capture_end(CU_STREAM_PER_THREAD, NULL));
}

/* The driver offers no way to learn of such a capture without ruining it. */
TEST_F(second_gpu, an_eviction_that_ruins_an_unseen_capture_says_so_and_loses_nothing)
{
	REQUIRE_MODEL();
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "has invalidated");
	ASSERT_EQ(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuda_capture_end(self->stream, NULL));
	ASSERT_OK(bytes_check(self->ptr, SIZE, 0x5a));
}

TEST_HARNESS_MAIN
