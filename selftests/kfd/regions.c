// SPDX-License-Identifier: MIT
/* What the regions promise, and what a pool in each asks of the driver. */
#include <unistd.h>

#include "selftests/kfd/amd.h"

static bool is_vram(const struct berth_region_info *region)
{
	return region->heap == BERTH_HEAP_VRAM_PUBLIC || region->heap == BERTH_HEAP_VRAM_PRIVATE;
}

TEST_F(amd, every_gpu_describes_its_memory)
{
	struct berth_region_info region;

	for (size_t i = 0; i < self->gpu_count; i++) {
		struct berth_node_info gpu = node_info(self, self->gpus[i]);
		unsigned int heaps = 0;

		for (size_t r = 0; region_at(self, gpu.node, r, &region); r++) {
			heaps |= 1U << region.heap;
			if (!is_vram(&region)) {
				EXPECT_EQ(0, region.flags & BERTH_REGION_ALLOCATABLE);
				EXPECT_EQ(0, region.max_alloc);
				continue;
			}
			EXPECT_EQ(gpu.memory_bytes, region.physical_size);
			EXPECT_GE(region.virtual_size, region.physical_size);
			EXPECT_NE(BERTH_UNKNOWN, region.virtual_size);
			EXPECT_EQ(align_down(gpu.memory_bytes, region.granule), region.max_alloc);
			EXPECT_EQ(getpagesize(), region.granule);
			EXPECT_EQ(getpagesize(), region.alignment);
		}
		EXPECT_EQ(1U << BERTH_HEAP_LDS | 1U << BERTH_HEAP_GDS | 1U << BERTH_HEAP_SCRATCH |
				  1U << (gpu.flags & BERTH_NODE_LARGE_BAR ?
						 BERTH_HEAP_VRAM_PUBLIC :
						 BERTH_HEAP_VRAM_PRIVATE),
			  heaps);
	}
}

TEST_F(amd, apertures_are_the_drivers)
{
	struct kfd_process_device_apertures found[MAX_GPUS];
	struct kfd_ioctl_get_process_apertures_new_args args = { 0 };
	struct berth_region_info region;
	size_t i = 0;

	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &args));
	args.kfd_process_device_apertures_ptr = (uintptr_t)found;
	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &args));
	while (i < args.num_of_nodes && found[i].gpu_id != node_info(self, AMD0).driver_id)
		i++;
	ASSERT_LT(i, args.num_of_nodes);
	for (size_t r = 0; region_at(self, AMD0, r, &region); r++) {
		if (region.heap == BERTH_HEAP_LDS) {
			EXPECT_EQ(found[i].lds_base, region.base);
			EXPECT_GE(region.physical_size, 64 * KiB);
		}
		if (region.heap == BERTH_HEAP_SCRATCH) {
			EXPECT_EQ(found[i].scratch_base, region.base);
			EXPECT_EQ(found[i].scratch_limit, region.base + region.virtual_size - 1);
		}
	}
}

TEST_F(amd, host_memory_comes_in_every_grain)
{
	struct berth_region_info region;
	unsigned int grains = 0;

	for (size_t r = 0; region_at(self, self->cpu, r, &region); r++) {
		char *block = NEW_BLOCK(100, .node = AMD0, .memory = region.memory,
					.grain = region.grain);

		EXPECT_EQ(BERTH_HEAP_SYSTEM, region.heap);
		EXPECT_FALSE(cpu_faults(block, true));
		EXPECT_GPU(READ_WRITE, AMD0, block);
		grains |= 1U << region.grain;
	}
	EXPECT_EQ(1U << BERTH_GRAIN_COARSE | 1U << BERTH_GRAIN_FINE |
			  1U << BERTH_GRAIN_EXTENDED_FINE | 1U << BERTH_GRAIN_KERNARG,
		  grains);
}

TEST_F(amd, a_region_takes_the_flags_that_it_lists_and_no_other)
{
	struct berth_region_info region;

	for (size_t r = 0; region_at(self, AMD0, r, &region); r++) {
		for (uint64_t flag = 1; is_vram(&region) && flag <= BERTH_POOL_RDMA; flag <<= 1) {
			EXPECT_EQ(
				region.pool_flags & flag ? 0 : -EOPNOTSUPP,
				try_pool(OPTS(.node = AMD0, .grain = region.grain, .flags = flag)))
			TH_LOG("grain %d, flag %#x: %s", region.grain, (int)flag,
			       berth_last_error());
		}
	}
}

