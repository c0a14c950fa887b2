// SPDX-License-Identifier: MIT
/* The host's part of a topology. */
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/driver/topology.h"
#include "numa/host.h"

static const char *cpus_text(struct topology *topology, const struct idset *cpus)
{
	size_t size = idset_format(cpus, NULL, 0) + 1;
	char *list = malloc(size);
	const char *text;

	if (!list)
		return NULL;
	idset_format(cpus, list, size);
	text = topology_text(topology, "%s", list);
	free(list);
	return text;
}

static int add_regions(struct topology *topology, int node, uint64_t bytes, bool live)
{
	static const enum berth_grain grains[] = { BERTH_GRAIN_FINE, BERTH_GRAIN_KERNARG,
						   BERTH_GRAIN_COARSE };

	for (size_t i = 0; i < ARRAY_SIZE(grains); i++) {
		struct berth_region_info *region = topology_add_region(topology, node);

		if (!region)
			return fail_no_metadata();
		region->heap = BERTH_HEAP_SYSTEM;
		region->memory = BERTH_MEMORY_HOST;
		region->grain = grains[i];
		region->flags = BERTH_REGION_ALLOCATABLE;
		region->pool_flags = HOST_POOL_FLAGS;
		region->physical_size = region->max_alloc = bytes;
		if (live)
			region->granule = region->alignment = page_size();
	}
	return 0;
}

static int add_links(struct topology *topology, const struct host_machine *machine,
		     const struct host_node *from)
{
	for (size_t i = 0; i < machine->count; i++) {
		const struct host_node *to = &machine->nodes[i];
		struct berth_link_info *link;

		link = topology_add_link(topology, BERTH_CPU(from->id), BERTH_CPU(to->id));
		if (!link)
			return fail_no_metadata();
		link->reach = BERTH_REACH_ALWAYS;
		link->type = to == from ? BERTH_LINK_LOCAL : BERTH_LINK_CPU;
		if (to == from)
			link->hops = 0;
		if (from->distances)
			link->weight = from->distances[i];
	}
	return 0;
}

static int add_node(struct topology *topology, const struct host_machine *machine,
		    const struct host_node *node, const struct idset *allowed, bool live)
{
	struct berth_node_info *info = topology_add_node(topology, BERTH_CPU(node->id));
	int near = machine_nearest(machine, node->id, &machine->with_memory);

	if (!info)
		return fail_no_metadata();
	if (near == node->id || (near >= 0 && node->distances))
		info->near = BERTH_CPU(near);
	if (idset_has(allowed, node->id))
		info->flags |= BERTH_NODE_ALLOWED;
	info->memory_bytes = node->memory_bytes;
	info->free_bytes = node->free_bytes;
	info->bandwidth = node->bandwidth;
	info->latency = node->latency;
	if (node->cpus_known) {
		info->cpus = cpus_text(topology, &node->cpus);
		if (!info->cpus)
			return fail_no_metadata();
	}
	return near == node->id ? add_regions(topology, info->node, node->memory_bytes, live) : 0;
}

static int find_allowed(const struct host_machine *machine, const char *root, struct idset *allowed)
{
	int ret;

	if (!root) {
		cpuset_allowed(machine, allowed);
		return 0;
	}
	ret = cpuset_read(root, allowed);
	if (ret == -ENOMEM)
		return fail_no_metadata();
	if (ret)
		*allowed = machine->ids;
	idset_and(allowed, &machine->with_memory);
	return 0;
}

int host_scan(struct topology *topology, const char *root)
{
	struct host_machine *machine;
	struct idset allowed;
	int ret = machine_read(root, topology, &machine);

	if (ret)
		return ret;
	ret = find_allowed(machine, root, &allowed);
	for (size_t i = 0; i < machine->count && !ret; i++)
		ret = add_node(topology, machine, &machine->nodes[i], &allowed, !root);
	for (size_t i = 0; i < machine->count && !ret; i++)
		ret = add_links(topology, machine, &machine->nodes[i]);
	machine_free(machine);
	return ret;
}
