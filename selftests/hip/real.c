// SPDX-License-Identifier: MIT
/*
 * AMD's own HIP runtime on the KFD model. The model runs SDMA packets and no kernels, so
 * copies to and from the host are checked here, and fills and copies within a GPU are not.
 */
#include "models/kfd/hazards.h"
#include "selftests/hip/hip.h"

static const size_t sizes[] = { 100, 70000, 2 * MiB, 9 * MiB + 3 };

FIXTURE(real)
{
	struct berth_pool *pool;
};

FIXTURE_SETUP(real)
{
	REQUIRE_REAL_HIP();
	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0), &self->pool));
}

FIXTURE_TEARDOWN(real)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
	if (self->pool)
		EXPECT_EQ(0, model_kfd()->faults());
}

/* The type of memory that HIP takes @ptr for, if it puts it on @device; else 0. */
static int known_as(const void *ptr, int device)
{
	struct hip_pointer found;

	return hip.PointerGetAttributes(&found, ptr) || found.device != device ? 0 : found.type;
}

static int gpu_reads(int gpu, const void *ptr)
{
	char byte;

	return model_kfd()->read(gpu, &byte, ptr, 1);
}

/* As HIP copies it and as the GPU's page table shows it, with no help from Berth. */
static void check_block(struct __test_metadata *_metadata, char *block, size_t size, uint64_t seed)
{
	char *bytes = calloc(1, size);

	ASSERT_EQ(HIP_MEMORY_DEVICE, known_as(block, 0));
	ASSERT_EQ(HIP_MEMORY_DEVICE, known_as(block + size - 1, 0));
	ASSERT_CU(hip.MemcpyDtoH(bytes, block, size));
	ASSERT_OK(pattern_check(bytes, size, seed));
	memset(bytes, 0, size);
	ASSERT_EQ(0, model_kfd()->read(0, bytes, block, size));
	ASSERT_OK(pattern_check(bytes, size, seed));
	free(bytes);
}

TEST_F(real, hip_knows_a_block_before_eviction_and_after_restore)
{
	static const enum berth_tier tiers[] = { BERTH_TIER_HOST, BERTH_TIER_DISK };
	char *blocks[ARRAY_SIZE(sizes)];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ASSERT_OK(berth_alloc(self->pool, sizes[i], 0, (void **)&blocks[i]));
		ASSERT_OK(pattern_write(blocks[i], sizes[i], i));
		check_block(_metadata, blocks[i], sizes[i], i);
	}
	for (size_t tier = 0; tier < ARRAY_SIZE(tiers); tier++) {
		uint64_t awake = model_kfd()->held(0), held = pool_stats(self->pool).held_bytes;

		ASSERT_OK(berth_pool_evict(self->pool, tiers[tier]));
		/* HIP takes a page for each new stream, which is far less than one chunk. */
		ASSERT_LT(model_kfd()->held(0), awake - held + MiB);
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			ASSERT_EQ(-EFAULT, gpu_reads(0, blocks[i]));
		ASSERT_OK(berth_pool_restore(self->pool));
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			check_block(_metadata, blocks[i], sizes[i], i);
	}
	ASSERT_EQ(0, hip.GetLastError());
}

/* PyTorch's item() reads so. */
TEST_F(real, the_cpu_reads_a_block_as_it_does_hipmallocs)
{
	static char bytes[MiB];
	char *theirs, *ours;

	memset(bytes, 42, sizeof(bytes));
	ASSERT_CU(hip.Malloc((void **)&theirs, MiB));
	ASSERT_OK(berth_alloc(self->pool, MiB, 0, (void **)&ours));
	ASSERT_EQ(0, model_kfd()->write(0, theirs, bytes, MiB));
	ASSERT_EQ(0, model_kfd()->write(0, ours, bytes, MiB));
	ASSERT_EQ(42, theirs[MiB - 1]);
	ASSERT_EQ(42, ours[MiB - 1]);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_TRUE(cpu_faults(ours, false));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(42, ours[MiB - 1]);
}

TEST_F(real, the_cpu_cannot_store_to_a_block_while_it_is_saved)
{
	char *block;

	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, (void **)&block));
	ASSERT_OK(pattern_write(block, 4 * MiB, 1));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	EXPECT_EQ(0, model_kfd_open_copies());
	ASSERT_OK(berth_pool_restore(self->pool));
	EXPECT_FALSE(cpu_faults(block, true));
	check_block(_metadata, block, 4 * MiB, 1);
	EXPECT_NE(0, model_kfd_open_copies());
}

/* Once HIP has its streams and staging, no call of its own flushes a TLB in a sleep or a wake. */
TEST_F(real, a_gpu_sees_each_sleep_and_wake_at_once)
{
	void *block;

	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &block));
	for (int round = 0; round < 3; round++) {
		ASSERT_EQ(0, model_kfd()->write(0, block, "x", 1));
		ASSERT_OK(bytes_check(block, 1, 'x'));
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		ASSERT_EQ(-EFAULT, gpu_reads(0, block));
		ASSERT_OK(berth_pool_restore(self->pool));
	}
}

