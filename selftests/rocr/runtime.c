// SPDX-License-Identifier: MIT
/* ROCr on its own: what it does on a real driver, it must be able to do on the model. */
#include "selftests/lib/harness.h"
#include "selftests/rocr/rocr.h"

/* More than one packet on the engines that have short counts, and not whole dwords. */
#define SIZE (4 * MiB + 4099)

FIXTURE(rocr)
{
	unsigned char *host;
};

ROCR_VARIANTS(rocr);

FIXTURE_SETUP(rocr)
{
	REQUIRE_ROCR(variant->from_conda);
	START_ROCR();
	self->host = rocr_alloc_host(SIZE);
	ASSERT_NE(NULL, self->host);
}

FIXTURE_TEARDOWN(rocr)
{
	if (model_kfd())
		EXPECT_EQ(0, model_kfd()->faults());
}

static void *alloc_vram(const struct rocr_agent *gpu, size_t size)
{
	return rocr_alloc(rocr_pool(gpu, BERTH_GRAIN_COARSE), size, 0);
}

TEST_F(rocr, sdma_copies_to_each_kind_of_gpu_and_back)
{
	for_each_gpu(gpu) {
		char *device;

		if (!rocr_first_of_its_kind(gpu))
			continue;
		device = alloc_vram(gpu, SIZE + 1);
		ASSERT_NE(NULL, device);
		ASSERT_OK(pattern_write(self->host, SIZE, gpu->node));
		ASSERT_EQ(0, rocr_copy(device + 1, gpu, self->host, rocr.agents, SIZE));
		memset(self->host, 0, SIZE);
		ASSERT_EQ(0, rocr_copy(self->host, rocr.agents, device + 1, gpu, SIZE));
		ASSERT_OK(pattern_check(self->host, SIZE, gpu->node));
		ASSERT_EQ(0, hsa(amd_memory_pool_free)(device));
	}
}

/* The next GPU is in the same hive or package, and the last in another, if there are two. */
TEST_F(rocr, sdma_copies_between_gpus_where_it_says_there_is_a_path)
{
	const struct rocr_agent *gpu = rocr.gpus;
	void *source = alloc_vram(gpu, SIZE);

	ASSERT_OK(pattern_write(self->host, SIZE, 1));
	ASSERT_EQ(0, rocr_copy(source, gpu, self->host, rocr.agents, SIZE));
	for_each_gpu(peer) {
		bool path = rocr_access(gpu, rocr_pool(peer, BERTH_GRAIN_COARSE));
		void *target;

		if (peer != gpu + 1 && (peer == gpu || peer != gpu + rocr.gpu_count - 1))
			continue;
		target = alloc_vram(peer, SIZE);
		ASSERT_EQ(path, !hsa(amd_agents_allow_access)(1, &gpu->handle, NULL, target));
		if (!path)
			continue;
		ASSERT_EQ(0, hsa(amd_agents_allow_access)(1, &peer->handle, NULL, source));
		ASSERT_EQ(0, rocr_copy(target, peer, source, gpu, SIZE));
		memset(self->host, 0, SIZE);
		ASSERT_EQ(0, rocr_copy(self->host, rocr.agents, target, peer, SIZE));
		ASSERT_OK(pattern_check(self->host, SIZE, 1));
	}
}

TEST_F(rocr, a_copy_waits_for_its_dependency)
{
	void *device = alloc_vram(rocr.gpus, 4096);
	hsa_signal_t gate, done;

	ASSERT_EQ(0, hsa(signal_create)(1, 0, NULL, &gate));
	ASSERT_EQ(0, hsa(signal_create)(1, 0, NULL, &done));
	ASSERT_EQ(0, hsa(amd_memory_async_copy)(device, rocr.gpus->handle, self->host,
						rocr.agents->handle, 4096, 1, &gate, done));
	ASSERT_EQ(1, hsa(signal_wait_scacquire)(done, HSA_SIGNAL_CONDITION_EQ, 0, 10000000,
						HSA_WAIT_STATE_BLOCKED));
	memset(self->host, 7, 4096);
	hsa(signal_store_screlease)(gate, 0);
	ASSERT_EQ(0, hsa(signal_wait_scacquire)(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
						HSA_WAIT_STATE_BLOCKED));
	ASSERT_EQ(0, rocr_copy(self->host + 4096, rocr.agents, device, rocr.gpus, 4096));
	ASSERT_OK(bytes_check(self->host + 4096, 4096, 7));
}

TEST_F(rocr, locked_memory_is_copied_in_place)
{
	void *device = alloc_vram(rocr.gpus, 10000), *alias;
	char *own = malloc(10001);

	ASSERT_OK(pattern_write(own + 1, 10000, 2));
	ASSERT_EQ(0, hsa(amd_memory_lock)(own + 1, 10000, &rocr.gpus->handle, 1, &alias));
	ASSERT_EQ(0, rocr_copy(device, rocr.gpus, alias, rocr.agents, 10000));
	ASSERT_EQ(0, hsa(amd_memory_unlock)(own + 1));
	ASSERT_EQ(0, rocr_copy(self->host, rocr.agents, device, rocr.gpus, 10000));
	ASSERT_OK(pattern_check(self->host, 10000, 2));
	free(own);
}

TEST_F(rocr, a_compute_queue_passes_a_barrier)
{
	hsa_barrier_and_packet_t *packet;
	hsa_queue_t *queue;
	hsa_signal_t done;

	ASSERT_EQ(0, hsa(queue_create)(rocr.gpus->handle, 64, HSA_QUEUE_TYPE_SINGLE, NULL, NULL,
				       UINT32_MAX, UINT32_MAX, &queue));
	ASSERT_EQ(0, hsa(signal_create)(1, 0, NULL, &done));
	ASSERT_EQ(0, hsa(queue_add_write_index_relaxed)(queue, 1));
	packet = queue->base_address;
	memset(packet->dep_signal, 0, sizeof(packet->dep_signal));
	packet->completion_signal = done;
	store_release(&packet->header, HSA_PACKET_TYPE_BARRIER_AND);
	hsa(signal_store_screlease)(queue->doorbell_signal, 0);
	ASSERT_EQ(0, hsa(signal_wait_scacquire)(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
						HSA_WAIT_STATE_BLOCKED));
	ASSERT_EQ(1, hsa(queue_load_read_index_scacquire)(queue));
	ASSERT_EQ(0, hsa(queue_destroy)(queue));
}

TEST_F(rocr, shutting_down_gives_the_vram_back)
{
	void *device = alloc_vram(rocr.gpus, SIZE);
	int gpu = BERTH_NODE_INDEX(rocr.gpus->node);

	ASSERT_EQ(0, rocr_copy(device, rocr.gpus, self->host, rocr.agents, SIZE));
	if (model_kfd())
		ASSERT_LE(SIZE, model_kfd()->held(gpu));
	ASSERT_EQ(0, hsa(amd_memory_pool_free)(device));
	ASSERT_EQ(0, hsa(amd_memory_pool_free)(self->host));
	ASSERT_EQ(0, hsa(shut_down)());
	if (model_kfd())
		ASSERT_EQ(0, model_kfd()->held(gpu));
}

TEST_HARNESS_MAIN
