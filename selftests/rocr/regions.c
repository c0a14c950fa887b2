// SPDX-License-Identifier: MIT
/* Berth's picture of the machine against ROCr's. Each deliberate difference has its reason. */
#include "selftests/lib/harness.h"
#include "selftests/rocr/rocr.h"

#define INFO(type)                                       \
	{                                                \
		.sz = sizeof(struct berth_##type##_info) \
	}

FIXTURE(both)
{
	struct berth_topology *topology;
};

ROCR_VARIANTS(both);

FIXTURE_SETUP(both)
{
	REQUIRE_ROCR(variant->from_conda);
	START_ROCR();
	ASSERT_OK(berth_topology_open(NULL, &self->topology));
}

FIXTURE_TEARDOWN(both)
{
	berth_topology_close(self->topology);
}

/* ROCr writes 1, 4 or 8 bytes. */
static uint64_t agent_number(const struct rocr_agent *agent, int attribute)
{
	uint64_t value = 0;

	return hsa(agent_get_info)(agent->handle, attribute, &value) ? UINT64_MAX - 1 : value;
}

static uint64_t pool_number(const struct rocr_pool *pool, int attribute)
{
	uint64_t value = 0;

	return hsa(amd_memory_pool_get_info)(pool->handle, attribute, &value) ? UINT64_MAX - 1 :
										value;
}

/* A pool is a region too, and only as one does it tell these. */
static uint64_t region_number(const struct rocr_pool *pool, int attribute)
{
	hsa_region_t region = { pool->handle.handle };
	uint64_t value = 0;

	return hsa(region_get_info)(region, attribute, &value) ? UINT64_MAX - 1 : value;
}

/* ROCr says 0 for what the driver does not tell. */
static uint64_t or_zero(uint64_t value)
{
	return value == BERTH_UNKNOWN ? 0 : value;
}

/* The index of Berth's region that stands for @pool, or -1. */
static int find_region(const struct berth_topology *topology, int node,
		       const struct rocr_pool *pool, struct berth_region_info *region)
{
	for (int index = 0; !berth_topology_region(topology, node, index, region); index++) {
		if (pool->grain ? region->heap < BERTH_HEAP_LDS && region->grain == pool->grain :
				  region->heap == BERTH_HEAP_LDS)
			return index;
	}
	return -1;
}

/* Berth's CPU nodes are the running kernel's, of which a captured KFD tree knows nothing. */
static bool is_here(const struct berth_topology *topology, const struct rocr_agent *agent)
{
	struct berth_node_info info = INFO(node);

	return agent->is_gpu || !berth_topology_find(topology, agent->node, &info);
}

static const char *pci_of(const struct rocr_agent *gpu)
{
	uint32_t bdf = agent_number(gpu, HSA_AMD_AGENT_INFO_BDFID);
	static char text[32];

	/* ROCr puts a partition's index where the function is; Berth names the real device. */
	sprintf(text, "%04x:%02x:%02x.0", (uint32_t)agent_number(gpu, HSA_AMD_AGENT_INFO_DOMAIN),
		bdf >> 8, bdf >> 3 & 0x1f);
	return text;
}

static size_t count_gpus(const struct berth_topology *topology)
{
	struct berth_node_info info = INFO(node);
	size_t count = 0;

	while (!berth_topology_find(topology, BERTH_AMD(count), &info))
		count++;
	return count;
}

TEST_F(both, list_the_same_gpus)
{
	if (rocr.recent)
		EXPECT_EQ(rocr.gpu_count, count_gpus(self->topology));
	for_each_gpu(gpu) {
		struct berth_node_info info = INFO(node);
		char name[64] = "", uuid[32] = "";

		ASSERT_OK(berth_topology_find(self->topology, gpu->node, &info));
		ASSERT_EQ(0, hsa(agent_get_info)(gpu->handle, HSA_AGENT_INFO_NAME, name));
		ASSERT_EQ(0, hsa(agent_get_info)(gpu->handle, (int)HSA_AMD_AGENT_INFO_UUID, uuid));
		/* Where an old kernel does not tell the target, libhsakmt has a table of chips. */
		if (info.target)
			EXPECT_STREQ(name, info.target);
		EXPECT_STREQ(pci_of(gpu), info.pci);
		EXPECT_EQ(strtoull(uuid + strlen("GPU-"), NULL, 16), or_zero(info.unique_id));
		EXPECT_EQ(agent_number(gpu, HSA_AGENT_INFO_PROFILE) == HSA_PROFILE_FULL,
			  !!(info.flags & BERTH_NODE_FULL_PROFILE));
		EXPECT_EQ(pool_number(rocr_pool(gpu, BERTH_GRAIN_COARSE),
				      HSA_AMD_MEMORY_POOL_INFO_SIZE),
			  info.memory_bytes);
	}
}

static void compare_region(struct __test_metadata *_metadata, const struct rocr_pool *pool,
			   const struct berth_region_info *region)
{
	/* ROCr offers it on any kernel, though one before 6.7 ignores the flag. */
	if (region->grain == BERTH_GRAIN_EXTENDED_FINE && !region->flags)
		return;
	EXPECT_EQ(pool_number(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED),
		  !!(region->flags & BERTH_REGION_ALLOCATABLE));
	EXPECT_EQ(pool_number(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE),
		  region->granule);
	EXPECT_EQ(pool_number(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT),
		  region->alignment);
	EXPECT_EQ(pool_number(pool, HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL),
		  region->heap == BERTH_HEAP_SYSTEM);
	EXPECT_EQ(region_number(pool, HSA_AMD_REGION_INFO_BASE), or_zero(region->base));
	EXPECT_EQ(region_number(pool, HSA_AMD_REGION_INFO_BUS_WIDTH), or_zero(region->bus_width));
	EXPECT_EQ(region_number(pool, HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY),
		  or_zero(region->clock_mhz));
	/*
	 * For host memory Berth gives what the NUMA node has now. ROCr gives what KFD saw at boot,
	 * and as the largest allocation a sum that counts each node once for every fine pool.
	 */
	if (region->heap == BERTH_HEAP_SYSTEM)
		return;
	EXPECT_EQ(pool_number(pool, HSA_AMD_MEMORY_POOL_INFO_SIZE), region->physical_size);
	EXPECT_EQ(pool_number(pool, HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE), region->max_alloc);
}

TEST_F(both, describe_each_pool_alike)
{
	for_each_agent(agent) {
		if (!is_here(self->topology, agent))
			continue;
		for_each_pool(pool, agent) {
			struct berth_region_info region = INFO(region);

			ASSERT_LE(0, find_region(self->topology, agent->node, pool, &region))
			TH_LOG("node %#x lacks grain %d", agent->node, pool->grain);
			compare_region(_metadata, pool, &region);
			ASSERT_TRUE(__test_passed(_metadata))
			TH_LOG("node %#x, grain %d", agent->node, pool->grain);
		}
	}
}

TEST_F(both, offer_the_same_grains)
{
	for_each_agent(agent) {
		struct berth_region_info region = INFO(region);

		for (int i = 0; !berth_topology_region(self->topology, agent->node, i, &region);
		     i++) {
			/* ROCr keeps these two to itself. */
			if (region.heap == BERTH_HEAP_GDS || region.heap == BERTH_HEAP_SCRATCH)
				continue;
			if (region.grain == BERTH_GRAIN_EXTENDED_FINE && !rocr.recent)
				continue;
			EXPECT_NE(NULL, rocr_pool(agent,
						  region.heap == BERTH_HEAP_LDS ? 0 : region.grain))
			TH_LOG("node %#x, heap %d, grain %d", agent->node, region.heap,
			       region.grain);
		}
	}
}

static enum berth_link link_type(hsa_amd_link_info_type_t type)
{
	if (type == HSA_AMD_LINK_INFO_TYPE_PCIE)
		return BERTH_LINK_PCIE;
	return type == HSA_AMD_LINK_INFO_TYPE_XGMI ? BERTH_LINK_XGMI : BERTH_LINK_CPU;
}

static void compare_link(struct __test_metadata *_metadata, const struct rocr_agent *from,
			 const struct rocr_pool *pool, const struct berth_link_info *link)
{
	static const enum berth_reach reaches[] = {
		[HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED] = BERTH_REACH_NEVER,
		[HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT] = BERTH_REACH_ALWAYS,
		[HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT] = BERTH_REACH_ON_REQUEST,
	};
	hsa_amd_memory_pool_link_info_t hop;
	uint32_t hops;

	EXPECT_EQ(reaches[rocr_access(from, pool)], link->reach);
	if (link->reach == BERTH_REACH_NEVER)
		return;
	ASSERT_EQ(0, hsa(amd_agent_memory_pool_get_info)(
			     from->handle, pool->handle,
			     HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS, &hops));
	EXPECT_EQ(hops, link->hops);
	if (hops != 1)
		return;
	ASSERT_EQ(0, hsa(amd_agent_memory_pool_get_info)(from->handle, pool->handle,
							 HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO,
							 &hop));
	EXPECT_EQ(link_type(hop.link_type), link->type);
	EXPECT_EQ(hop.numa_distance, or_zero(link->weight));
	EXPECT_EQ(hop.min_bandwidth, or_zero(link->min_bandwidth));
	EXPECT_EQ(hop.max_bandwidth, or_zero(link->max_bandwidth));
}

static void compare_links_to(struct __test_metadata *_metadata,
			     const struct berth_topology *topology, const struct rocr_agent *owner,
			     const struct rocr_pool *pool)
{
	struct berth_region_info region = INFO(region);
	int index = find_region(topology, owner->node, pool, &region);

	if (region.grain == BERTH_GRAIN_EXTENDED_FINE && !region.flags)
		return;
	for_each_agent(from) {
		struct berth_link_info link = INFO(link);

		if (!is_here(topology, from))
			continue;
		ASSERT_OK(berth_topology_link(topology, from->node, owner->node, index, &link));
		compare_link(_metadata, from, pool, &link);
		ASSERT_TRUE(__test_passed(_metadata))
		TH_LOG("from node %#x to %#x, grain %d", from->node, owner->node, pool->grain);
	}
}

TEST_F(both, agree_on_access_and_links_from_every_node_to_every_pool)
{
	for_each_agent(owner) {
		if (!is_here(self->topology, owner))
			continue;
		for_each_pool(pool, owner)
			compare_links_to(_metadata, self->topology, owner, pool);
	}
}

FIXTURE(visible){};

FIXTURE_VARIANT(visible)
{
	const char *list;
};

FIXTURE_VARIANT_ADD(visible, reordered){ "1,0" };
FIXTURE_VARIANT_ADD(visible, empty){ "" };
FIXTURE_VARIANT_ADD(visible, repeated){ "1,1,0" };
FIXTURE_VARIANT_ADD(visible, bad){ "1,x,0" };
FIXTURE_VARIANT_ADD(visible, too_high){ "0,999,1" };
FIXTURE_VARIANT_ADD(visible, spaces){ " 1 , 0" };
FIXTURE_VARIANT_ADD(visible, by_id){ "GPU-3C6EF372,0" };

FIXTURE_SETUP(visible)
{
	REQUIRE_ROCR(true);
	setenv("ROCR_VISIBLE_DEVICES", variant->list, 1);
	ASSERT_EQ(HSA_STATUS_SUCCESS, rocr_start());
}

FIXTURE_TEARDOWN(visible)
{
}

TEST_F(visible, picks_the_same_gpus_in_the_same_order)
{
	struct berth_topology *topology;

	ASSERT_OK(berth_topology_open(NULL, &topology));
	ASSERT_EQ(rocr.gpu_count, count_gpus(topology));
	for_each_gpu(gpu) {
		struct berth_node_info info = INFO(node);

		ASSERT_OK(berth_topology_find(topology, BERTH_AMD(gpu - rocr.gpus), &info));
		EXPECT_STREQ(pci_of(gpu), info.pci);
	}
	berth_topology_close(topology);
}

TEST_HARNESS_MAIN
