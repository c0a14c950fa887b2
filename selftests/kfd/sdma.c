// SPDX-License-Identifier: MIT
/* Copies and fills on Berth's own SDMA queues. */
#include "selftests/kfd/amd.h"

#define CREATE_QUEUE AMDKFD_IOC_CREATE_QUEUE
#define DESTROY_QUEUE AMDKFD_IOC_DESTROY_QUEUE

/* On gfx90a the library may make a queue only to learn its engine, and destroy it at once. */
static size_t live_queues(void)
{
	size_t count = 0;

	for (size_t i = 0; i < spy_count(CREATE_QUEUE); i++)
		count += !spy_call(CREATE_QUEUE, i).result;
	return count - spy_count(DESTROY_QUEUE);
}

/* Above the 4 MiB that the shortest count holds, and twice the staging memory. */
#define LONG_SIZE (9 * MiB + 3)

TEST_F(amd, every_offset_and_length_leaves_the_neighbours_alone)
{
	unsigned char expected[32], found[32];
	char *block = NEW_BLOCK(sizeof(found), .node = AMD0);

	for (size_t i = 0; i < sizeof(expected); i++)
		expected[i] = i;
	ASSERT_OK(berth_copy(block, expected, sizeof(expected)));
	for (size_t offset = 0; offset < 5; offset++) {
		for (size_t size = 1; size < 12; size++) {
			ASSERT_OK(berth_fill(block + offset, 0x80 + 16 * offset + size, size));
			memset(expected + offset, 0x80 + 16 * offset + size, size);
			ASSERT_OK(berth_copy(block + 16 + offset, block + 1, size));
			memcpy(expected + 16 + offset, expected + 1, size);
			ASSERT_OK(berth_copy(found, block, sizeof(found)));
			ASSERT_EQ(0, memcmp(expected, found, sizeof(found)));
		}
	}
}

TEST_F(amd, long_transfers_take_several_packets)
{
	char *from = NEW_BLOCK(LONG_SIZE, .node = AMD0);
	char *to = NEW_BLOCK(LONG_SIZE + 2, .node = AMD0);

	ASSERT_OK(pattern_write(from, LONG_SIZE, 1));
	ASSERT_OK(berth_fill(to, 0xee, LONG_SIZE + 2));
	EXPECT_OK(bytes_check(to, LONG_SIZE + 2, 0xee));
	ASSERT_OK(berth_copy(to + 1, from, LONG_SIZE));
	EXPECT_OK(pattern_check(to + 1, LONG_SIZE, 1));
	EXPECT_OK(bytes_check(to, 1, 0xee));
	EXPECT_OK(bytes_check(to + 1 + LONG_SIZE, 1, 0xee));
}

TEST_F(amd, ordinary_memory_passes_through_the_staging_slots)
{
	char *block = NEW_BLOCK(LONG_SIZE, .node = AMD0, .chunk_size = 2 * MiB);
	char *host = malloc(LONG_SIZE);

	ASSERT_NE(NULL, host);
	EXPECT_OK(pattern_write(host, LONG_SIZE, 2));
	EXPECT_OK(berth_copy(block, host, LONG_SIZE));
	memset(host, 0, LONG_SIZE);
	EXPECT_OK(berth_copy(host, block, LONG_SIZE));
	EXPECT_OK(pattern_check(host, LONG_SIZE, 2));
	free(host);
}

TEST_F(amd, pinned_memory_needs_no_staging)
{
	char *device = NEW_BLOCK(MiB, .node = AMD0);
	char *host = NEW_BLOCK(2 * MiB, .node = AMD0, .memory = BERTH_MEMORY_HOST);

	ASSERT_OK(pattern_write(host, MiB, 3));
	spy_reset();
	ASSERT_OK(berth_copy(device, host, MiB));
	ASSERT_OK(berth_copy(host + MiB, device, MiB));
	EXPECT_OK(pattern_check(host + MiB, MiB, 3));
	for (size_t i = 0; i < spy_count(ALLOC); i++)
		EXPECT_EQ(0, spy_call(ALLOC, i).alloc.flags & FLAG(USERPTR));
}

