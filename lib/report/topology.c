// SPDX-License-Identifier: MIT
/* The public questions about the machine. */
#include "lib/base/call.h"
#include "lib/base/handle.h"
#include "lib/base/sized.h"
#include "lib/driver/backend.h"
#include "lib/driver/node.h"
#include "lib/driver/topology-tables.h"
#include "numa/numa.h"

static struct handle_table topology_handles;

static int refuse_handle(const struct berth_topology *handle)
{
	return fail(-EINVAL, "the topology is %s; get one from berth_topology_open",
		    handle ? "closed, or never was one" : "NULL");
}

DEFINE_CALL(berth_topology_open, const char *, root, struct berth_topology **, result)
{
	struct berth_topology *handle;
	struct topology *topology;
	int ret;

	if (!result)
		return fail(-EINVAL, "berth_topology_open needs a place for the topology");
	ret = topology_scan(root, 0, &topology);
	if (ret)
		return ret;
	handle = handle_add(&topology_handles, topology);
	if (!handle) {
		topology_free(topology);
		return fail_no_metadata();
	}
	*result = handle;
	return 0;
}

void berth_topology_close(struct berth_topology *handle)
{
	struct topology *topology = handle_remove(&topology_handles, handle);

	if (topology)
		topology_free(topology);
}

static int find_node(const struct berth_topology *handle, int node,
		     const struct topology_node **entry)
{
	const struct topology *topology = handle_find(&topology_handles, handle);

	if (!topology)
		return refuse_handle(handle);
	*entry = topology_node_of(topology, node);
	if (!*entry)
		return fail(-ENODEV, "%s is not in this topology; \"berth topo\" lists its nodes",
			    node_text(node).s);
	return 0;
}

static int find_region(const struct berth_topology *handle, int node, size_t index,
		       const struct berth_region_info **region)
{
	const struct topology_node *entry;
	int ret = find_node(handle, node, &entry);

	if (ret)
		return ret;
	if (index >= entry->regions.count)
		return fail(-ENOENT, "%s has %zu regions, so none at index %zu", node_text(node).s,
			    entry->regions.count, index);
	*region = entry->regions.items[index];
	return 0;
}

size_t berth_topology_count(const struct berth_topology *handle)
{
	const struct topology *topology = handle_find(&topology_handles, handle);

	return topology ? topology->nodes.count : 0;
}

DEFINE_CALL(berth_topology_node, const struct berth_topology *, handle, size_t, index,
	    struct berth_node_info *, info)
{
	const struct topology *topology = handle_find(&topology_handles, handle);

	if (!topology)
		return refuse_handle(handle);
	if (index >= topology->nodes.count)
		return fail(-ENOENT, "the topology has %zu nodes, so none at index %zu",
			    topology->nodes.count, index);
	return sized_out(info, topology_node_at(topology, index));
}

DEFINE_CALL(berth_topology_find, const struct berth_topology *, handle, int, node,
	    struct berth_node_info *, info)
{
	const struct topology_node *entry;
	int ret = find_node(handle, node, &entry);

	return ret ? ret : sized_out(info, &entry->info);
}

DEFINE_CALL(berth_topology_region, const struct berth_topology *, handle, int, node, size_t, index,
	    struct berth_region_info *, info)
{
	const struct berth_region_info *region;
	int ret = find_region(handle, node, index, &region);

	return ret ? ret : sized_out(info, region);
}

DEFINE_CALL(berth_topology_link, const struct berth_topology *, handle, int, from, int, node,
	    size_t, index, struct berth_link_info *, info)
{
	struct berth_link_info answer = topology_no_link;
	const struct berth_region_info *region;
	const struct topology_node *entry;
	const struct topology_link *link;
	int ret = find_node(handle, from, &entry);

	if (!ret)
		ret = find_region(handle, node, index, &region);
	if (ret)
		return ret;
	link = topology_link_of(handle_find(&topology_handles, handle), from, node);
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

const char *berth_topology_note(const struct berth_topology *handle, size_t index)
{
	const struct topology *topology = handle_find(&topology_handles, handle);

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