TEST_F(amd, a_grain_that_is_not_listed_is_refused)
{
	struct berth_region_info region;
	struct berth_pool *pool;

	for (size_t i = 0; i < min_size(self->gpu_count, 4); i++) {
		for (int grain = BERTH_GRAIN_COARSE; grain < BERTH_GRAIN_KERNARG; grain++) {
			bool listed = false;

			for (size_t r = 0; region_at(self, self->gpus[i], r, &region); r++)
				listed |= region.grain == grain &&
					  (region.flags & BERTH_REGION_ALLOCATABLE);
			EXPECT_EQ(listed ? 0 : -EOPNOTSUPP,
				  try_pool(OPTS(.node = self->gpus[i], .grain = grain)));
		}
	}
	ASSERT_FAILS(-EINVAL,
		     berth_pool_create(OPTS(.node = AMD0, .grain = BERTH_GRAIN_KERNARG), &pool),
		     "use BERTH_MEMORY_HOST");
	ASSERT_FAILS(-EOPNOTSUPP,
		     berth_pool_create(OPTS(.node = AMD0, .memory = BERTH_MEMORY_HOST,
					    .flags = BERTH_POOL_CONTIGUOUS),
				       &pool),
		     "only device memory");
}

TEST_F(amd, fine_grain_can_be_forced_as_for_rocr)
{
	setenv("HSA_FORCE_FINE_GRAIN_PCIE", "1", 1);
	EXPECT_OK(try_pool(OPTS(.node = AMD0, .grain = BERTH_GRAIN_FINE)));
}

TEST_F(amd, each_kind_of_memory_has_its_driver_flags)
{
	static const struct {
		enum berth_memory memory;
		enum berth_grain grain;
		uint64_t pool_flags;
		uint32_t flags;
		unsigned int minor;
	} kinds[] = {
#define DEVICE(grain) BERTH_MEMORY_DEVICE, BERTH_GRAIN_##grain
#define HOST(grain) BERTH_MEMORY_HOST, BERTH_GRAIN_##grain
		{ DEVICE(DEFAULT), 0, FLAG(VRAM) },
		{ DEVICE(COARSE), 0, FLAG(VRAM) },
		{ DEVICE(FINE), 0, FLAG(VRAM) | FLAG(COHERENT) },
		{ DEVICE(EXTENDED_FINE), 0, FLAG(VRAM) | FLAG(COHERENT) | KFD_ALLOC_EXT_COHERENT,
		  KFD_MINOR_EXT_COHERENT },
		{ DEVICE(DEFAULT), BERTH_POOL_EXECUTABLE, FLAG(VRAM) | FLAG(EXECUTABLE) },
		{ DEVICE(DEFAULT), BERTH_POOL_UNCACHED, FLAG(VRAM) | FLAG(UNCACHED) },
		{ DEVICE(DEFAULT), BERTH_POOL_CONTIGUOUS, FLAG(VRAM) | KFD_ALLOC_CONTIGUOUS,
		  KFD_MINOR_CONTIGUOUS },
		{ HOST(DEFAULT), 0, FLAG(USERPTR) | FLAG(COHERENT) },
		{ HOST(COARSE), 0, FLAG(USERPTR) },
		{ HOST(KERNARG), 0, FLAG(USERPTR) | FLAG(COHERENT) | FLAG(UNCACHED) },
		{ HOST(FINE), BERTH_POOL_EXECUTABLE,
		  FLAG(USERPTR) | FLAG(COHERENT) | FLAG(EXECUTABLE) },
		{ HOST(FINE), BERTH_POOL_EXECUTABLE | BERTH_POOL_DEDICATED,
		  FLAG(GTT) | FLAG(COHERENT) | FLAG(EXECUTABLE) },
		{ HOST(DEFAULT), BERTH_POOL_EXPORTABLE, FLAG(GTT) | FLAG(COHERENT),
		  KFD_MINOR_EXPORT },
	};
	struct berth_node_info gpu = node_info(self, AMD0);

	setenv("HSA_FORCE_FINE_GRAIN_PCIE", "1", 1);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		const struct berth_pool_opts *opts =
			OPTS(.node = AMD0, .memory = kinds[i].memory, .grain = kinds[i].grain,
			     .flags = kinds[i].pool_flags);
		uint32_t flags = kinds[i].flags | KFD_ALLOC_WRITABLE | FLAG(NO_SUBSTITUTE);

		/* The tests above show that these two are missing only where no region has them. */
		if (self->minor < kinds[i].minor ||
		    ((flags & (KFD_ALLOC_EXT_COHERENT | KFD_ALLOC_CONTIGUOUS)) &&
		     try_pool(opts) == -EOPNOTSUPP))
			continue;
		if ((flags & FLAG(VRAM)) && (gpu.flags & BERTH_NODE_LARGE_BAR))
			flags |= FLAG(PUBLIC);
		spy_reset();
		new_block(_metadata, self, 100, opts);
		EXPECT_EQ(1, spy_count(ALLOC));
		EXPECT_EQ(gpu.driver_id, spy_call(ALLOC, 0).alloc.gpu_id);
		EXPECT_EQ(flags, spy_call(ALLOC, 0).alloc.flags) TH_LOG("kind %zu", i);
	}
}