/* The two blocks have more chunks than an engine holds at a time, and their borders differ. */
TEST_F(amd, blocks_may_span_many_chunks)
{
	const size_t size = 66 * MiB;
	char *from = NEW_BLOCK(size, .node = AMD0, .chunk_size = 2 * MiB);
	char *to = NEW_BLOCK(size + 777, .node = AMD0, .chunk_size = 2 * MiB);

	for (size_t border = 2 * MiB; border < size; border += 2 * MiB)
		ASSERT_OK(pattern_write(from + border - KiB, 2 * KiB, border));
	ASSERT_OK(berth_copy(to + 777, from, size));
	for (size_t border = 2 * MiB; border < size; border += 2 * MiB)
		ASSERT_OK(pattern_check(to + 777 + border - KiB, 2 * KiB, border));
}

TEST_F(amd, the_ring_wraps)
{
	/* No submission is shorter than a fill and a fence. */
	const size_t shortest = 9 * sizeof(uint32_t);
	uint32_t *block = (uint32_t *)NEW_BLOCK(MiB, .node = AMD0);
	uint32_t *found = (uint32_t *)NEW_BLOCK(MiB, .node = self->cpu);
	size_t count;

	ASSERT_OK(berth_fill(block, 0xff, MiB));
	count = 2 * spy_call(CREATE_QUEUE, 0).queue.ring_size / shortest;
	ASSERT_GT(count, 0);
	for (uint32_t i = 0; i < count; i++)
		ASSERT_OK(i % 3 ? berth_copy(&block[i], &i, sizeof(i)) :
				  berth_fill(&block[i], 0, sizeof(i)));
	ASSERT_OK(berth_copy(found, block, MiB));
	for (uint32_t i = 0; i < count; i++)
		ASSERT_EQ(i % 3 ? i : 0, found[i]);
	EXPECT_EQ(2, live_queues());
}

TEST_F(amd, copies_cross_xgmi_pcie_or_the_host_and_leave_no_access)
{
	const int peers[] = { AMD1, self->gpus[self->gpu_count - 1] };
	const size_t size = 5 * MiB + 1;
	char *own;

	REQUIRE_TWO_GPUS();
	own = NEW_BLOCK(size, .node = AMD0);
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		char *other = NEW_BLOCK(size, .node = peers[i]);

		ASSERT_OK(pattern_write(own, size, i));
		ASSERT_OK(berth_copy(other, own, size));
		ASSERT_OK(berth_fill(own, 0, size));
		ASSERT_OK(berth_copy(own, other, size));
		EXPECT_OK(pattern_check(own, size, i));
		EXPECT_GPU(NONE, AMD0, other);
		EXPECT_GPU(NONE, peers[i], own);
	}
}

TEST_F(amd, every_gpu_copies)
{
	for (size_t i = 0; i < self->gpu_count; i++) {
		char *block = NEW_BLOCK(100, .node = self->gpus[i]);

		spy_reset();
		ASSERT_OK(pattern_write(block, 100, i));
		ASSERT_OK(berth_fill(block + 50, 1, 50));
		EXPECT_OK(pattern_check(block, 50, i));
		EXPECT_OK(bytes_check(block + 50, 50, 1));
		EXPECT_EQ(node_info(self, self->gpus[i]).driver_id,
			  spy_call(CREATE_QUEUE, 0).queue.gpu_id);
		ASSERT_OK(berth_pool_trim(LAST_POOL));
	}
}

TEST_F(amd, an_unresident_block_is_mapped_only_while_it_is_copied)
{
	char *block = NEW_BLOCK(MiB, .node = AMD0, .flags = BERTH_POOL_DEDICATED);

	ASSERT_OK(berth_make_unresident(block, self->gpus, 1));
	ASSERT_OK(pattern_write(block, MiB, 4));
	EXPECT_OK(pattern_check(block, MiB, 4));
	EXPECT_GPU(NONE, AMD0, block);
}

TEST_F(amd, queues_come_at_first_need_and_go_with_trim)
{
	char *block = NEW_BLOCK(MiB, .node = AMD0);

	EXPECT_EQ(0, spy_count(CREATE_QUEUE));
	ASSERT_OK(pattern_write(block, MiB, 5));
	EXPECT_EQ(1, live_queues());
	ASSERT_OK(pattern_check(block, MiB, 5));
	EXPECT_EQ(2, live_queues());
	ASSERT_OK(berth_pool_trim(LAST_POOL));
	EXPECT_EQ(0, live_queues());
	ASSERT_OK(pattern_check(block, MiB, 5));
	EXPECT_EQ(1, live_queues());
	/* A process has one event page, and that is ROCr's. */
	EXPECT_EQ(0, spy_count(AMDKFD_IOC_CREATE_EVENT));
}

static int destroy_and_time_out(int fd, unsigned long request, void *args)
{
	int ret = spy_pass(fd, request, args);

	return ret ? ret : -ETIME;
}

