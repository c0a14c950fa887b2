// SPDX-License-Identifier: MIT
/* Berth on a HIP runtime that has the faults reported of HIP's virtual memory calls. */
#include <sys/mman.h>

#include "selftests/hip/hip.h"

#define RANGES 3
#define RANGE_SIZE (64 * MiB)

static const size_t steps[] = { 2 * MiB, 6 * MiB, 4 * MiB, 10 * MiB };

FIXTURE(runtime)
{
	const struct model_control *model;
};

FIXTURE_SETUP(runtime)
{
	self->model = model_hip();
	if (!self->model)
		SKIP(return, "needs the stand-in HIP runtime");
	ASSERT_TRUE(hip_open("libamdhip64.so.6"));
}

FIXTURE_TEARDOWN(runtime)
{
}

static void check_nothing_is_left(struct __test_metadata *_metadata)
{
	struct model_counts counts = held_by(model_hip());

	ASSERT_EQ(0, counts.buffers);
	ASSERT_EQ(0, counts.mappings);
	ASSERT_EQ(0, counts.reservations);
	ASSERT_EQ(0, model_hip()->held(0));
	ASSERT_EQ(0, hip.GetLastError());
}

/* Else the tests below would show nothing. */
TEST_F(runtime, the_model_has_both_faults)
{
	CUmemGenericAllocationHandle first, tail;
	CUdeviceptr start;

	self->model->allow_leaks();
	ASSERT_CU(hip.MemAddressReserve(&start, RANGE_SIZE, 0, 0, 0));
	ASSERT_CU(hip.MemCreate(&first, 2 * MiB, MEMORY_ON(0), 0));
	ASSERT_CU(hip.MemCreate(&tail, 6 * MiB, MEMORY_ON(0), 0));
	ASSERT_CU(hip.MemMap(start, 2 * MiB, 0, first, 0));
	ASSERT_CU(hip.MemMap(start + 2 * MiB, 6 * MiB, 0, tail, 0));
	ASSERT_EQ(CUDA_ERROR_INVALID_VALUE,
		  hip.MemSetAccess(start + 2 * MiB, 6 * MiB, ACCESS_FOR(0, READ_WRITE), 1));
	ASSERT_CU(hip.MemUnmap(start, 8 * MiB));
	ASSERT_EQ(CUDA_ERROR_INVALID_VALUE, hip.MemAddressFree(start, RANGE_SIZE));
}

static size_t step_of(size_t range, size_t round)
{
	return steps[(range + round) % ARRAY_SIZE(steps)];
}

TEST_F(runtime, reservations_grow_by_unequal_steps)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts), .node = HIP0 };
	size_t used[RANGES] = { 0 };
	char *ranges[RANGES];

	for (size_t i = 0; i < RANGES; i++)
		ASSERT_OK(berth_vm_reserve(HIP0, RANGE_SIZE, 0, NULL, (void **)&ranges[i]));
	for (size_t round = 0; round < ARRAY_SIZE(steps); round++) {
		for (size_t i = 0; i < RANGES; i++) {
			size_t step = step_of(i, round);
			char *tail = ranges[i] + used[i];
			struct berth_buffer *buffer;

			ASSERT_OK(berth_buffer_create(&opts, step, &buffer));
			ASSERT_OK(berth_vm_map(tail, step, buffer, 0));
			ASSERT_OK(berth_buffer_release(buffer));
			ASSERT_OK(berth_vm_set_access(tail, step, &opts.node, 1,
						      BERTH_ACCESS_READ_WRITE));
			ASSERT_EQ(0, self->model->write(0, tail + step - 1, "x", 1));
			used[i] += step;
		}
	}
	for (size_t i = 0; i < RANGES; i++) {
		ASSERT_OK(bytes_check(ranges[i] + used[i] - 1, 1, 'x'));
		ASSERT_OK(bytes_check(ranges[i] + step_of(i, 0) - 1, 1, 'x'));
		ASSERT_OK(berth_vm_unmap(ranges[i], used[i]));
		ASSERT_OK(berth_vm_free(ranges[i], RANGE_SIZE));
	}
	check_nothing_is_left(_metadata);
}

TEST_F(runtime, pools_grow_by_unequal_steps_and_sleep)
{
	char *blocks[RANGES][ARRAY_SIZE(steps)];
	struct berth_pool *pools[RANGES];

	for (size_t i = 0; i < RANGES; i++)
		ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &pools[i]));
	for (size_t round = 0; round < ARRAY_SIZE(steps); round++) {
		for (size_t i = 0; i < RANGES; i++) {
			size_t step = step_of(i, round);

			ASSERT_OK(berth_alloc(pools[i], step, 0, (void **)&blocks[i][round]));
			ASSERT_EQ(0, self->model->write(0, blocks[i][round] + step - 1, "x", 1));
		}
	}
	for (size_t i = 0; i < RANGES; i++) {
		ASSERT_OK(berth_pool_evict(pools[i], BERTH_TIER_HOST));
		ASSERT_OK(berth_pool_restore(pools[i]));
		for (size_t round = 0; round < ARRAY_SIZE(steps); round++)
			ASSERT_OK(bytes_check(blocks[i][round] + step_of(i, round) - 1, 1, 'x'));
		ASSERT_OK(berth_pool_destroy(pools[i]));
	}
	check_nothing_is_left(_metadata);
}

