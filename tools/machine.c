// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "tools/machine.h"

int machine_open(struct machine_view *machine, const char *root)
{
	*machine = (struct machine_view){ .root = root };
	if (berth_topology_open(root, &machine->topology))
		return library_error();
	machine->count = berth_topology_count(machine->topology);
	machine->nodes = must_have(calloc(machine->count + 1, sizeof(*machine->nodes)));
	for (size_t i = 0; i < machine->count; i++) {
		machine->nodes[i].sz = sizeof(machine->nodes[i]);
		if (berth_topology_node(machine->topology, i, &machine->nodes[i])) {
			report("%s", berth_last_error());
			machine_close(machine);
			return EXIT_FAILURE;
		}
	}
	return 0;
}

void machine_close(struct machine_view *machine)
{
	berth_topology_close(machine->topology);
	free(machine->nodes);
}

struct berth_region_info machine_region(const struct machine_view *machine, size_t node,
					size_t region)
{
	struct berth_region_info info = { .sz = sizeof(info) };

	if (berth_topology_region(machine->topology, machine->nodes[node].node, region, &info))
		exit(library_error());
	return info;
}

struct berth_link_info machine_link(const struct machine_view *machine, size_t from, size_t to,
				    size_t region)
{
	struct berth_link_info link = { .sz = sizeof(link),
					.hops = BERTH_UNKNOWN,
					.weight = BERTH_UNKNOWN,
					.min_bandwidth = BERTH_UNKNOWN,
					.max_bandwidth = BERTH_UNKNOWN };

	if (region < machine->nodes[to].region_count &&
	    berth_topology_link(machine->topology, machine->nodes[from].node,
				machine->nodes[to].node, region, &link))
		exit(library_error());
	return link;
}

bool *machine_new_marks(const struct machine_view *machine)
{
	return must_have(calloc(machine->count + 1, sizeof(bool)));
}

char *machine_node_list(const struct machine_view *machine, const bool *chosen)
{
	char *list = must_have(calloc(machine->count + 1, BERTH_NODE_NAME_MAX + 2)), *end = list;
	const struct berth_node_info *nodes = machine->nodes;

	for (size_t i = 0; i < machine->count; i++) {
		size_t first = i;

		if (!chosen[i])
			continue;
		while (i + 1 < machine->count && chosen[i + 1] &&
		       nodes[i + 1].node == nodes[i].node + 1)
			i++;
		end += sprintf(end, "%s%s", end == list ? "" : ", ",
			       node_label(nodes[first].node).s);
		if (i > first)
			end += sprintf(end, "-%d", BERTH_NODE_INDEX(nodes[i].node));
	}
	return list;
}

static bool starts_hive(const struct machine_view *machine, size_t node)
{
	uint64_t hive = machine->nodes[node].hive_id;

	for (size_t i = 0; i < node; i++)
		if (machine->nodes[i].hive_id == hive)
			return false;
	return hive && hive != BERTH_UNKNOWN;
}

size_t machine_hive(const struct machine_view *machine, size_t node)
{
	size_t number = 0;

	for (size_t i = 0; i <= node; i++) {
		if (!starts_hive(machine, i))
			continue;
		number++;
		if (machine->nodes[i].hive_id == machine->nodes[node].hive_id)
			return number;
	}
	return 0;
}

struct label size_label(uint64_t bytes)
{
	return bytes == BERTH_UNKNOWN ? (struct label){ "" } : human_size(bytes);
}

struct label number_label(uint64_t number)
{
	return number == BERTH_UNKNOWN ? (struct label){ "" } : format_label("%" PRIu64, number);
}

#define NAME_IN(names, value) ((size_t)(value) < ARRAY_SIZE(names) ? (names)[value] : NULL)

const char *heap_name(enum berth_heap heap)
{
	static const char *const names[] = {
		[BERTH_HEAP_SYSTEM] = "system",
		[BERTH_HEAP_VRAM_PUBLIC] = "vram-public",
		[BERTH_HEAP_VRAM_PRIVATE] = "vram-private",
		[BERTH_HEAP_LDS] = "lds",
		[BERTH_HEAP_GDS] = "gds",
		[BERTH_HEAP_SCRATCH] = "scratch",
	};

	return NAME_IN(names, heap);
}

const char *grain_name(enum berth_grain grain)
{
	static const char *const names[] = {
		[BERTH_GRAIN_COARSE] = "coarse",
		[BERTH_GRAIN_FINE] = "fine",
		[BERTH_GRAIN_EXTENDED_FINE] = "extended-fine",
		[BERTH_GRAIN_KERNARG] = "kernarg",
	};

	return NAME_IN(names, grain);
}

const char *reach_name(enum berth_reach reach)
{
	static const char *const names[] = {
		[BERTH_REACH_NEVER] = "never",
		[BERTH_REACH_ON_REQUEST] = "on-request",
		[BERTH_REACH_ALWAYS] = "always",
	};

	return NAME_IN(names, reach);
}

const char *link_name(enum berth_link link)
{
	static const char *const names[] = {
		[BERTH_LINK_NONE] = "none", [BERTH_LINK_LOCAL] = "local",
		[BERTH_LINK_CPU] = "cpu",   [BERTH_LINK_PCIE] = "pcie",
		[BERTH_LINK_XGMI] = "xgmi", [BERTH_LINK_PEER] = "peer",
	};

	return NAME_IN(names, link);
}
