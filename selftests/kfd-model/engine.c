// SPDX-License-Identifier: MIT
/* The model's SDMA engine goes through a GPU's own page table, and stops where hardware would. */
#include "selftests/kfd-model/raw.h"
#include "selftests/lib/harness.h"

#define SIZE (64 * KiB)
#define ADDRESS(ptr) (uintptr_t)(ptr), (uintptr_t)(ptr) >> 32
#define COPY(dst, src, size) 0x1, (size)-1, 0, ADDRESS(src), ADDRESS(dst)
#define FILL(dst, value, size) 0x8000000b, ADDRESS(dst), value, (size)-4
#define FENCE(ptr, value) 0x5, ADDRESS(ptr), value

static struct gpu *const gpu = raw.gpus, *const peer = raw.gpus + 1;

FIXTURE(sdma)
{
	struct ring ring;
	struct bo host, vram;
};

FIXTURE_SETUP(sdma)
{
	if (!model_kfd())
		SKIP(return, "not on the model");
	ASSERT_EQ(0, raw_open() ?: acquire(gpu) ?: acquire(peer) ?: ring_start(gpu, &self->ring));
	ASSERT_EQ(0, bo_new(gpu, SIZE, USERPTR, &self->host));
	ASSERT_EQ(0, bo_new(gpu, SIZE, VRAM, &self->vram));
}

FIXTURE_TEARDOWN(sdma)
{
}

static uint64_t *write_pointer(const struct ring *ring)
{
	return (uint64_t *)ring->args.write_pointer_address;
}

static void submit(struct ring *ring, const uint32_t *words, size_t size)
{
	for (size_t i = 0; i < size / 4; i++, ring->written += 4)
		memcpy(ring->packets.addr + ring->written % RING_SIZE, &words[i], 4);
	store_release(write_pointer(ring), ring->written);
	store_release(ring->doorbell, ring->written);
}

/* Whether the engine got to the end. It may rest for @naps before we take that as a no. */
static bool finishes(const struct ring *ring, int naps)
{
	while (load_acquire((uint64_t *)ring->args.read_pointer_address) != ring->written) {
		if (model_kfd()->faults() || !naps--)
			return false;
		usleep(1000);
	}
	return true;
}

#define SUBMIT(...) \
	submit(&self->ring, (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))
#define RUNS(...) (SUBMIT(__VA_ARGS__), finishes(&self->ring, 10000))
#define ASSERT_FAULTS(...)                           \
	do {                                         \
		ASSERT_FALSE(RUNS(__VA_ARGS__));     \
		ASSERT_EQ(1, model_kfd()->faults()); \
	} while (0)

TEST_F(sdma, copies_fills_and_fences_in_order)
{
	char *host = self->host.addr, *vram = self->vram.addr;

	ASSERT_OK(pattern_write(host, 1001, 1));
	ASSERT_TRUE(RUNS(FILL(vram, 0x07070707, 4096), COPY(vram + 3, host, 1001), 0, 0,
			 COPY(host + 8192, vram, 8192), FENCE(host, 42)));
	EXPECT_OK(bytes_check(host + 8192, 3, 7));
	EXPECT_OK(pattern_check(host + 8195, 1001, 1));
	EXPECT_OK(bytes_check(host + 9196, 3092, 7));
	EXPECT_OK(bytes_check(host + 12288, 4096, 0));
	EXPECT_EQ(42, *(uint32_t *)host);
}

/* With no sleep, and so no call that the model could see. */
TEST_F(sdma, serves_a_thread_that_only_spins)
{
	SUBMIT(FENCE(self->host.addr, 1));
	while (!load_acquire((uint32_t *)self->host.addr))
		;
	ASSERT_EQ(0, model_kfd()->faults());
}

TEST_F(sdma, goes_round_its_ring)
{
	for (uint32_t i = 1; i < 400; i++) {
		ASSERT_TRUE(RUNS(FENCE(self->host.addr, i), 0));
		ASSERT_EQ(i, *(uint32_t *)self->host.addr);
	}
}

TEST_F(sdma, moves_untouched_memory_without_backing_it)
{
	struct bo from, to;
	char seen[3];

	ASSERT_EQ(0, bo_new(gpu, GiB, VRAM, &from) ?: bo_new(gpu, GiB, VRAM, &to));
	ASSERT_EQ(0, model_kfd()->write(0, from.addr + 700 * MiB, "ab", 2));
	ASSERT_EQ(0, model_kfd()->write(0, to.addr + 5 * MiB, "old", 3));
	ASSERT_TRUE(RUNS(COPY(to.addr + 1, from.addr, GiB - 1)));
	ASSERT_EQ(0, model_kfd()->read(0, seen, to.addr + 700 * MiB, 3));
	EXPECT_EQ(0, memcmp(seen, "\0ab", 3));
	ASSERT_EQ(0, model_kfd()->read(0, seen, to.addr + 5 * MiB, 3));
	EXPECT_OK(bytes_check(seen, 3, 0));
}

