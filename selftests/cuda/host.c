// SPDX-License-Identifier: MIT
/* Pinned host memory on drivers that refuse a NUMA node, or cap a registration. */
#include <sys/mman.h>

#include "selftests/cuda/common.h"

#define HOST_NUMA_VERSION 12020
#define CAP (64 * MiB)
#define LARGE (200 * MiB)

/* A host pool works for both CPU and GPU, on pages of the driver's or of the kernel's. */
static void check_host_pool(struct __test_metadata *_metadata, bool by_driver)
{
	const struct model_control *model = model_cuda();
	struct berth_pool *pool;
	char *ptr, byte = 0;

	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .memory = BERTH_MEMORY_HOST), &pool));
	ASSERT_OK(berth_alloc(pool, 3 * MiB, 0, (void **)&ptr));
	ASSERT_EQ(by_driver, held_by(model).buffers > 0);
	ASSERT_EQ(!by_driver, held_by(model).registrations > 0);
	ASSERT_EQ(by_driver, !!(caps_of(pool) & BERTH_CAP_MIGRATE_HOST));
	ptr[3 * MiB - 1] = 42;
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_EQ(0, model->read(0, &byte, ptr + 3 * MiB - 1, 1));
	ASSERT_EQ(42, byte);
	ASSERT_EQ(0, model->write(0, ptr, "x", 1));
	ASSERT_EQ('x', *ptr);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_refused_node_gets_registered_pages)
{
	REQUIRE_MODEL();
	SET_ON_MODEL("refuse-numa", "0");
	check_host_pool(_metadata, false);
}

TEST(the_refusal_of_another_node_changes_nothing)
{
	REQUIRE_MODEL();
	SET_ON_MODEL("refuse-numa", "1");
	check_host_pool(_metadata, cuda()->version >= HOST_NUMA_VERSION);
}

TEST(a_gpu_may_be_near_no_node)
{
	REQUIRE_MODEL();
	SET_ON_MODEL("near", "-1");
	check_host_pool(_metadata, cuda()->version >= HOST_NUMA_VERSION);
}

TEST(a_gpu_may_be_near_a_node_that_is_not_there)
{
	REQUIRE_MODEL();
	SET_ON_MODEL("near", "900");
	check_host_pool(_metadata, cuda()->version >= HOST_NUMA_VERSION);
}

