// SPDX-License-Identifier: MIT
#include "tools/json.h"
#include "tools/machine.h"

struct flag_name {
	uint64_t flag;
	const char *name;
};

static const struct flag_name gpu_flags[] = {
	{ BERTH_NODE_LARGE_BAR, "large_bar" },	     { BERTH_NODE_APU, "apu" },
	{ BERTH_NODE_FULL_PROFILE, "full_profile" }, { BERTH_NODE_XNACK, "xnack" },
	{ BERTH_NODE_SRAMECC, "sramecc" },	     { 0 },
};

static const struct flag_name pool_flags[] = {
	{ BERTH_POOL_STRICT, "strict" },
	{ BERTH_POOL_DEDICATED, "dedicated" },
	{ BERTH_POOL_EXPORTABLE, "exportable" },
	{ BERTH_POOL_EXECUTABLE, "executable" },
	{ BERTH_POOL_CONTIGUOUS, "contiguous" },
	{ BERTH_POOL_UNCACHED, "uncached" },
	{ BERTH_POOL_RDMA, "rdma" },
	{ 0 },
};

static void add_flags(struct json_object *parent, const char *key, uint64_t flags,
		      const struct flag_name *names)
{
	struct json_object *array = json_add_array(parent, key);

	for (; names->flag; names++)
		if (flags & names->flag)
			json_add_text(array, NULL, names->name);
}

/* As a string: most readers of JSON round a number past 2^53. */
static void add_id(struct json_object *parent, const char *key, uint64_t id)
{
	json_add_text(parent, key, id == BERTH_UNKNOWN ? NULL : number_label(id).s);
}

static void add_region(struct json_object *object, const struct berth_region_info *region)
{
	json_add_text(object, "heap", heap_name(region->heap));
	json_add_text(object, "memory", memory_names[region->memory]);
	json_add_text(object, "grain", grain_name(region->grain));
	json_add_bool(object, "allocatable", region->flags & BERTH_REGION_ALLOCATABLE);
	add_flags(object, "pool_flags", region->pool_flags, pool_flags);
	json_add_text(object, "base",
		      region->base == BERTH_UNKNOWN ?
			      NULL :
			      format_label("0x%llx", (unsigned long long)region->base).s);
	json_add_number(object, "physical_size", region->physical_size);
	json_add_number(object, "virtual_size", region->virtual_size);
	json_add_number(object, "max_alloc", region->max_alloc);
	json_add_number(object, "granule", region->granule);
	json_add_number(object, "alignment", region->alignment);
	json_add_number(object, "bus_width", region->bus_width);
	json_add_number(object, "clock_mhz", region->clock_mhz);
}

static void add_link(struct json_object *object, const struct machine_view *machine, size_t from,
		     size_t to)
{
	struct berth_link_info link = machine_link(machine, from, to, 0);
	struct json_object *reach;

	json_add_node(object, "to", machine->nodes[to].node);
	json_add_text(object, "type", link_name(link.type));
	json_add_number(object, "hops", link.hops);
	json_add_number(object, "weight", link.weight);
	json_add_number(object, "min_bandwidth", link.min_bandwidth);
	json_add_number(object, "max_bandwidth", link.max_bandwidth);
	reach = json_add_array(object, "reach");
	for (size_t i = 0; i < machine->nodes[to].region_count; i++)
		json_add_text(reach, NULL, reach_name(machine_link(machine, from, to, i).reach));
}

static void add_node(struct json_object *object, const struct machine_view *machine, size_t index)
{
	const struct berth_node_info *node = &machine->nodes[index];
	struct json_object *array;

	json_add_node(object, "name", node->node);
	json_add_number(object, "memory_bytes", node->memory_bytes);
	json_add_number(object, "free_bytes", node->free_bytes);
	json_add_node(object, "near", node->near);
	if (is_cpu(node)) {
		json_add_text(object, "cpus", node->cpus);
		json_add_bool(object, "allowed", node->flags & BERTH_NODE_ALLOWED);
	} else {
		json_add_text(object, "target", node->target);
		json_add_text(object, "product", node->product);
		json_add_text(object, "pci", node->pci);
		json_add_number(object, "driver_id", node->driver_id);
		add_id(object, "unique_id", node->unique_id);
		add_id(object, "hive_id", node->hive_id);
		for (const struct flag_name *name = gpu_flags; name->flag; name++)
			json_add_bool(object, name->name, node->flags & name->flag);
	}
	json_add_number(object, "bandwidth", node->bandwidth);
	json_add_number(object, "latency", node->latency);
	array = json_add_array(object, "regions");
	for (size_t i = 0; i < node->region_count; i++) {
		struct berth_region_info region = machine_region(machine, index, i);

		add_region(json_add_object(array, NULL), &region);
	}
	array = json_add_array(object, "links");
	for (size_t to = 0; to < machine->count; to++)
		add_link(json_add_object(array, NULL), machine, index, to);
}

void topo_print_json(const struct machine_view *machine)
{
	struct json_object *root = json_new(), *array;
	const char *note;

	json_add_text(root, "root", machine->root);
	array = json_add_array(root, "nodes");
	for (size_t i = 0; i < machine->count; i++)
		add_node(json_add_object(array, NULL), machine, i);
	array = json_add_array(root, "notes");
	for (size_t i = 0; (note = berth_topology_note(machine->topology, i)); i++)
		json_add_text(array, NULL, note);
	json_print(root);
}
