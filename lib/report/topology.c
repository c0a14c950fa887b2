// SPDX-License-Identifier: MIT
#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "lib/driver/backend.h"
#include "lib/driver/node.h"
#include "lib/driver/topology-tables.h"
#include "numa/numa.h"

const struct berth_link_info topology_no_link = {
	.sz = sizeof(topology_no_link),
	.reach = BERTH_REACH_NEVER,
	.type = BERTH_LINK_NONE,
	.hops = BERTH_UNKNOWN,
	.weight = BERTH_UNKNOWN,
	.min_bandwidth = BERTH_UNKNOWN,
	.max_bandwidth = BERTH_UNKNOWN,
};

#define fail_no_topology() fail(-EINVAL, "the topology is NULL; get one from berth_topology_open")

static int find_node(const struct berth_topology *topology, int node,
		     const struct topology_node **entry)
{
	if (!topology)
		return fail_no_topology();
	*entry = topology_node_of(topology, node);
	if (!*entry)
		return fail(-ENODEV, "%s is not in this topology; \"berth topo\" lists its nodes",
			    node_text(node).s);
	return 0;
}

static int find_region(const struct berth_topology *topology, int node, size_t index,
		       const struct berth_region_info **region)
{
	const struct topology_node *entry;
	int ret = find_node(topology, node, &entry);

	if (ret)
		return ret;
	if (index >= entry->regions.count)
		return fail(-ENOENT, "%s has %zu regions, so none at index %zu", node_text(node).s,
			    entry->regions.count, index);
	*region = entry->regions.items[index];
	return 0;
}

size_t berth_topology_count(const struct berth_topology *topology)
{
	return topology ? topology->nodes.count : 0;
}

DEFINE_CALL(berth_topology_node, const struct berth_topology *, topology, size_t, index,
	    struct berth_node_info *, info)
{
	const struct topology_node *entry;

	if (!topology)
		return fail_no_topology();
	if (index >= topology->nodes.count)
		return fail(-ENOENT, "the topology has %zu nodes, so none at index %zu",
			    topology->nodes.count, index);
	entry = topology->nodes.items[index];
	return sized_out(info, &entry->info);
}

DEFINE_CALL(berth_topology_find, const struct berth_topology *, topology, int, node,
	    struct berth_node_info *, info)
{
	const struct topology_node *entry;
	int ret = find_node(topology, node, &entry);

	return ret ? ret : sized_out(info, &entry->info);
}

DEFINE_CALL(berth_topology_region, const struct berth_topology *, topology, int, node, size_t,
	    index, struct berth_region_info *, info)
{
	const struct berth_region_info *region;
	int ret = find_region(topology, node, index, &region);

	return ret ? ret : sized_out(info, region);
}

DEFINE_CALL(berth_topology_link, const struct berth_topology *, topology, int, from, int, node,
	    size_t, index, struct berth_link_info *, info)
{
	struct berth_link_info answer = topology_no_link;
	const struct berth_region_info *region;
	const struct topology_node *entry;
	const struct topology_link *link;
	int ret = find_node(topology, from, &entry);

	if (!ret)
		ret = find_region(topology, node, index, &region);
	if (ret)
		return ret;
	link = topology_link_of(topology, from, node);
	if (link) {
		answer = link->info;
		if (link->denied & 1U << region->grain ||
		    (from != node && !(region->flags & BERTH_REGION_ALLOCATABLE)))
			answer.reach = BERTH_REACH_NEVER;
	} else if (from == node) {
		answer.reach = BERTH_REACH_ALWAYS;
		answer.type = BERTH_LINK_LOCAL;
		answer.hops = 0;
	}
	return sized_out(info, &answer);
}

const char *berth_topology_note(const struct berth_topology *topology, size_t index)
{
	return topology && index < topology->notes.count ? topology->notes.items[index] : NULL;
}

DEFINE_CALL(berth_node_near, int, node, int *, numa_node)
{
	if (!numa_node)
		return fail(-EINVAL, "berth_node_near needs a place for the NUMA node");
	return node ? host_near_node(node, numa_node) : host_local_node(numa_node);
}

DEFINE_CALL(berth_node_available, int, node, uint64_t *, free_bytes, uint64_t *, total_bytes)
{
	const struct backend *backend;
	uint64_t free_now, total;
	int ret = node_open(node, &backend);

	if (ret)
		return ret;
	if (!backend->available)
		return fail(-EOPNOTSUPP, "the driver of %s does not tell its free memory",
			    node_text(node).s);
	ret = backend->available(node, &free_now, &total);
	if (!ret && free_bytes)
		*free_bytes = free_now;
	if (!ret && total_bytes)
		*total_bytes = total;
	return ret;
}
