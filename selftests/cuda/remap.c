// SPDX-License-Identifier: MIT
/*
 * Berth never changes a GPU's mapping under a kernel that uses it. In each test one keeps reading
 * the memory while Berth works. A real driver, like the model, would give it an illegal address.
 */
#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define SIZE (2 * MiB)
#define LAYERS 4

FIXTURE(reader)
{
	struct berth_pool *pool;
	char *block;
	void *stream;
};

FIXTURE_SETUP(reader)
{
	REQUIRE_GPUS(1);
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_load_kernels());
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_OK(
		berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_DEDICATED), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, (void **)&self->block));
	ASSERT_OK(berth_fill(self->block, 0, SIZE));
}

FIXTURE_TEARDOWN(reader)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

/* @call neither waits for a kernel that reads the zero at @word, nor breaks it. */
#define WHILE_READING(word, call)                            \
	do {                                                 \
		ASSERT_CU(cuda_await(self->stream, word));   \
		ASSERT_OK(call);                             \
		ASSERT_TRUE(cuda_stream_busy(self->stream)); \
		ASSERT_OK(berth_fill(word, 1, 4));           \
		ASSERT_CU(cuda_stream_wait(self->stream));   \
		ASSERT_OK(berth_fill(word, 0, 4));           \
	} while (0)

static int make_resident(void *ptr, int node, enum berth_access access)
{
	return berth_make_resident(ptr, &node, 1, access);
}

static int seal_copy_and_unseal(void *ptr)
{
	char bytes[64];

	return berth_seal(ptr) ?: berth_copy(bytes, ptr, sizeof(bytes)) ?: berth_unseal(ptr);
}

TEST_F(reader, a_seal_and_a_copy_from_it)
{
	WHILE_READING(self->block, seal_copy_and_unseal(self->block));
}

TEST_F(reader, copies_from_and_to_read_only_memory)
{
	char bytes[64], *target = self->block + MiB;

	ASSERT_OK(make_resident(self->block, CUDA0, BERTH_ACCESS_READ));
	WHILE_READING(self->block, berth_copy(bytes, target, sizeof(bytes)));
	WHILE_READING(self->block, pattern_write(target, 5000, 3));
	WHILE_READING(self->block, berth_copy(target + 8192, target, 5000));
	WHILE_READING(self->block, berth_fill(target, 9, 100));
	ASSERT_OK(pattern_check(target + 8192, 5000, 3));
	ASSERT_OK(bytes_check(target, 100, 9));
	if (model_cuda())
		ASSERT_EQ(BERTH_ACCESS_READ, model_access(model_cuda(), CUDA0, target));
}

TEST_F(reader, a_write_to_read_only_memory_leaves_nothing_whichever_call_fails)
{
	struct model_counts before;
	int ret;

	REQUIRE_MODEL();
	ASSERT_OK(make_resident(self->block, CUDA0, BERTH_ACCESS_READ));
	before = held_by(model_cuda());
	for (uint64_t nth = 1; nth == 1 || model_cuda()->failed(); nth++) {
		model_cuda()->fail(nth, false);
		ret = berth_fill(self->block, nth, 100);
		model_cuda()->fail(0, false);
		ASSERT_OK(berth_pool_trim(self->pool));
		ASSERT_OK(berth_pool_trim(self->pool));
		ASSERT_EQ(before.mappings, held_by(model_cuda()).mappings);
		ASSERT_EQ(before.reservations, held_by(model_cuda()).reservations);
		if (!ret)
			ASSERT_OK(bytes_check(self->block, 100, nth));
	}
}

TEST_F(reader, granting_a_peer_and_taking_that_back)
{
	int peer = CUDA1, reaches = 0;

	if (cuda_gpu_count() < 2 || cuda()->DeviceCanAccessPeer(&reaches, 1, 0) || !reaches)
		SKIP(return, "needs two GPUs that are peers");
	WHILE_READING(self->block, make_resident(self->block, peer, BERTH_ACCESS_READ_WRITE));
	WHILE_READING(self->block, berth_make_unresident(self->block, &peer, 1));
}

TEST_F(reader, a_change_that_the_program_asks_for_waits_for_its_kernels)
{
	static const enum berth_access steps[] = { BERTH_ACCESS_READ, BERTH_ACCESS_READ_WRITE };

	ASSERT_OK(berth_fill(self->block, 1, 4));
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		ASSERT_CU(cuda_spin(self->stream, 20000000));
		ASSERT_CU(cuda_await(self->stream, self->block));
		ASSERT_OK(make_resident(self->block, CUDA0, steps[i]));
		ASSERT_FALSE(cuda_stream_busy(self->stream));
		ASSERT_CU(cuda_stream_wait(self->stream));
	}
}

TEST_F(reader, the_end_of_a_lazy_restore_of_sealed_layers)
{
	struct berth_job *job;
	void *layer;

	for (int i = 1; i < LAYERS; i++) {
		ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &layer));
		ASSERT_OK(pattern_write(layer, SIZE, i));
	}
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	SET_ON_MODEL("timed", "100");
	ASSERT_OK(berth_restore(self->pool, NULL, &job));
	ASSERT_OK(berth_await(self->block, SIZE));
	WHILE_READING(self->block, berth_job_wait(job) ?: berth_unseal(self->block));
}

TEST_HARNESS_MAIN
