// SPDX-License-Identifier: MIT
/* Who may map a chunk, and MAP and UNMAP when the driver stops halfway. */
#include "selftests/kfd/amd.h"

#define RW BERTH_ACCESS_READ_WRITE

static enum berth_access residency(const void *ptr, int node)
{
	enum berth_access access;

	if (berth_get_residency(ptr, node, &access))
		abort();
	return access;
}

#define EXPECT_RESIDENT(access, node, ptr)                              \
	do {                                                            \
		EXPECT_EQ(BERTH_ACCESS_##access, residency(ptr, node)); \
		EXPECT_GPU(access, node, ptr);                          \
	} while (0)

static void check_reach(struct __test_metadata *_metadata, FIXTURE_DATA(amd) * self, int owner,
			size_t index, enum berth_grain grain)
{
	char *block = NEW_BLOCK(MiB, .node = owner, .grain = grain);

	for (size_t i = 0; i < self->gpu_count; i++) {
		int gpu = self->gpus[i];

		if (gpu == owner)
			continue;
		EXPECT_RESIDENT(NONE, gpu, block);
		if (link_info(self, gpu, owner, index).reach == BERTH_REACH_NEVER) {
			bool path = link_info(self, gpu, owner, 0).reach != BERTH_REACH_NEVER;

			ASSERT_FAILS(-EOPNOTSUPP, berth_make_resident(block, &gpu, 1, RW),
				     path ? "outside the XGMI hive" : "has no path");
			EXPECT_RESIDENT(NONE, gpu, block);
			continue;
		}
		ASSERT_OK(berth_make_resident(block, &gpu, 1, RW));
		EXPECT_RESIDENT(READ_WRITE, gpu, block);
	}
	if (link_info(self, self->cpu, owner, index).reach == BERTH_REACH_NEVER)
		ASSERT_FAILS(-EOPNOTSUPP, berth_make_resident(block, &self->cpu, 1, RW),
			     node_info(self, owner).flags & BERTH_NODE_LARGE_BAR ?
				     "outside the XGMI hive" :
				     "Resizable BAR");
	else
		ASSERT_OK(berth_make_resident(block, &self->cpu, 1, RW));
	EXPECT_EQ(residency(block, self->cpu) == BERTH_ACCESS_NONE, cpu_faults(block, true));
}

TEST_F(amd, residency_is_granted_where_the_links_say_and_refused_with_the_reason)
{
	const int owners[] = { AMD0, self->gpus[self->gpu_count - 1] };
	struct berth_region_info region;

	for (size_t i = 0; i < ARRAY_SIZE(owners); i++) {
		for (size_t j = 0; region_at(self, owners[i], j, &region); j++)
			if (region.flags & BERTH_REGION_ALLOCATABLE)
				check_reach(_metadata, self, owners[i], j, region.grain);
	}
}

TEST_F(amd, a_hive_is_linked_by_xgmi_and_the_rest_is_not)
{
	uint64_t hive = node_info(self, AMD0).hive_id;

	REQUIRE_TWO_GPUS();
	for (size_t i = 1; i < self->gpu_count; i++) {
		bool member =
			hive != BERTH_UNKNOWN && node_info(self, self->gpus[i]).hive_id == hive;
		struct berth_link_info link = link_info(self, self->gpus[i], AMD0, 0);

		if (member) {
			EXPECT_EQ(BERTH_LINK_XGMI, link.type);
			EXPECT_EQ(BERTH_REACH_ON_REQUEST, link.reach);
			EXPECT_EQ(1, link.hops);
		} else if (node_info(self, self->gpus[i]).unique_id !=
			   node_info(self, AMD0).unique_id) {
			EXPECT_EQ(link.reach == BERTH_REACH_NEVER ? BERTH_LINK_NONE :
								    BERTH_LINK_PCIE,
				  link.type);
		}
	}
}

TEST_F(amd, one_gpu_without_a_path_refuses_the_whole_set)
{
	char *block = NEW_BLOCK(MiB, .node = AMD0);
	bool all = true;

	for (size_t i = 1; i < self->gpu_count; i++)
		all &= link_info(self, self->gpus[i], AMD0, 0).reach != BERTH_REACH_NEVER;
	spy_reset();
	ASSERT_EQ(all ? 0 : -EOPNOTSUPP,
		  berth_make_resident(block, self->gpus, self->gpu_count, RW));
	EXPECT_EQ(all && self->gpu_count > 1, spy_count(MAP));
	for (size_t i = 1; i < self->gpu_count; i++)
		EXPECT_EQ(all ? RW : BERTH_ACCESS_NONE, residency(block, self->gpus[i]));
}

TEST_F(amd, the_cpu_sees_what_a_copy_wrote_through_a_large_bar)
{
	char *block = NEW_BLOCK(3 * MiB, .node = AMD0, .chunk_size = 2 * MiB,
				.flags = BERTH_POOL_DEDICATED);
	char byte;

	if (!(node_info(self, AMD0).flags & BERTH_NODE_LARGE_BAR))
		SKIP(return, "amd0 has a small BAR");
	ASSERT_OK(berth_fill(block, 7, 3 * MiB));
	EXPECT_TRUE(cpu_faults(block, false));
	ASSERT_OK(berth_make_resident(block, &self->cpu, 1, RW));
	EXPECT_EQ(7, block[3 * MiB - 1]);
	block[0] = 9;
	ASSERT_OK(berth_copy(&byte, block, 1));
	EXPECT_EQ(9, byte);
	ASSERT_OK(berth_make_unresident(block, &self->cpu, 1));
	EXPECT_TRUE(cpu_faults(block, false));
	ASSERT_OK(berth_make_resident(block, &self->cpu, 1, RW));
	EXPECT_EQ(9, block[0]);
}

/* Three chunks of host memory, which every GPU can map. */
#define SPREAD_SIZE (6 * MiB)
#define SPREAD_BLOCK(...)                                                                        \
	NEW_BLOCK(SPREAD_SIZE, .node = AMD0, .memory = BERTH_MEMORY_HOST, .chunk_size = 2 * MiB, \
		  __VA_ARGS__)

TEST_F(amd, any_set_of_gpus_takes_one_ioctl_for_each_chunk)
{
	char *block;

	REQUIRE_TWO_GPUS();
	block = SPREAD_BLOCK();
	ASSERT_EQ(3, pool_stats(LAST_POOL).chunks);
	spy_reset();
	ASSERT_OK(berth_make_resident(block, self->gpus, self->gpu_count, RW));
	EXPECT_EQ(3, spy_count(MAP));
	EXPECT_EQ(self->gpu_count - 1, spy_call(MAP, 2).map.n_devices);
	ASSERT_OK(berth_make_resident(block, self->gpus, self->gpu_count, RW));
	EXPECT_EQ(3, spy_count(MAP));
	for (size_t i = 0; i < self->gpu_count; i++)
		EXPECT_RESIDENT(READ_WRITE, self->gpus[i], block + SPREAD_SIZE - 1);

	ASSERT_OK(berth_make_unresident(block, self->gpus + 1, self->gpu_count - 1));
	EXPECT_EQ(3, spy_count(UNMAP));
	for (size_t i = 1; i < self->gpu_count; i++)
		EXPECT_RESIDENT(NONE, self->gpus[i], block);
	EXPECT_RESIDENT(READ_WRITE, AMD0, block);
}

TEST_F(amd, a_new_chunk_reaches_all_peers_in_one_ioctl)
{
	REQUIRE_TWO_GPUS();
	SPREAD_BLOCK(.peers = self->gpus + 1, .peer_count = self->gpu_count - 1);
	EXPECT_EQ(3, spy_count(ALLOC));
	EXPECT_EQ(3, spy_count(MAP));
	EXPECT_EQ(self->gpu_count, spy_call(MAP, 0).map.n_devices);
}

/* Lets the driver do the first GPU, and then answers as it does to a signal. */
static int interrupt_after_one(int fd, unsigned long request, void *data)
{
	struct kfd_ioctl_map_memory_to_gpu_args *args = data;
	uint32_t count = args->n_devices;
	int ret;

	args->n_devices = 1;
	ret = spy_pass(fd, request, args);
	args->n_devices = count;
	return ret ? ret : -EINTR;
}

TEST_F(amd, an_interrupted_call_goes_on_where_it_stopped)
{
	char *block;

	REQUIRE_TWO_GPUS();
	spy_intercept(MAP, 1, interrupt_after_one);
	block = NEW_BLOCK(2 * MiB, .node = AMD0, .memory = BERTH_MEMORY_HOST,
			  .flags = BERTH_POOL_DEDICATED, .peers = &self->gpus[1], .peer_count = 1);
	ASSERT_EQ(2, spy_count(MAP));
	EXPECT_EQ(1, spy_call(MAP, 1).map.n_success);
	EXPECT_EQ(2, spy_call(MAP, 1).map.n_devices);
	EXPECT_RESIDENT(READ_WRITE, AMD1, block);

	/* Starting over would be refused: the first GPU no longer has it. */
	spy_intercept(UNMAP, 1, interrupt_after_one);
	ASSERT_OK(berth_make_unresident(block, self->gpus, 2));
	EXPECT_EQ(1, spy_call(UNMAP, 1).map.n_success);
	EXPECT_RESIDENT(NONE, AMD0, block);
	EXPECT_RESIDENT(NONE, AMD1, block);
}

TEST_F(amd, signals_at_every_wait_change_nothing)
{
	char *host, *device;

	REQUIRE_MODEL();
	ASSERT_EQ(0, self->model->set("eintr", "1"));
	host = SPREAD_BLOCK();
	device = NEW_BLOCK(MiB, .node = AMD0);
	ASSERT_OK(berth_make_resident(host, self->gpus, self->gpu_count, RW));
	EXPECT_RESIDENT(READ_WRITE, self->gpus[self->gpu_count - 1], host);
	ASSERT_OK(pattern_write(device, MiB, 1));
	ASSERT_OK(berth_copy(host, device, MiB));
	EXPECT_OK(pattern_check(host, MiB, 1));
	EXPECT_EQ(-EINTR, spy_call(MAP, 0).result);
}

/* Has the driver itself refuse the last GPU, by naming one that is not there. */
static int spoil_last_gpu(int fd, unsigned long request, void *data)
{
	struct kfd_ioctl_map_memory_to_gpu_args *args = data;
	uint32_t *last = (uint32_t *)(uintptr_t)args->device_ids_array_ptr + args->n_devices - 1;
	uint32_t id = *last;
	int ret;

	*last = 0;
	ret = spy_pass(fd, request, args);
	*last = id;
	return ret;
}

TEST_F(amd, a_partial_map_is_finished_and_rolled_back)
{
	char *block = NEW_BLOCK(2 * MiB, .node = self->cpu, .flags = BERTH_POOL_DEDICATED);
	uint32_t done = self->gpu_count - 1;

	REQUIRE_TWO_GPUS();
	spy_intercept(MAP, 1, spoil_last_gpu);
	ASSERT_FAILS(-EINVAL, berth_make_resident(block, self->gpus, self->gpu_count, RW),
		     "refuses to map");
	/* The call that flushes the TLBs, which the failed one left out. */
	EXPECT_EQ(done, spy_call(MAP, 1).map.n_success);
	EXPECT_EQ(done, spy_call(MAP, 1).map.n_devices);
	EXPECT_EQ(done, spy_call(UNMAP, 0).map.n_devices);
	for (size_t i = 0; i < self->gpu_count; i++)
		EXPECT_RESIDENT(NONE, self->gpus[i], block);
	ASSERT_OK(berth_make_resident(block, self->gpus, self->gpu_count, RW));
	EXPECT_RESIDENT(READ_WRITE, self->gpus[done], block);
}

TEST_F(amd, a_partial_unmap_is_finished_and_rolled_back)
{
	char *block = NEW_BLOCK(2 * MiB, .node = self->cpu, .flags = BERTH_POOL_DEDICATED);
	uint32_t done = self->gpu_count - 1;

	REQUIRE_TWO_GPUS();
	ASSERT_OK(berth_make_resident(block, self->gpus, self->gpu_count, RW));
	spy_intercept(UNMAP, 1, spoil_last_gpu);
	ASSERT_FAILS(-EINVAL, berth_make_unresident(block, self->gpus, self->gpu_count),
		     "cannot unmap");
	EXPECT_EQ(done, spy_call(UNMAP, 1).map.n_success);
	EXPECT_EQ(done, spy_call(UNMAP, 1).map.n_devices);
	for (size_t i = 0; i < self->gpu_count; i++)
		EXPECT_RESIDENT(READ_WRITE, self->gpus[i], block);
	ASSERT_OK(berth_make_unresident(block, self->gpus, self->gpu_count));
	EXPECT_RESIDENT(NONE, AMD0, block);
}

TEST_F(amd, a_failure_in_the_last_chunk_undoes_the_others)
{
	char *block;

	REQUIRE_TWO_GPUS();
	block = SPREAD_BLOCK();
	spy_intercept(MAP, 3, spoil_last_gpu);
	ASSERT_EQ(-EINVAL, berth_make_resident(block, self->gpus, self->gpu_count, RW));
	for (size_t offset = 0; offset < SPREAD_SIZE; offset += 2 * MiB) {
		EXPECT_RESIDENT(READ_WRITE, AMD0, block + offset);
		EXPECT_RESIDENT(NONE, AMD1, block + offset);
	}
}

TEST_F(amd, what_a_failed_rollback_leaves_is_unmapped_in_the_end)
{
	char *block = NEW_BLOCK(2 * MiB, .node = self->cpu, .flags = BERTH_POOL_DEDICATED);
	struct model_counts counts;

	REQUIRE_MODEL();
	self->model->set("map_fails_on", "1");
	self->model->set("unmap_fails_on", "0");
	ASSERT_FAILS(-ENOMEM, berth_make_resident(block, self->gpus, 2, RW), "amd1");
	EXPECT_EQ(BERTH_ACCESS_NONE, residency(block, AMD0));
	self->model->set("map_fails_on", NULL);
	self->model->set("unmap_fails_on", NULL);
	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_pool_trim(LAST_POOL));
	self->model->counts(&counts);
	EXPECT_EQ(0, counts.mappings + counts.registrations);
}

TEST_F(amd, a_pool_refuses_read_only_rather_than_widen_it)
{
	int gpu = self->gpus[self->gpu_count - 1];

	for (int memory = BERTH_MEMORY_DEVICE; memory <= BERTH_MEMORY_HOST; memory++) {
		char *block = NEW_BLOCK(MiB, .node = gpu, .memory = memory,
					.flags = BERTH_POOL_DEDICATED);

		ASSERT_OK(berth_make_unresident(block, &gpu, 1));
		ASSERT_FAILS(-EOPNOTSUPP, berth_make_resident(block, &gpu, 1, BERTH_ACCESS_READ),
			     "berth_vm_map");
		EXPECT_RESIDENT(NONE, gpu, block);
	}
}

TEST_HARNESS_MAIN
