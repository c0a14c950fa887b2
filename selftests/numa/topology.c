// SPDX-License-Identifier: MIT
/* The topology calls on this machine. The captures script has other machines. */
#include <sys/sysinfo.h>

#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

FIXTURE(topology)
{
	struct berth_topology *topology;
	struct berth_node_info node;
	struct berth_region_info region;
	struct berth_link_info link;
	int local;
};

FIXTURE_SETUP(topology)
{
	self->node.sz = sizeof(self->node);
	self->region.sz = sizeof(self->region);
	self->link.sz = sizeof(self->link);
	ASSERT_OK(berth_topology_open(NULL, &self->topology));
	ASSERT_OK(berth_node_near(0, &self->local));
}

FIXTURE_TEARDOWN(topology)
{
	berth_topology_close(self->topology);
}

TEST_F(topology, nodes_ascend_and_hold_all_memory)
{
	uint64_t total = 0, free_bytes, node_total;
	struct sysinfo info;
	int last = 0;

	for (size_t i = 0; i < berth_topology_count(self->topology); i++) {
		ASSERT_OK(berth_topology_node(self->topology, i, &self->node));
		ASSERT_GT(self->node.node, last);
		last = self->node.node;
		if (BERTH_NODE_KIND(last) != BERTH_KIND_CPU)
			continue;
		ASSERT_OK(berth_node_available(last, &free_bytes, &node_total));
		ASSERT_EQ(self->node.memory_bytes, node_total);
		ASSERT_LE(free_bytes, node_total);
		total += node_total;
	}
	ASSERT_EQ(0, sysinfo(&info));
	ASSERT_EQ((uint64_t)info.totalram * info.mem_unit, total);
}

TEST_F(topology, the_local_nodes_regions_can_be_allocated_from)
{
	ASSERT_OK(berth_topology_find(self->topology, self->local, &self->node));
	ASSERT_TRUE(self->node.flags & BERTH_NODE_ALLOWED);
	ASSERT_EQ(self->local, self->node.near);
	ASSERT_GT(self->node.region_count, 0);
	for (size_t i = 0; i < self->node.region_count; i++) {
		struct berth_pool_opts opts = { .sz = sizeof(opts), .node = self->local };
		struct berth_pool *pool;
		void *ptr;

		ASSERT_OK(berth_topology_link(self->topology, self->local, self->local, i,
					      &self->link));
		ASSERT_EQ(BERTH_REACH_ALWAYS, self->link.reach);
		ASSERT_EQ(BERTH_LINK_LOCAL, self->link.type);
		ASSERT_OK(berth_topology_region(self->topology, self->local, i, &self->region));
		opts.memory = self->region.memory;
		opts.grain = self->region.grain;
		opts.flags = self->region.pool_flags & ~BERTH_POOL_STRICT;
		ASSERT_OK(berth_pool_create(&opts, &pool));
		ASSERT_OK(berth_alloc(pool, 1, 0, &ptr));
		ASSERT_OK(berth_pool_destroy(pool));
	}
}

TEST_F(topology, bad_input)
{
	struct berth_topology *topology = self->topology, *other = NULL;
	int absent = BERTH_CPU(5000), node;

	ASSERT_FAILS(-ENOENT, berth_topology_open("/no/such/root", &other), "/no/such/root");
	ASSERT_EQ(-ENOENT, berth_topology_open("", &other));
	ASSERT_EQ(-ENOTDIR, berth_topology_open("/dev/null", &other));
	ASSERT_EQ(NULL, other);
	ASSERT_EQ(-EINVAL, berth_topology_open(NULL, NULL));
	ASSERT_EQ(-ENOENT,
		  berth_topology_node(topology, berth_topology_count(topology), &self->node));
	ASSERT_EQ(-EINVAL, berth_topology_node(topology, 0, NULL));
	ASSERT_EQ(-EINVAL, berth_topology_node(NULL, 0, &self->node));
	ASSERT_FAILS(-ENODEV, berth_topology_find(topology, absent, &self->node), "cpu5000");
	ASSERT_EQ(-ENOENT, berth_topology_region(topology, self->local, 99, &self->region));
	ASSERT_EQ(-ENODEV, berth_topology_link(topology, absent, self->local, 0, &self->link));
	ASSERT_EQ(NULL, berth_topology_note(topology, SIZE_MAX));
	ASSERT_EQ(0, berth_topology_count(NULL));
	berth_topology_close(NULL);
	ASSERT_FAILS(-ENODEV, berth_node_near(absent, &node), "cpu5000");
	ASSERT_EQ(-EINVAL, berth_node_near(self->local, NULL));
	ASSERT_EQ(-EINVAL, berth_node_available(3, NULL, NULL));
}

TEST_HARNESS_MAIN
