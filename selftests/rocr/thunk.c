// SPDX-License-Identifier: MIT
/* libhsakmt, the layer below ROCr, called as a runtime of one's own would call it. */
#include <hsakmt.h>

#include "selftests/lib/harness.h"
#include "models/control.h"

#define SIZE (2 * MiB)

FIXTURE(thunk)
{
	HSAuint32 node;
	int gpu; /* its index among the GPUs */
};

FIXTURE_SETUP(thunk)
{
	HsaNodeProperties properties = { 0 };
	HsaSystemProperties system;

	if (access("/dev/kfd", R_OK | W_OK))
		SKIP(return, "no AMD GPU");
	ASSERT_EQ(0, hsaKmtOpenKFD());
	ASSERT_EQ(0, hsaKmtAcquireSystemProperties(&system));
	for (self->node = 0; self->node < system.NumNodes; self->node++) {
		ASSERT_EQ(0, hsaKmtGetNodeProperties(self->node, &properties));
		/* Debian's puts a queue's wptr where the driver refuses it from gfx11 on. */
		if (properties.NumFComputeCores && properties.EngineId.ui32.Major < 11)
			return;
		self->gpu += !!properties.NumFComputeCores;
	}
	SKIP(return, "this libhsakmt is older than these GPUs");
}

FIXTURE_TEARDOWN(thunk)
{
	EXPECT_EQ(0, hsaKmtReleaseSystemProperties());
	EXPECT_EQ(0, hsaKmtCloseKFD());
}

static void *map_memory(HSAuint32 node, HSAuint32 gpu, size_t size)
{
	HsaMemFlags flags = { .ui32 = { .NonPaged = 1, .HostAccess = node != gpu } };
	void *ptr;

	if (hsaKmtAllocMemory(node, size, flags, &ptr) ||
	    hsaKmtMapMemoryToGPUNodes(ptr, size, NULL, (HsaMemMapFlags){ 0 }, 1, &gpu))
		return NULL;
	return ptr;
}

static int free_memory(void *ptr, size_t size)
{
	return hsaKmtUnmapMemoryToGPU(ptr) ?: hsaKmtFreeMemory(ptr, size);
}

TEST_F(thunk, vram_is_charged_while_it_lives)
{
	void *vram = map_memory(self->node, self->node, SIZE);
	HsaPointerInfo info;

	ASSERT_NE(NULL, vram);
	ASSERT_EQ(0, hsaKmtQueryPointerInfo(vram, &info));
	EXPECT_EQ(SIZE, info.SizeInBytes);
	EXPECT_EQ(1, info.NMappedNodes);
	if (model_kfd())
		EXPECT_EQ(SIZE, model_kfd()->held(self->gpu));
	ASSERT_EQ(0, free_memory(vram, SIZE));
	if (model_kfd())
		EXPECT_EQ(0, model_kfd()->held(self->gpu));
}

#define ADDRESS(ptr) (uintptr_t)(ptr), (uintptr_t)(ptr) >> 32

TEST_F(thunk, an_sdma_queue_fills_vram_and_copies_it_out)
{
	uint32_t *ring = map_memory(0, self->node, 4096), *host = map_memory(0, self->node, SIZE);
	void *vram = map_memory(self->node, self->node, SIZE);
	uint32_t *fence = host + SIZE / 8;
	/* clang-format off */
	const uint32_t packets[64] = {
		0x8000000b, ADDRESS(vram), 0x5a5a5a5a, SIZE / 2 - 4,
		0x1, SIZE / 2 - 1, 0, ADDRESS(vram), ADDRESS(host),
		0x5, ADDRESS(fence), 1,
	};
	/* clang-format on */
	HsaQueueResource queue = { 0 };

	ASSERT_TRUE(ring && host && vram);
	ASSERT_EQ(0, hsaKmtCreateQueue(self->node, HSA_QUEUE_SDMA, 100, HSA_QUEUE_PRIORITY_NORMAL,
				       ring, 4096, NULL, &queue));
	memcpy(ring, packets, sizeof(packets));
	store_release(queue.Queue_write_ptr_aql, sizeof(packets));
	store_release(queue.Queue_DoorBell_aql, sizeof(packets));
	while (!load_acquire(fence))
		usleep(100);
	EXPECT_OK(bytes_check(host, SIZE / 2, 0x5a));
	ASSERT_EQ(0, hsaKmtDestroyQueue(queue.QueueId));
	ASSERT_EQ(0, free_memory(vram, SIZE) ?: free_memory(host, SIZE) ?: free_memory(ring, 4096));
}

TEST_F(thunk, an_event_times_out_until_it_is_set)
{
	HsaEventDescriptor descriptor = { .EventType = HSA_EVENTTYPE_SIGNAL };
	HsaEvent *event;

	ASSERT_EQ(0, hsaKmtCreateEvent(&descriptor, false, false, &event));
	EXPECT_EQ(HSAKMT_STATUS_WAIT_TIMEOUT, hsaKmtWaitOnEvent(event, 1));
	ASSERT_EQ(0, hsaKmtSetEvent(event));
	EXPECT_EQ(0, hsaKmtWaitOnEvent(event, 1));
	EXPECT_EQ(HSAKMT_STATUS_WAIT_TIMEOUT, hsaKmtWaitOnEvent(event, 0));
	ASSERT_EQ(0, hsaKmtDestroyEvent(event));
}

TEST_HARNESS_MAIN
