// SPDX-License-Identifier: MIT
/* The tables of "berth topo". Nodes that are alike share their rows, to keep 64 GPUs short. */
#include <string.h>

#include "tools/machine.h"
#include "tools/table.h"

static struct label rate_label(uint64_t megabytes)
{
	if (!megabytes || megabytes == BERTH_UNKNOWN)
		return (struct label){ "" };
	return format_label("%.4g GB/s", (double)megabytes / 1000);
}

static const char *remark_on(const struct berth_node_info *node)
{
	if (!is_cpu(node) && node->flags & BERTH_NODE_APU)
		return "APU";
	if (!is_cpu(node))
		return node->flags & BERTH_NODE_LARGE_BAR ? "large BAR" : "";
	if (!node->memory_bytes)
		return "no memory";
	return node->flags & BERTH_NODE_ALLOWED ? "" : "outside the cpuset";
}

static void print_nodes(const struct machine_view *machine)
{
	static const char *const headings[] = { "NODE",	      ">MEMORY", ">FREE", "NEAR",
						"CPUS",	      "TARGET",	 "PCI",	  ">HIVE",
						">BANDWIDTH", "PRODUCT", "NOTE",  NULL };
	struct text_table table = { headings };

	for (size_t i = 0; i < machine->count; i++) {
		const struct berth_node_info *node = &machine->nodes[i];

		table_add(&table, node_label(node->node).s);
		table_add(&table, size_label(node->memory_bytes).s);
		table_add(&table, size_label(node->free_bytes).s);
		table_add(&table,
			  node->near && node->near != node->node ? node_label(node->near).s : "");
		table_add(&table, is_cpu(node) && node->cpus && !*node->cpus ? "none" : node->cpus);
		table_add(&table, node->target);
		table_add(&table, node->pci);
		table_add(&table, number_label(machine_hive(machine, i) ?: BERTH_UNKNOWN).s);
		table_add(&table, rate_label(node->bandwidth).s);
		table_add(&table, node->product);
		table_add(&table, remark_on(node));
	}
	table_print(&table);
}

typedef bool alike_fn(const struct machine_view *machine, size_t from, size_t a, size_t b);

/*
 * Marks in @group the first node that is not @done and those that are @alike
 * it, and marks them done. Returns that node, or the count when none is left.
 */
static size_t next_group(const struct machine_view *machine, alike_fn *alike, size_t from,
			 bool *done, bool *group)
{
	size_t first = 0;

	while (first < machine->count && done[first])
		first++;
	for (size_t i = 0; i < machine->count; i++) {
		group[i] = !done[i] && (i == first || alike(machine, from, first, i));
		done[i] |= group[i];
	}
	return first;
}

static void add_node_list(struct text_table *table, const struct machine_view *machine,
			  const bool *chosen)
{
	char *list = machine_node_list(machine, chosen);

	table_add(table, list);
	free(list);
}

/* Whether they differ in nothing that the table shows, but for their grain. */
static bool same_memory(const struct berth_region_info *a, const struct berth_region_info *b)
{
	return a->heap == b->heap && a->memory == b->memory && a->flags == b->flags &&
	       a->granule == b->granule &&
	       !strcmp(size_label(a->physical_size).s, size_label(b->physical_size).s);
}

static bool same_regions(const struct machine_view *machine, size_t from __maybe_unused, size_t a,
			 size_t b)
{
	size_t count = machine->nodes[a].region_count;

	for (size_t i = 0; i < count && count == machine->nodes[b].region_count; i++) {
		struct berth_region_info x = machine_region(machine, a, i);
		struct berth_region_info y = machine_region(machine, b, i);

		if (!same_memory(&x, &y) || x.grain != y.grain)
			return false;
	}
	return count == machine->nodes[b].region_count;
}

/* One row for region @index and those after it that differ only in grain. Returns the next. */
static size_t add_regions(struct text_table *table, const struct machine_view *machine, size_t node,
			  size_t index)
{
	struct berth_region_info first = machine_region(machine, node, index);
	struct label grains = { "" };

	for (; index < machine->nodes[node].region_count; index++) {
		struct berth_region_info region = machine_region(machine, node, index);

		if (!same_memory(&first, &region))
			break;
		if (grain_name(region.grain))
			grains = format_label("%s%s%s", grains.s, *grains.s ? ", " : "",
					      grain_name(region.grain));
	}
	table_add(table, heap_name(first.heap));
	table_add(table, size_label(first.physical_size).s);
	table_add(table, first.granule ? size_label(first.granule).s : "");
	table_add(table, first.flags & BERTH_REGION_ALLOCATABLE ? memory_names[first.memory] : "");
	table_add(table, grains.s);
	return index;
}