TEST_F(real, a_peer_gains_access_and_has_it_after_restore)
{
	int peer = HIP1;
	void *ptr;

	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &ptr));
	ASSERT_EQ(-EFAULT, gpu_reads(1, ptr));
	ASSERT_OK(berth_make_resident(ptr, &peer, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_EQ(0, gpu_reads(1, ptr));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(0, gpu_reads(1, ptr));
	ASSERT_OK(berth_make_unresident(ptr, &peer, 1));
	ASSERT_EQ(0, gpu_reads(0, ptr));
}

TEST_F(real, bytes_cross_between_gpus)
{
	struct berth_pool *pool;
	void *here, *there;

	ASSERT_OK(berth_pool_create(OPTS(.node = HIP1), &pool));
	ASSERT_OK(berth_alloc(self->pool, 5 * MiB, 0, &here));
	ASSERT_OK(berth_alloc(pool, 5 * MiB, 0, &there));
	ASSERT_OK(pattern_write(there, 5 * MiB, 1));
	ASSERT_OK(berth_copy(here, there, 5 * MiB));
	check_block(_metadata, here, 5 * MiB, 1);
	ASSERT_OK(berth_pool_migrate(pool, HIP0));
	check_block(_metadata, there, 5 * MiB, 1);
	ASSERT_OK(berth_pool_destroy(pool));
}

/* Should this fail with a later HIP, Berth can offer read-only access there. */
TEST_F(real, hip_does_not_enforce_read_only_access_so_berth_refuses_it)
{
	struct berth_pool *pool;
	int node = HIP0;
	void *ptr;

	ASSERT_OK(berth_pool_create(OPTS(.node = node, .flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_alloc(pool, 2 * MiB, 0, &ptr));
	ASSERT_FALSE(caps_of(pool) & BERTH_CAP_READ_ONLY);
	ASSERT_EQ(-EOPNOTSUPP, berth_make_resident(ptr, &node, 1, BERTH_ACCESS_READ));
	ASSERT_CU(hip.MemSetAccess((uintptr_t)ptr, 2 * MiB,
				   ACCESS_FOR(0, CU_MEM_ACCESS_FLAGS_PROT_READ), 1));
	ASSERT_EQ(0, model_kfd()->write(0, ptr, "x", 1));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(real, a_reservation_grows_by_unequal_steps)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts), .node = HIP0 };
	size_t used = 0;
	char *range;

	ASSERT_OK(berth_vm_reserve(HIP0, 64 * MiB, 0, NULL, (void **)&range));
	for (size_t step = 2 * MiB; step <= 6 * MiB; used += step, step += 2 * MiB) {
		struct berth_buffer *buffer;

		ASSERT_OK(berth_buffer_create(&opts, step, &buffer));
		ASSERT_OK(berth_vm_map(range + used, step, buffer, 0));
		ASSERT_OK(berth_buffer_release(buffer));
		ASSERT_OK(berth_vm_set_access(range + used, step, &opts.node, 1,
					      BERTH_ACCESS_READ_WRITE));
	}
	ASSERT_OK(pattern_write(range + MiB, used - MiB, 1));
	ASSERT_OK(pattern_check(range + MiB, used - MiB, 1));
	ASSERT_OK(berth_vm_unmap(range, used));
	ASSERT_EQ(-EFAULT, gpu_reads(0, range + used - 1));
	ASSERT_OK(berth_vm_free(range, 64 * MiB));
}

TEST_F(real, an_export_can_be_imported)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct berth_pool *pool;
	void *ptr, *twin;

	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0, .flags = BERTH_POOL_EXPORTABLE), &pool));
	ASSERT_OK(berth_alloc(pool, 3 * MiB, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, 3 * MiB, 1));
	ASSERT_OK(berth_export(ptr, &share));
	ASSERT_OK(berth_import(&share, HIP0, &twin));
	ASSERT_EQ(0, close(share.fd));
	check_block(_metadata, twin, 3 * MiB, 1);
	ASSERT_OK(berth_unimport(twin));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(real, host_memory_and_streams)
{
	struct berth_pool *pool;
	void *ptr, *again;
	CUstream stream;

	ASSERT_OK(berth_pool_create(OPTS(.node = HIP0, .memory = BERTH_MEMORY_HOST), &pool));
	ASSERT_OK(berth_alloc(pool, MiB, 0, &ptr));
	ASSERT_EQ(HIP_MEMORY_HOST, known_as(ptr, 0));
	ASSERT_EQ(0, gpu_reads(0, ptr));
	ASSERT_OK(berth_pool_destroy(pool));

	ASSERT_CU(hip.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	ASSERT_OK(berth_alloc_on(self->pool, MiB, 0, stream, &ptr));
	ASSERT_OK(berth_free_on(ptr, stream));
	ASSERT_OK(berth_alloc_on(self->pool, MiB, 0, stream, &again));
	ASSERT_EQ(ptr, again);
	ASSERT_OK(berth_free_on(again, stream));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_HARNESS_MAIN