/* Opening a map to the CPU is a second call, and undoing the map may fail with it. */
TEST(a_restore_can_be_repeated_after_the_driver_stopped_at_any_call)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_MODEL();
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .memory = BERTH_MEMORY_HOST), &pool));
	ASSERT_OK(berth_alloc(pool, 4096, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, 4096, 1));
	for (uint64_t nth = 1; nth == 1 || model_cuda()->failed(); nth++) {
		int ret;

		ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
		model_cuda()->fail(nth, true);
		ret = berth_pool_restore(pool);
		model_cuda()->fail(0, false);
		if (ret)
			ASSERT_OK(berth_pool_restore(pool));
		ASSERT_OK(pattern_check(ptr, 4096, 1));
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

/* Every 2 MiB, across the border: pieces are cut at such multiples. */
static int marks(int (*action)(const void *, size_t, uint64_t), char *ptr)
{
	int ret = action(ptr, 4096, 0) ?: action(ptr + LARGE - 4096, 4096, 1);

	for (size_t at = 2 * MiB; at < LARGE && !ret; at += 2 * MiB)
		ret = action(ptr + at - 4096, 8192, at);
	return ret;
}

static int mark(const void *ptr, size_t size, uint64_t seed)
{
	return pattern_write((void *)ptr, size, seed);
}

/* The model refuses registrations that share a page, and a copy that lies across two. */
TEST(a_backup_is_registered_in_pieces)
{
	BERTH_OPTS(berth_request, request, .tier = BERTH_TIER_HOST);
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_MODEL();
	SET_ON_MODEL("register-max", "64M");
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_alloc(pool, LARGE, 0, &ptr));
	ASSERT_OK(marks(mark, ptr));
	/* A sleep pins nothing but staging, so the backup's RAM is prepared first. */
	ASSERT_OK(berth_save(pool, &request, NULL));
	ASSERT_GE(evict_info(pool).pinned_bytes, LARGE);
	ASSERT_GT(held_by(model_cuda()).registrations, LARGE / CAP);
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_OK(marks(pattern_check, ptr));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_lock_is_registered_in_pieces)
{
	size_t size = 21 * MiB;
	struct berth_pool *pool;
	int node = CUDA0;
	void *host, *ptr;

	REQUIRE_MODEL();
	SET_ON_MODEL("register-max", "8M");
	host = malloc(size);
	ASSERT_NE(NULL, host);
	ASSERT_OK(pattern_write(host, size, 1));
	ASSERT_OK(berth_host_lock(host, size, &node, 1, NULL));
	ASSERT_GE(held_by(model_cuda()).registrations, 3);

	ASSERT_OK(berth_pool_create(OPTS(.node = node, .flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_alloc(pool, size, 0, &ptr));
	ASSERT_OK(berth_copy(ptr, host, size));
	memset(host, 0, size);
	ASSERT_OK(berth_copy(host, ptr, size));
	ASSERT_OK(berth_host_unlock(host, size));
	ASSERT_OK(pattern_check(host, size, 1));
	ASSERT_OK(berth_pool_destroy(pool));
	free(host);
}

/* The program may have pinned a part of its buffer itself, unknown to Berth. */
TEST(a_copy_may_cross_the_programs_own_registration)
{
	size_t size = 4 * MiB;
	struct berth_pool *pool;
	char *host;
	void *ptr;

	REQUIRE_GPUS(1);
	host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ASSERT_NE(MAP_FAILED, host);
	ASSERT_OK(pattern_write(host, size, 1));
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda()->MemHostRegister(host, MiB, 0));
	ASSERT_CU(cuda()->MemHostRegister(host + 2 * MiB + 77, MiB, 0));

	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_alloc(pool, size, 0, &ptr));
	ASSERT_OK(berth_copy(ptr, host, size));
	memset(host, 0, size);
	ASSERT_OK(berth_copy(host, ptr, size));
	ASSERT_OK(pattern_check(host, size, 1));
	ASSERT_OK(berth_pool_destroy(pool));
	ASSERT_CU(cuda()->MemHostUnregister(host));
	ASSERT_CU(cuda()->MemHostUnregister(host + 2 * MiB + 77));
}

TEST(a_copy_past_the_programs_own_device_memory_is_refused)
{
	struct berth_pool *pool;
	CUdeviceptr foreign;
	void *ptr;

	REQUIRE_GPUS(1);
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda()->MemAlloc(&foreign, 2 * MiB));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_alloc(pool, 4 * MiB, 0, &ptr));
	ASSERT_OK(berth_copy(ptr, (void *)(uintptr_t)foreign, 2 * MiB));
	ASSERT_FAILS(-EINVAL, berth_copy(ptr, (void *)(uintptr_t)foreign, 2 * MiB + 1), "copy");
	ASSERT_OK(berth_pool_destroy(pool));
	ASSERT_CU(cuda()->MemFree(foreign));
}

TEST(a_gpu_with_other_addresses_for_host_pages_gets_them_by_a_lock)
{
	static char page[4096] = "text";
	struct berth_pool *pool;
	void *ptr, *device_ptr;
	char seen[5] = "";
	int node = CUDA0;

	REQUIRE_MODEL();
	SET_ON_MODEL("register-alias", "1");
	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_alloc(pool, MiB, 0, &ptr));
	ASSERT_FAILS(-EOPNOTSUPP, berth_make_resident(ptr, &node, 1, BERTH_ACCESS_READ_WRITE),
		     "berth_host_lock");
	ASSERT_OK(berth_pool_destroy(pool));

	ASSERT_OK(berth_host_lock(page, sizeof(page), &node, 1, &device_ptr));
	ASSERT_NE((void *)page, device_ptr);
	ASSERT_EQ(0, model_cuda()->read(0, seen, device_ptr, sizeof(seen)));
	ASSERT_STREQ("text", seen);
	ASSERT_OK(berth_host_unlock(page, sizeof(page)));
}

TEST_HARNESS_MAIN