static void print_regions(const struct machine_view *machine)
{
	static const char *const headings[] = { "REGIONS OF",  "HEAP",	">SIZE", ">GRANULE",
						"POOL MEMORY", "GRAIN", NULL };
	bool *done = machine_new_marks(machine), *group = machine_new_marks(machine);
	struct text_table table = { headings };
	size_t node;

	while ((node = next_group(machine, same_regions, 0, done, group)) < machine->count) {
		for (size_t i = 0; i < machine->nodes[node].region_count;) {
			if (i)
				table_add(&table, " ");
			else
				add_node_list(&table, machine, group);
			i = add_regions(&table, machine, node, i);
		}
	}
	table_print_below(&table);
	free(done);
	free(group);
}

static bool same_link(struct berth_link_info a, struct berth_link_info b)
{
	return a.type == b.type && a.reach == b.reach && a.hops == b.hops && a.weight == b.weight &&
	       a.max_bandwidth == b.max_bandwidth;
}

static bool same_way(const struct machine_view *machine, size_t from, size_t a, size_t b)
{
	return same_link(machine_link(machine, from, a, 0), machine_link(machine, from, b, 0));
}

/* Whether swapping the two would change no link. */
static bool are_twins(const struct machine_view *machine, size_t from __maybe_unused, size_t a,
		      size_t b)
{
	for (size_t other = 0; other < machine->count; other++) {
		size_t swapped = other == a ? b : other == b ? a : other;

		if (!same_link(machine_link(machine, a, other, 0),
			       machine_link(machine, b, swapped, 0)) ||
		    !same_link(machine_link(machine, other, a, 0),
			       machine_link(machine, swapped, b, 0)))
			return false;
	}
	return is_cpu(&machine->nodes[a]) == is_cpu(&machine->nodes[b]);
}

/* The links out of @from, which stands for its @twins. */
static void add_links(struct text_table *table, const struct machine_view *machine, size_t from,
		      const bool *twins)
{
	bool *done = machine_new_marks(machine), *group = machine_new_marks(machine);
	size_t to, rows = 0;

	done[from] = true;
	while ((to = next_group(machine, same_way, from, done, group)) < machine->count) {
		struct berth_link_info link = machine_link(machine, from, to, 0);

		if (link.type == BERTH_LINK_NONE && link.reach == BERTH_REACH_NEVER)
			continue;
		/* Seen from its twins, @from is at the far end too. */
		for (size_t i = 0; i < machine->count; i++)
			group[from] |= group[i] && twins[i];
		if (rows++)
			table_add(table, " ");
		else
			add_node_list(table, machine, twins);
		table_add(table, link_name(link.type));
		table_add(table, number_label(link.hops).s);
		table_add(table, number_label(link.weight).s);
		table_add(table, rate_label(link.max_bandwidth).s);
		table_add(table, reach_name(link.reach));
		add_node_list(table, machine, group);
	}
	free(done);
	free(group);
}

static void print_links(const struct machine_view *machine)
{
	static const char *const headings[] = { "LINKS FROM",	    "TYPE",	  ">HOPS",
						">WEIGHT",	    ">BANDWIDTH", "REACH",
						"TO THE MEMORY OF", NULL };
	bool *done = machine_new_marks(machine), *twins = machine_new_marks(machine);
	struct text_table table = { headings };
	size_t from;

	while ((from = next_group(machine, are_twins, 0, done, twins)) < machine->count)
		add_links(&table, machine, from, twins);
	table_print_below(&table);
	free(done);
	free(twins);
}

void topo_print_table(const struct machine_view *machine)
{
	const char *note;

	print_nodes(machine);
	print_regions(machine);
	print_links(machine);
	for (size_t i = 0; (note = berth_topology_note(machine->topology, i)); i++) {
		char *shown = must_have(printable(note));

		printf("%snote: %s\n", i ? "" : "\n", shown);
		free(shown);
	}
}