/* HIP 6 reports success for a map that failed. */
TEST_F(runtime, no_failure_yields_an_unmapped_block_or_stays_as_the_last_error)
{
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &pool));
	for (uint64_t nth = 1; nth == 1 || self->model->failed(); nth++) {
		self->model->fail(nth, false);
		ptr = NULL;
		if (!berth_alloc(pool, 3 * MiB, 0, &ptr))
			ASSERT_EQ(0, self->model->write(0, ptr, "x", 1));
		self->model->fail(0, false);
		ASSERT_OK(berth_free(ptr));
		ASSERT_OK(berth_pool_trim(pool));
		check_nothing_is_left(_metadata);
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(runtime, the_callers_device_and_last_error_are_kept)
{
	struct berth_pool *pool;
	CUdevice device;
	void *ptr;

	ASSERT_CU(hip.SetDevice(1));
	ASSERT_EQ(CUDA_ERROR_INVALID_DEVICE, hip.SetDevice(9));
	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &pool));
	ASSERT_OK(berth_alloc(pool, MiB, 0, &ptr));
	ASSERT_OK(berth_fill(ptr, 1, MiB));
	ASSERT_GT(self->model->held(0), 0);
	ASSERT_OK(berth_pool_destroy(pool));
	ASSERT_CU(hip.CtxGetDevice(&device));
	ASSERT_EQ(1, device);
	ASSERT_EQ(CUDA_ERROR_INVALID_DEVICE, hip.GetLastError());
}

static bool version_is_at_least(int major, int minor)
{
	int version;

	return !hip.DriverGetVersion(&version) && version >= major * 10000000 + minor * 100000;
}

TEST_F(runtime, from_7_1_the_model_keeps_memory_until_its_addresses_are_freed)
{
	CUmemGenericAllocationHandle handle;
	CUdeviceptr start;

	ASSERT_CU(hip.MemAddressReserve(&start, 2 * MiB, 0, 0, 0));
	ASSERT_CU(hip.MemCreate(&handle, 2 * MiB, MEMORY_ON(0), 0));
	ASSERT_CU(hip.MemMap(start, 2 * MiB, 0, handle, 0));
	ASSERT_CU(hip.MemUnmap(start, 2 * MiB));
	ASSERT_CU(hip.MemRelease(handle));
	ASSERT_EQ(version_is_at_least(7, 1) ? 2 * MiB : 0, self->model->held(0));
	ASSERT_CU(hip.MemAddressFree(start, 2 * MiB));
	check_nothing_is_left(_metadata);
}

/* A forked child lives through it, since that would inherit a CPU mapping of the memory. */
TEST_F(runtime, an_eviction_frees_what_it_reports_and_keeps_the_addresses)
{
	struct berth_pool *pool;
	int ends[2];
	pid_t child;
	void *ptr;

	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &pool));
	ASSERT_OK(berth_alloc(pool, 6 * MiB, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, 6 * MiB, 1));
	ASSERT_EQ(0, pipe(ends));
	child = fork();
	if (!child)
		_exit(close(ends[1]) || read(ends[0], ends, 1));
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_EQ(6 * MiB, evict_info(pool).returned_bytes);
	ASSERT_EQ(0, self->model->held(0));
	ASSERT_EQ(MAP_FAILED, mmap(ptr, 6 * MiB, PROT_NONE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_OK(pattern_check(ptr, 6 * MiB, 1));
	ASSERT_OK(berth_pool_destroy(pool));
	close(ends[1]);
	ASSERT_TRUE(ends_well(child));
}

/* real.c has the same for version 6, whose way there takes a real dma-buf. */
TEST_F(runtime, the_cpu_reads_a_block_behind_a_large_bar)
{
	struct berth_pool *pool;
	char *ptr;

	ASSERT_EQ(0, self->model->set("large-bar", "1"));
	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &pool));
	ASSERT_OK(berth_alloc(pool, 4, 0, (void **)&ptr));
	ASSERT_OK(berth_fill(ptr, 42, 4));
	for (int round = 0; round < 2; round++) {
		ASSERT_EQ(!version_is_at_least(7, 2), cpu_faults(ptr, false));
		if (version_is_at_least(7, 2))
			ASSERT_EQ(42, *ptr);
		ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
		ASSERT_EQ(0, self->model->held(0));
		ASSERT_TRUE(cpu_faults(ptr, false));
		ASSERT_OK(berth_pool_restore(pool));
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_HARNESS_MAIN