static int keep_for_a_debugger(int fd, unsigned long request, void *args)
{
	return -EBUSY;
}

TEST_F(amd, a_queue_is_kept_exactly_if_the_driver_kept_it)
{
	char *block = NEW_BLOCK(100, .node = AMD0);

	ASSERT_OK(pattern_write(block, 100, 1));
	spy_intercept(DESTROY_QUEUE, 1, keep_for_a_debugger);
	ASSERT_OK(berth_pool_trim(LAST_POOL));
	ASSERT_OK(pattern_write(block, 100, 2));
	EXPECT_EQ(1, spy_count(CREATE_QUEUE));

	spy_intercept(DESTROY_QUEUE, 1, destroy_and_time_out);
	ASSERT_OK(berth_pool_trim(LAST_POOL));
	ASSERT_OK(berth_pool_trim(LAST_POOL));
	ASSERT_EQ(2, spy_count(DESTROY_QUEUE));
	ASSERT_OK(pattern_write(block, 100, 3));
	EXPECT_EQ(2, spy_count(CREATE_QUEUE));
	EXPECT_OK(pattern_check(block, 100, 3));
}

TEST_F(amd, a_timeout_is_an_error_and_its_memory_is_never_reused)
{
	char *block, *elsewhere, found[64] = { 0 };
	uint64_t held;

	REQUIRE_MODEL();
	self->model->allow_leaks();
	setenv("BERTH_KFD_TIMEOUT_MS", "50", 1);
	elsewhere = NEW_BLOCK(100, .node = AMD1);
	block = NEW_BLOCK(MiB, .node = AMD0, .flags = BERTH_POOL_DEDICATED);
	ASSERT_EQ(0, self->model->write(0, block, "late", 5));
	held = self->model->held(0);
	self->model->set("sdma_hang", "1");
	ASSERT_FAILS(-EIO, berth_copy(found, block, sizeof(found)), "timed out");
	EXPECT_EQ(-EIO, berth_fill(block, 0, 4));
	berth_free(block);
	EXPECT_EQ(-EIO, berth_pool_destroy(self->pools[--self->pool_count]));
	EXPECT_EQ(held, self->model->held(0));

	/* The engine wakes and runs the old packets, without a fault or a write to the caller. */
	self->model->set("sdma_hang", NULL);
	unsetenv("BERTH_KFD_TIMEOUT_MS");
	ASSERT_OK(pattern_write(elsewhere, 100, 6));
	EXPECT_OK(pattern_check(elsewhere, 100, 6));
	EXPECT_STREQ("", found);
}

TEST_F(amd, a_hang_between_two_gpus_ends_too)
{
	char *from, *to;

	REQUIRE_MODEL();
	self->model->allow_leaks();
	setenv("BERTH_KFD_TIMEOUT_MS", "50", 1);
	from = NEW_BLOCK(6 * MiB, .node = AMD1);
	to = NEW_BLOCK(6 * MiB, .node = AMD0);
	self->pool_count = 0;
	self->model->set("sdma_hang", "1");
	ASSERT_FAILS(-EIO, berth_copy(to, from, 6 * MiB), "timed out");
}

TEST_F(amd, a_copy_survives_the_failure_of_any_driver_call)
{
	const size_t size = 64 * KiB;
	struct model_counts before, after;
	char *from, *to;
	uint64_t failed = 1;

	REQUIRE_MODEL();
	from = NEW_BLOCK(size, .node = AMD0);
	to = NEW_BLOCK(size, .node = AMD1);
	self->model->counts(&before);
	for (uint64_t nth = 1; failed; nth++) {
		int ret;

		self->model->fail(nth, false);
		ret = pattern_write(from, size, nth);
		if (!ret)
			ret = berth_copy(to, from, size);
		berth_pool_trim(LAST_POOL);
		failed = self->model->failed();
		self->model->fail(0, false);
		ASSERT_TRUE(!ret || (failed && ret == -ENOMEM)) TH_LOG("%s", berth_last_error());

		ASSERT_OK(pattern_write(from, size, nth));
		ASSERT_OK(berth_copy(to, from, size));
		ASSERT_OK(pattern_check(to, size, nth));
		ASSERT_OK(berth_pool_trim(LAST_POOL));
		self->model->counts(&after);
		ASSERT_EQ(0, memcmp(&before, &after, sizeof(before))) TH_LOG("call %d", (int)nth);
	}
}

TEST_HARNESS_MAIN
