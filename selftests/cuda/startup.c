// SPDX-License-Identifier: MIT
/* A driver that will not start, one that has died, and fork(). Each test starts it afresh. */
#include "selftests/cuda/common.h"

#define SIZE (5 * MiB)

static void use_pool(struct __test_metadata *_metadata, const struct berth_pool_opts *opts)
{
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(opts, &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, SIZE, 1));
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_OK(pattern_check(ptr, SIZE, 1));
	ASSERT_OK(berth_pool_destroy(pool));
}

static void check_refusal(struct __test_metadata *_metadata, const char *key, const char *value,
			  const char *words)
{
	struct berth_pool *pool;

	REQUIRE_MODEL();
	SET_ON_MODEL(key, value);
	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = CUDA0), &pool), words);
	use_pool(_metadata, NULL);
	/* The failure is not remembered. */
	SET_ON_MODEL(key, NULL);
	use_pool(_metadata, OPTS(.node = CUDA0));
}

TEST(a_stub_library_is_named)
{
	check_refusal(_metadata, "init-error", "34", "stub library");
}

TEST(a_mismatched_kernel_module_is_named)
{
	check_refusal(_metadata, "init-error", "803", "does not match the kernel module");
}

TEST(a_machine_without_a_gpu_is_named)
{
	check_refusal(_metadata, "init-error", "100", "no GPU is visible");
}

TEST(a_missing_symbol_is_named)
{
	check_refusal(_metadata, "missing", "cuMemUnmap", "lacks cuMemUnmap");
}

TEST(hip_nodes_need_a_runtime_that_the_program_loaded)
{
	struct berth_pool *pool;

	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = BERTH_HIP(0)), &pool),
		     "has not loaded libamdhip64");
}

TEST(a_start_that_fails_at_any_call_can_be_repeated)
{
	struct berth_pool *pool;
	uint64_t nth = 1;

	REQUIRE_MODEL();
	for (;; nth++) {
		model_cuda()->fail(nth, false);
		if (!berth_pool_create(OPTS(.node = CUDA0), &pool))
			break;
		ASSERT_TRUE(strstr(berth_last_error(), "cannot")) TH_LOG("%s", berth_last_error());
	}
	model_cuda()->fail(0, false);
	ASSERT_GT(nth, 10);
	ASSERT_OK(berth_pool_destroy(pool));
	use_pool(_metadata, OPTS(.node = CUDA0));
}

TEST(visible_devices_renumber_the_nodes)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_MODEL();
	setenv("CUDA_VISIBLE_DEVICES", "1", 1);
	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = CUDA1), &pool),
		     "CUDA_VISIBLE_DEVICES");
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_EQ(0, model_cuda()->held(0));
	ASSERT_GE(model_cuda()->held(1), SIZE);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_gpu_without_virtual_memory_still_pins_host_memory)
{
	struct berth_pool *pool;

	REQUIRE_MODEL();
	SET_ON_MODEL("no-vmm", "1");
	ASSERT_FAILS(-EOPNOTSUPP, berth_pool_create(OPTS(.node = CUDA0), &pool),
		     "no virtual memory management");
	use_pool(_metadata, OPTS(.node = CUDA0, .memory = BERTH_MEMORY_HOST));
}

TEST(a_sticky_error_is_named_and_spares_host_pools)
{
	struct berth_pool *pool, *lost;
	void *stream, *ptr, *kept;

	/* On hardware, a fault would be logged against the machine. */
	REQUIRE_MODEL();
	model_cuda()->allow_leaks();
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &kept));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &lost));
	ASSERT_OK(berth_alloc(lost, SIZE, 0, &ptr));
	ASSERT_CU(cuda_stream_create(0, &stream));
	ASSERT_CU(cuda_write_later(stream, ptr, 1, SIZE));
	ASSERT_OK(berth_pool_destroy(lost));
	ASSERT_EQ(CUDA_ERROR_ILLEGAL_ADDRESS, cuda_stream_wait(stream));

	ASSERT_FAILS(-EIO, berth_alloc(pool, GiB, 0, &ptr), "restart the process");
	ASSERT_FAILS(-EIO, berth_pool_evict(pool, BERTH_TIER_HOST), "restart the process");
	ASSERT_FAILS(-EIO, berth_fill(kept, 0, SIZE), "ILLEGAL_ADDRESS");
	use_pool(_metadata, NULL);
}

