/* SPDX-License-Identifier: MIT */
/* A topology, read into arrays, and the words for what is in it. */
#ifndef TOOLS_MACHINE_H
#define TOOLS_MACHINE_H

#include "tools/cli.h"

struct machine_view {
	struct berth_topology *topology;
	const char *root; /* NULL: this machine */
	struct berth_node_info *nodes;
	size_t count;
};

/* Returns the exit code, having reported a failure. */
int machine_open(struct machine_view *machine, const char *root);
void machine_close(struct machine_view *machine);

/* Nodes are given by their place in @machine->nodes. */
struct berth_region_info machine_region(const struct machine_view *machine, size_t node,
					size_t region);
/* Region 0 is a node's own main memory. With no such region or no path: BERTH_LINK_NONE. */
struct berth_link_info machine_link(const struct machine_view *machine, size_t from, size_t to,
				    size_t region);

static inline bool is_cpu(const struct berth_node_info *node)
{
	return BERTH_NODE_KIND(node->node) == BERTH_KIND_CPU;
}

/* A flag for each node, all clear. The caller frees them. */
bool *machine_new_marks(const struct machine_view *machine);
/* "cpu0, amd0-3, amd6" for the nodes that @chosen marks. The caller frees it. */
char *machine_node_list(const struct machine_view *machine, const bool *chosen);
/* From 1, in order of appearance; 0 for a node in no hive. */
size_t machine_hive(const struct machine_view *machine, size_t node);

/* "" if unknown. */
struct label size_label(uint64_t bytes);
struct label number_label(uint64_t number);

const char *heap_name(enum berth_heap heap);
const char *grain_name(enum berth_grain grain);
const char *reach_name(enum berth_reach reach);
const char *link_name(enum berth_link link);

/* The three forms of "berth topo". */
void topo_print_table(const struct machine_view *machine);
void topo_print_json(const struct machine_view *machine);
void topo_draw(const struct machine_view *machine, FILE *out);

#endif
