// SPDX-License-Identifier: MIT
/*
 * What Berth is for, judged by the driver's own count of free memory. It is all one test, since
 * each test is a process, and a context takes a real GPU about a second. It needs the GPU to itself.
 */
#include "selftests/cuda/common.h"

struct subject {
	struct berth_pool *pool;
	void *ptr, *stream;
	size_t size;
};

static int64_t driver_free(void)
{
	size_t free_bytes, total;

	if (cuda()->MemGetInfo(&free_bytes, &total))
		abort();
	return free_bytes;
}

/* The driver may take a little for the transfer itself, so an eighth may be missing. */
static void check_freed(struct __test_metadata *_metadata, const char *step, int64_t before,
			int64_t size)
{
	int64_t freed = driver_free() - before;

	ksft_print_msg("result: %s: the driver gained %lld of %lld MiB\n", step,
		       (long long)freed / (long long)MiB, (long long)size / (long long)MiB);
	ASSERT_GE(freed, size - size / 8) TH_LOG("the driver has kept the memory");
}

/* Each eviction begins with a write still queued on the block's first half. */
static void sleep_and_wake(struct __test_metadata *_metadata, const struct subject *subject,
			   enum berth_tier tier, const char *step)
{
	size_t half = subject->size / 2;
	char *tail = (char *)subject->ptr + half;
	int64_t awake;

	ASSERT_OK(pattern_write(tail, half, tier));
	ASSERT_CU(cuda_write_later(subject->stream, subject->ptr, tier, half));
	awake = driver_free();
	ASSERT_OK(berth_pool_evict(subject->pool, tier));
	ASSERT_GE(evict_info(subject->pool).returned_bytes, subject->size);
	check_freed(_metadata, step, awake, evict_info(subject->pool).returned_bytes);
	ASSERT_OK(berth_pool_restore(subject->pool));
	if (tier == BERTH_TIER_DISCARD) {
		ASSERT_OK(bytes_check(subject->ptr, subject->size, 0));
		return;
	}
	ASSERT_OK(bytes_check(subject->ptr, half, tier));
	ASSERT_OK(pattern_check(tail, half, tier));
}

static void migrate_and_return(struct __test_metadata *_metadata, const struct subject *subject,
			       int node)
{
	int64_t before = driver_free();

	ASSERT_OK(pattern_write(subject->ptr, subject->size, 9));
	ASSERT_OK(berth_pool_migrate(subject->pool, BERTH_CPU(0)));
	check_freed(_metadata, "migrate to the host", before, subject->size);
	ASSERT_OK(pattern_check(subject->ptr, subject->size, 9));
	ASSERT_OK(berth_pool_migrate(subject->pool, node));
	ASSERT_OK(pattern_check(subject->ptr, subject->size, 9));
}

TEST(memory_returns_to_the_driver_and_bytes_to_their_address)
{
	int node = model_hip() || over_hip_wanted() ? BERTH_HIP(0) : CUDA0;
	struct subject subject = { .size = getenv("BERTH_MODEL_CUDA") ? 16 * MiB : 512 * MiB };
	int64_t before;

	REQUIRE_GPUS(1);
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_stream_create(0, &subject.stream));
	ASSERT_OK(berth_pool_create(OPTS(.node = node), &subject.pool));
	ASSERT_OK(berth_alloc(subject.pool, subject.size, 0, &subject.ptr));
	sleep_and_wake(_metadata, &subject, BERTH_TIER_HOST, "evict to RAM");
	sleep_and_wake(_metadata, &subject, BERTH_TIER_DISK, "evict to disk");
	sleep_and_wake(_metadata, &subject, BERTH_TIER_DISCARD, "discard");
	if (caps_of(subject.pool) & BERTH_CAP_MIGRATE_HOST)
		migrate_and_return(_metadata, &subject, node);
	else
		ksft_print_msg("result: this driver cannot migrate to the host\n");
	before = driver_free();
	ASSERT_OK(berth_pool_destroy(subject.pool));
	check_freed(_metadata, "destroy", before, subject.size);
}

TEST_HARNESS_MAIN