TEST_F(amd, a_contiguous_block_is_one_buffer)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args alloc;
	uintptr_t block;

	REQUIRE_MINOR(KFD_MINOR_CONTIGUOUS);
	if (node_info(self, AMD0).flags & BERTH_NODE_APU)
		SKIP(return, "an APU has no contiguous memory");
	block = (uintptr_t)NEW_BLOCK(50 * MiB, .node = AMD0, .flags = BERTH_POOL_CONTIGUOUS);
	ASSERT_EQ(1, spy_count(ALLOC));
	alloc = spy_call(ALLOC, 0).alloc;
	EXPECT_LE(alloc.va_addr, block);
	EXPECT_GE(alloc.va_addr + alloc.size, block + 50 * MiB);
}

TEST_F(amd, more_than_the_largest_allocation_is_refused)
{
	struct berth_region_info region = { .sz = sizeof(region) };
	void *block;

	NEW_BLOCK(1, .node = AMD0);
	ASSERT_OK(berth_topology_region(self->topology, AMD0, 0, &region));
	ASSERT_FAILS(-ENOMEM, berth_alloc(LAST_POOL, region.max_alloc + GiB, 0, &block), "amd0");
}

TEST_F(amd, free_memory_follows_the_driver)
{
	uint64_t before, after, total;
	void *block;

	REQUIRE_MODEL();
	ASSERT_OK(berth_node_available(AMD0, &before, &total));
	EXPECT_EQ(node_info(self, AMD0).memory_bytes, total);
	EXPECT_EQ(node_info(self, AMD0).free_bytes, before);
	NEW_BLOCK(64 * MiB, .node = AMD0);
	ASSERT_OK(berth_node_available(AMD0, &after, NULL));
	EXPECT_EQ(pool_stats(LAST_POOL).held_bytes, before - after);

	self->model->rival(0, 0);
	EXPECT_EQ(-ENOMEM, berth_alloc(LAST_POOL, 64 * MiB, 0, &block));
	self->model->rival(0, UINT64_MAX);
	EXPECT_TRUE(strstr(berth_last_error(), node_info(self, AMD0).flags & BERTH_NODE_APU ?
						       "amd0 is out of host memory" :
						       "amd0 is out of device memory"))
	TH_LOG("%s", berth_last_error());
	EXPECT_OK(berth_alloc(LAST_POOL, 64 * MiB, 0, &block));
}

/* An APU's is the host's pages, and must not slip past the limit for that. */
TEST_F(amd, a_limit_on_device_memory_binds)
{
	void *block;

	ASSERT_OK(berth_node_set_limit(AMD0, BERTH_MEMORY_DEVICE, 8 * MiB));
	NEW_BLOCK(8 * MiB, .node = AMD0);
	EXPECT_EQ(-ENOMEM, berth_alloc(LAST_POOL, MiB, 0, &block));
}

TEST_HARNESS_MAIN
