// SPDX-License-Identifier: MIT
/* <berth/kfd.h>, and blocks that a caller's own queues and events use. */
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <berth/kfd.h>

#include "selftests/kfd/amd.h"

#define PAGE (4 * KiB)
#define QUEUE_BLOCK(size)                                          \
	NEW_BLOCK(size, .node = AMD0, .memory = BERTH_MEMORY_HOST, \
		  .flags = BERTH_POOL_DEDICATED | BERTH_POOL_EXECUTABLE)

/* Zero if the node does not list @key. */
static uint64_t property(const struct berth_kfd_info *info, const char *key)
{
	unsigned long long value, found = 0;
	char path[128], name[64];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/kfd/kfd/topology/nodes/%u/properties",
		 info->topology_node);
	file = fopen(path, "re");
	if (!file)
		abort();
	while (fscanf(file, "%63s %llu", name, &value) == 2)
		found = strcmp(name, key) ? found : value;
	fclose(file);
	return found;
}

TEST_F(amd, the_info_is_the_drivers)
{
	const int nodes[] = { AMD0, self->gpus[self->gpu_count - 1] };

	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		struct berth_kfd_info info = { .sz = sizeof(info) };
		struct kfd_ioctl_acquire_vm_args acquire;
		struct stat status;

		ASSERT_OK(berth_kfd_info(nodes[i], &info));
		EXPECT_EQ(self->minor, info.ioctl_minor);
		EXPECT_EQ(node_info(self, nodes[i]).driver_id, info.gpu_id);
		EXPECT_EQ(property(&info, "drm_render_minor"), info.render_minor);
		EXPECT_EQ(property(&info, "gfx_target_version"), info.gfx_version);
		EXPECT_EQ(property(&info, "simd_count"),
			  info.cu_count * property(&info, "simd_per_cu"));
		EXPECT_EQ(property(&info, "num_sdma_engines"), info.sdma_engines);
		ASSERT_EQ(0, fstat(info.render_fd, &status));
		EXPECT_EQ(info.render_minor, minor(status.st_rdev));
		/* The driver accepts only the file that it has already. */
		acquire = (struct kfd_ioctl_acquire_vm_args){ info.render_fd, info.gpu_id };
		EXPECT_EQ(0, spy_pass(info.kfd_fd, AMDKFD_IOC_ACQUIRE_VM, &acquire));
	}
}

TEST_F(amd, bad_arguments_are_refused)
{
	struct berth_kfd_info info = { .sz = sizeof(info) };
	uint64_t handle;

	ASSERT_FAILS(-EINVAL, berth_kfd_info(self->cpu, &info), "amd nodes");
	ASSERT_FAILS(-ENODEV, berth_kfd_info(BERTH_AMD(1000), &info), "amd1000");
	EXPECT_EQ(-EINVAL, berth_kfd_info(AMD0, NULL));
	ASSERT_FAILS(-ENOENT, berth_kfd_handle(&handle, &handle), "BERTH_POOL_DEDICATED");
	EXPECT_EQ(-ENOENT, berth_kfd_handle(NULL, &handle));
	EXPECT_EQ(-ENOENT, berth_kfd_handle(NEW_BLOCK(2 * MiB, .node = AMD0), &handle));
	EXPECT_EQ(-ENOENT, berth_kfd_handle(QUEUE_BLOCK(2 * PAGE) + PAGE, &handle));
	EXPECT_EQ(-EINVAL, berth_kfd_handle(QUEUE_BLOCK(PAGE), NULL));
}

/* Unmaps @handle from amd0 behind the library's back, or maps it again. */
static int set_mapped(const FIXTURE_DATA(amd) * self, uint64_t handle, bool mapped)
{
	uint32_t id = node_info(self, AMD0).driver_id;
	struct kfd_ioctl_map_memory_to_gpu_args args = { handle, (uintptr_t)&id, 1 };

	return spy_ask(mapped ? MAP : UNMAP, &args);
}

TEST_F(amd, a_handle_names_the_blocks_buffer_while_it_has_one)
{
	for (int memory = BERTH_MEMORY_DEVICE; memory <= BERTH_MEMORY_HOST; memory++) {
		char *block = NEW_BLOCK(PAGE, .node = AMD0, .memory = memory,
					.flags = BERTH_POOL_DEDICATED);
		uint64_t handle;

		ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_HOST));
		EXPECT_EQ(-ENOENT, berth_kfd_handle(block, &handle));
		ASSERT_OK(berth_pool_restore(LAST_POOL));
		ASSERT_OK(berth_kfd_handle(block, &handle));
		ASSERT_EQ(0, set_mapped(self, handle, false));
		EXPECT_GPU(NONE, AMD0, block);
		ASSERT_EQ(0, set_mapped(self, handle, true));
		ASSERT_OK(berth_pool_destroy(self->pools[--self->pool_count]));
		EXPECT_EQ(-ENOENT, berth_kfd_handle(block, &handle));
	}
}

TEST_F(amd, a_ring_that_a_queue_uses_stays_and_the_error_says_why)
{
	struct kfd_ioctl_create_queue_args create = {
		.ring_size = PAGE,
		.gpu_id = node_info(self, AMD0).driver_id,
		.queue_type = KFD_IOC_QUEUE_TYPE_SDMA,
		.queue_percentage = KFD_MAX_QUEUE_PERCENTAGE,
	};
	struct kfd_ioctl_destroy_queue_args destroy = { 0 };
	char *ring;

	REQUIRE_MINOR(KFD_MINOR_ENGINE_ID);
	create.read_pointer_address = (uintptr_t)QUEUE_BLOCK(PAGE);
	create.write_pointer_address = create.read_pointer_address + 64;
	ring = QUEUE_BLOCK(PAGE);
	create.ring_base_address = (uintptr_t)ring;
	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_CREATE_QUEUE, &create));
	ASSERT_FAILS(-EBUSY, berth_make_unresident(ring, self->gpus, 1), "in use by a queue");
	EXPECT_GPU(READ_WRITE, AMD0, ring);
	destroy.queue_id = create.queue_id;
	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_DESTROY_QUEUE, &destroy));
	ASSERT_OK(berth_make_unresident(ring, self->gpus, 1));
}

TEST_HARNESS_MAIN