/* The pages of a shared mapping are in core only if the buffer has them. */
TEST_F(sdma, fills_with_zeros_without_backing_them)
{
	unsigned char in_core[SIZE / 4096];
	struct bo bo;

	ASSERT_EQ(0, bo_new(gpu, SIZE, GTT, &bo));
	bo.addr[3] = bo.addr[4] = bo.addr[8192] = 1;
	ASSERT_TRUE(RUNS(FILL(bo.addr + 4, 0, SIZE - 4)));
	ASSERT_EQ(0, mincore(bo.addr, SIZE, in_core));
	EXPECT_OK(bytes_check(in_core + 1, sizeof(in_core) - 1, 0));
	EXPECT_EQ(1, bo.addr[3]);
	EXPECT_OK(bytes_check(bo.addr + 4, SIZE - 4, 0));
}

TEST_F(sdma, faults_one_byte_past_a_buffer_and_runs_no_further)
{
	ASSERT_FAULTS(COPY(self->vram.addr + 1, self->host.addr, SIZE), FENCE(self->host.addr, 1));
	usleep(1000);
	ASSERT_EQ(0, *(uint32_t *)self->host.addr);
}

TEST_F(sdma, faults_on_what_only_another_gpu_maps)
{
	ASSERT_EQ(0, bo_map(&self->vram, peer) ?: bo_unmap(&self->vram, gpu));
	ASSERT_EQ(0, model_kfd()->write(1, self->vram.addr, "x", 1));
	ASSERT_EQ(-EFAULT, model_kfd()->write(0, self->vram.addr, "x", 1));
	ASSERT_FAULTS(COPY(self->host.addr, self->vram.addr, 1));
}

TEST_F(sdma, faults_on_plain_host_memory)
{
	static char own[4];

	ASSERT_FAULTS(COPY(self->vram.addr, own, sizeof(own)));
}

TEST_F(sdma, faults_on_a_userptr_whose_pages_are_gone)
{
	/* First, or the model's own view of rptr would fill the hole. */
	ASSERT_TRUE(RUNS(COPY(self->vram.addr, self->host.addr, SIZE)));
	munmap(self->host.addr + 4096, 4096);
	ASSERT_FAULTS(COPY(self->vram.addr, self->host.addr, SIZE));
}

TEST_F(sdma, faults_on_a_userptr_whose_pages_became_read_only)
{
	mprotect(self->host.addr, SIZE, PROT_READ);
	ASSERT_FAULTS(FENCE(self->host.addr, 1));
}

TEST_F(sdma, reads_but_does_not_write_read_only_memory_and_raises_the_event)
{
	struct kfd_ioctl_create_event_args event = { .event_type = KFD_IOC_EVENT_MEMORY };
	struct kfd_event_data data = { 0 };
	struct kfd_ioctl_wait_events_args wait = { (uintptr_t)&data, 1 };
	struct bo bo;

	ASSERT_EQ(0, bo_new(gpu, SIZE, ALLOC(VRAM), &bo) ?: kfd(CREATE_EVENT, &event));
	ASSERT_TRUE(RUNS(COPY(self->host.addr, bo.addr, SIZE)));
	ASSERT_FAULTS(FILL(bo.addr + 4100, 1, 4));
	data.event_id = event.event_id;
	ASSERT_EQ(0, kfd(WAIT_EVENTS, &wait));
	EXPECT_EQ(KFD_IOC_WAIT_RESULT_COMPLETE, wait.wait_result);
	EXPECT_EQ((uintptr_t)bo.addr + 4096, data.memory_exception_data.va);
	EXPECT_EQ(1, data.memory_exception_data.failure.ReadOnly);
}

TEST_F(sdma, stops_at_an_unknown_packet)
{
	ASSERT_FAULTS(0xee);
}

TEST_F(sdma, stops_at_a_packet_of_a_later_generation)
{
	ASSERT_FAULTS(0x111, 0, 0x80400000, 0, 0);
}

TEST_F(sdma, stops_at_a_count_that_is_too_long)
{
	ASSERT_FAULTS(COPY(self->vram.addr, self->host.addr, GiB + 1));
}

TEST_F(sdma, stops_at_half_a_packet)
{
	ASSERT_FAULTS(0x1, 0, 0);
}

TEST_F(sdma, stops_at_a_doorbell_ahead_of_wptr)
{
	self->ring.written = 16;
	store_release(self->ring.doorbell, 16);
	ASSERT_FALSE(finishes(&self->ring, 10000));
	ASSERT_EQ(1, model_kfd()->faults());
}

TEST_F(sdma, can_be_made_to_hang)
{
	ASSERT_EQ(0, model_kfd()->set("sdma-hang", "1"));
	SUBMIT(FENCE(self->host.addr, 1));
	ASSERT_FALSE(finishes(&self->ring, 5));
	ASSERT_EQ(0, model_kfd()->set("sdma-hang", NULL));
	ASSERT_TRUE(finishes(&self->ring, 10000));
}

TEST_F(sdma, runs_out_of_queues)
{
	struct ring ring;

	ASSERT_EQ(0, model_kfd()->set("sdma-queues", "1"));
	ASSERT_EQ(0, ring_start(gpu, &ring));
	EXPECT_REFUSED(ENOMEM, "allocate_sdma_queue", ring_start(gpu, &ring));
}

TEST_HARNESS_MAIN
