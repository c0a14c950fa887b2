// SPDX-License-Identifier: MIT
/* What berth_topology_open(), and so "berth topo", learns of the devices. */
#include "examples/backend/memfd.h"
#include "lib/driver/node.h"
#include "lib/driver/topology.h"

/* Whatever a back end leaves alone stays unknown. */
static int add_device(struct topology *topology, int node)
{
	struct berth_node_info *info = topology_add_node(topology, node);
	struct berth_region_info *region = topology_add_region(topology, node);

	if (!info || !region)
		return fail_no_metadata();
	info->product = "Simulated device";
	memfd_available(node, &info->free_bytes, &info->memory_bytes);

	region->heap = BERTH_HEAP_VRAM_PRIVATE;
	region->memory = BERTH_MEMORY_DEVICE;
	region->grain = BERTH_GRAIN_COARSE;
	region->flags = BERTH_REGION_ALLOCATABLE;
	region->physical_size = MEMFD_CAPACITY;
	region->granule = MEMFD_GRANULE;
	return 0;
}

/* A device reaches the host and its twin. No link leads back, since the CPU cannot reach it. */
static int add_links(struct topology *topology, int node)
{
	for (size_t i = 0; i < topology_count(topology); i++) {
		int other = topology_node_at(topology, i)->node;
		bool twin = other != node && BERTH_NODE_KIND(other) == BERTH_KIND_MEMFD;
		struct berth_link_info *link;

		if (!twin && !node_is_cpu(other))
			continue;
		link = topology_add_link(topology, node, other);
		if (!link)
			return fail_no_metadata();
		link->reach = BERTH_REACH_ON_REQUEST;
		link->type = twin ? BERTH_LINK_PEER : BERTH_LINK_PCIE;
	}
	return 0;
}

int memfd_scan(struct topology *topology, const char *root)
{
	int ret = 0;

	/* A captured tree describes another machine, which does not have these devices. */
	if (root)
		return 0;
	for (int i = 0; i < MEMFD_DEVICES && !ret; i++)
		ret = add_device(topology, MEMFD_NODE(i));
	for (int i = 0; i < MEMFD_DEVICES && !ret; i++)
		ret = add_links(topology, MEMFD_NODE(i));
	return ret;
}