TEST(an_error_that_passes_does_not_cost_the_pool)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_MODEL();
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &pool));
	ASSERT_OK(berth_alloc(pool, 4096, 0, &ptr));
	ASSERT_OK(berth_fill(ptr, 0, 4096));
	model_cuda()->fail(1, false);
	ASSERT_FAILS(-EAGAIN, berth_fill(ptr, 1, 4096), "try again");
	/* The wait, which is repeated. */
	model_cuda()->fail(2, false);
	ASSERT_OK(berth_fill(ptr, 2, 4096));
	ASSERT_EQ(1, model_cuda()->failed());
	ASSERT_OK(bytes_check(ptr, 4096, 2));
	ASSERT_OK(berth_pool_destroy(pool));
}

/* A stream takes some of the GPU's memory, and there may be none left. */
TEST(an_eviction_creates_no_stream)
{
	struct berth_pool *pool;
	uint64_t streams;
	void *ptr;

	REQUIRE_MODEL();
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_OK(berth_pool_trim(pool));
	streams = model_cuda()->calls_named("cuStreamCreate");
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_EQ(streams, model_cuda()->calls_named("cuStreamCreate"));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(host_pools_load_no_driver_so_a_child_can)
{
	pid_t child;

	use_pool(_metadata, NULL);
	ASSERT_EQ(NULL, dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
	child = fork();
	if (!child) {
		use_pool(_metadata, OPTS(.node = CUDA0));
		_exit(0);
	}
	ASSERT_TRUE(ends_well(child));
}

TEST(a_gpu_pool_stops_nccl_registering_graphs)
{
	unsetenv("NCCL_GRAPH_REGISTER");
	use_pool(_metadata, NULL);
	ASSERT_EQ(NULL, getenv("NCCL_GRAPH_REGISTER"));
	use_pool(_metadata, OPTS(.node = CUDA0));
	ASSERT_STREQ("0", getenv("NCCL_GRAPH_REGISTER") ?: "unset");
}

TEST(unless_the_program_has_chosen)
{
	setenv("NCCL_GRAPH_REGISTER", "1", 1);
	use_pool(_metadata, OPTS(.node = CUDA0));
	ASSERT_STREQ("1", getenv("NCCL_GRAPH_REGISTER") ?: "unset");
}

TEST(a_child_of_a_program_that_started_the_driver_is_told_why)
{
	struct berth_pool *pool;
	pid_t child;

	REQUIRE_GPUS(1);
	child = fork();
	if (!child) {
		ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = CUDA0), &pool), "spawn");
		use_pool(_metadata, NULL);
		_exit(0);
	}
	ASSERT_TRUE(ends_well(child));
}

TEST(a_child_is_refused_and_leaves_its_parents_memory_alone)
{
	struct berth_pool *awake, *asleep, *new;
	void *live, *spilled, *ptr;
	pid_t child;

	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &awake));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &asleep));
	ASSERT_OK(berth_alloc(awake, SIZE, 0, &live));
	ASSERT_OK(berth_alloc(asleep, SIZE, 0, &spilled));
	ASSERT_OK(pattern_write(live, SIZE, 1));
	ASSERT_OK(pattern_write(spilled, SIZE, 2));
	ASSERT_OK(berth_pool_evict(asleep, BERTH_TIER_DISK));

	child = fork();
	if (!child) {
		ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = CUDA0), &new), "fork");
		ASSERT_FAILS(-ENODEV, berth_alloc(awake, 256, 0, &ptr), "fork");
		ASSERT_FAILS(-ENODEV, berth_fill(live, 0, SIZE), "fork");
		ASSERT_FAILS(-ENODEV, berth_pool_evict(awake, BERTH_TIER_DISCARD), "fork");
		ASSERT_FAILS(-ENODEV, berth_pool_restore(asleep), "fork");
		ASSERT_FAILS(-ENODEV, berth_free(spilled), "fork");
		ASSERT_FAILS(-ENODEV, berth_pool_destroy(asleep), "fork");
		use_pool(_metadata, NULL);
		if (model_cuda())
			ASSERT_EQ(0, model_cuda()->calls());
		_exit(0);
	}
	ASSERT_TRUE(ends_well(child));
	ASSERT_OK(berth_pool_restore(asleep));
	ASSERT_OK(pattern_check(live, SIZE, 1));
	ASSERT_OK(pattern_check(spilled, SIZE, 2));
	ASSERT_OK(berth_pool_destroy(awake));
	ASSERT_OK(berth_pool_destroy(asleep));
}

TEST_HARNESS_MAIN
