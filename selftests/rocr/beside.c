// SPDX-License-Identifier: MIT
/* Berth and ROCr in one process, which has one address space for each GPU between them. */
#include "selftests/kfd-model/log.h"
#include "selftests/lib/harness.h"
#include "selftests/rocr/rocr.h"

#define SIZE (MiB + 4096)

FIXTURE(beside)
{
	struct berth_pool *pool;
	void *block;
};

FIXTURE_VARIANT(beside)
{
	bool berth_first;
};

FIXTURE_VARIANT_ADD(beside, rocr_first){ false };
FIXTURE_VARIANT_ADD(beside, berth_first){ true };

static int make_pool(uint64_t flags, struct berth_pool **pool)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = BERTH_AMD(0), .flags = flags };

	return berth_pool_create(&opts, pool);
}

/* Going first, Berth is in use before ROCr's library, and its libdrm, are even loaded. */
FIXTURE_SETUP(beside)
{
	if (!variant->berth_first) {
		REQUIRE_ROCR(true);
		START_ROCR();
	}
	REQUIRE_NODE(BERTH_AMD(0));
	ASSERT_OK(make_pool(0, &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->block));
	ASSERT_OK(pattern_write(self->block, SIZE, 1));
	if (variant->berth_first) {
		if (model_kfd())
			model_kfd()->allow_leaks();
		REQUIRE_ROCR(true);
		ASSERT_OK(berth_pool_trim(self->pool));
		START_ROCR();
	}
}

FIXTURE_TEARDOWN(beside)
{
	EXPECT_OK(pattern_check(self->block, SIZE, 1));
	EXPECT_OK(berth_pool_destroy(self->pool));
	if (model_kfd())
		EXPECT_EQ(0, model_kfd()->faults());
}

static void rocr_reads(struct __test_metadata *_metadata, const void *device, uint64_t seed)
{
	void *host = rocr_alloc_host(SIZE);

	ASSERT_EQ(0, rocr_copy(host, rocr.agents, device, rocr.gpus, SIZE));
	ASSERT_OK(pattern_check(host, SIZE, seed));
}

static void rocr_writes(struct __test_metadata *_metadata, void *device, uint64_t seed)
{
	void *host = rocr_alloc_host(SIZE);

	ASSERT_OK(pattern_write(host, SIZE, seed));
	ASSERT_EQ(0, rocr_copy(device, rocr.gpus, host, rocr.agents, SIZE));
}

TEST_F(beside, rocrs_engine_reaches_a_block_at_its_own_address)
{
	rocr_reads(_metadata, self->block, 1);
	rocr_writes(_metadata, self->block, 2);
	ASSERT_OK(pattern_check(self->block, SIZE, 2));
	ASSERT_OK(pattern_write(self->block, SIZE, 1));
}

TEST_F(beside, rocr_finds_a_restored_block_where_it_was)
{
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pool));
	rocr_reads(_metadata, self->block, 1);
}

TEST_F(beside, berth_outlives_rocr)
{
	void *more;

	rocr_reads(_metadata, self->block, 1);
	ASSERT_EQ(0, hsa(shut_down)());
	ASSERT_OK(berth_alloc(self->pool, 32 * MiB, 0, &more));
	ASSERT_OK(berth_copy(more, self->block, SIZE));
	ASSERT_OK(pattern_check(more, SIZE, 1));
}

#define REQUIRE_EXPORT(pool)                                               \
	do {                                                               \
		int made = make_pool(BERTH_POOL_EXPORTABLE, pool);         \
		if (made == -EOPNOTSUPP)                                   \
			SKIP(return, "this driver has no dma-buf export"); \
		ASSERT_OK(made);                                           \
	} while (0)

TEST_F(beside, rocr_imports_a_block_by_dma_buf)
{
	struct berth_share share = { .sz = sizeof(share) };
	void *neighbour, *block, *imported;
	struct berth_pool *pool;
	size_t size;

	REQUIRE_EXPORT(&pool);
	ASSERT_OK(berth_alloc(pool, 300 * KiB, 0, &neighbour));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &block));
	ASSERT_OK(pattern_write(block, SIZE, 3));
	ASSERT_OK(berth_export(block, &share));
	ASSERT_EQ(0, hsa(amd_interop_map_buffer)(1, &rocr.gpus->handle, share.fd, 0, &size,
						 &imported, NULL, NULL));
	close(share.fd);
	ASSERT_EQ(share.buffer_size, size);
	rocr_reads(_metadata, (char *)imported + share.offset, 3);
	rocr_writes(_metadata, (char *)imported + share.offset, 4);
	ASSERT_OK(pattern_check(block, SIZE, 4));
	ASSERT_OK(berth_pool_destroy(pool));
	rocr_reads(_metadata, (char *)imported + share.offset, 4);
	ASSERT_EQ(0, hsa(amd_interop_unmap_buffer)(imported));
}

/* ROCr cuts both out of one buffer of 2 MiB. */
TEST_F(beside, berth_imports_a_fragment_by_dma_buf)
{
	struct berth_share share = { .sz = sizeof(share), .size = SIZE };
	const struct rocr_pool *vram = rocr_pool(rocr.gpus, BERTH_GRAIN_COARSE);
	void *neighbour = rocr_alloc(vram, 300 * KiB, 0), *theirs = rocr_alloc(vram, SIZE, 0),
	     *ours;
	struct berth_pool *pool;

	REQUIRE_EXPORT(&pool);
	ASSERT_NE(NULL, neighbour);
	rocr_writes(_metadata, theirs, 5);
	ASSERT_EQ(0, hsa(amd_portable_export_dmabuf)(theirs, SIZE, &share.fd, &share.offset));
	share.buffer_size = lseek(share.fd, 0, SEEK_END);
	ASSERT_OK(berth_import(&share, BERTH_AMD(0), &ours));
	close(share.fd);
	ASSERT_OK(pattern_check(ours, SIZE, 5));
	ASSERT_OK(pattern_write(ours, SIZE, 6));
	rocr_reads(_metadata, theirs, 6);
	ASSERT_EQ(0, hsa(amd_memory_pool_free)(theirs));
	ASSERT_OK(pattern_check(ours, SIZE, 6));
	ASSERT_OK(berth_unimport(ours));
	ASSERT_OK(berth_pool_destroy(pool));
}

/* The reason for the rule to trim first. ROCr cannot be started again after this failure. */
TEST(rocr_cannot_start_while_berth_has_a_queue)
{
	struct berth_pool *pool;
	hsa_status_t status;
	void *block;

	REQUIRE_ROCR(true);
	REQUIRE_EXPORT(&pool);
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &block));
	ASSERT_OK(pattern_write(block, SIZE, 1));
	log_start();
	status = rocr_start();
	ASSERT_NE(HSA_STATUS_SUCCESS, status);
	if (model_kfd())
		ASSERT_NE(NULL, log_find(log_text(), "refused by runtime_enable"));
	ASSERT_OK(pattern_check(block, SIZE, 1));
	ASSERT_OK(berth_pool_destroy(pool));
}

/* It opens render files of its own, and the driver gives a process one for each GPU. */
TEST(berth_explains_that_an_old_rocr_holds_the_gpu)
{
	struct berth_pool *pool;

	REQUIRE_ROCR(false);
	if (rocr.recent)
		SKIP(return, "this system has no old ROCr");
	START_ROCR();
	ASSERT_FAILS(-EBUSY, make_pool(0, &pool), "ROCm 6");
}

TEST_HARNESS_MAIN
