// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/driver/backend.h"
#include "lib/driver/nodeset.h"

bool nodeset_has(const struct nodeset *set, int node)
{
	for (size_t i = 0; i < set->count; i++)
		if (nodes_alike(set->nodes[i], node))
			return true;
	return false;
}

int nodeset_add(struct nodeset *set, int node)
{
	size_t i;
	int *nodes;

	if (nodeset_has(set, node))
		return 0;
	nodes = reallocarray(set->nodes, set->count + 1, sizeof(*nodes));
	if (!nodes)
		return fail_no_metadata();
	for (i = set->count++; i && nodes[i - 1] > node; i--)
		nodes[i] = nodes[i - 1];
	nodes[i] = node;
	set->nodes = nodes;
	return 0;
}

int nodeset_add_all(struct nodeset *set, const int *nodes, size_t count)
{
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++)
		ret = nodeset_add(set, nodes[i]);
	return ret;
}

void nodeset_remove(struct nodeset *set, int node)
{
	size_t kept = 0;

	for (size_t i = 0; i < set->count; i++)
		if (!nodes_alike(set->nodes[i], node))
			set->nodes[kept++] = set->nodes[i];
	set->count = kept;
}

void nodeset_clear(struct nodeset *set)
{
	free(set->nodes);
	*set = (struct nodeset){ 0 };
}

struct nodeset nodeset_of_kind(const struct nodeset *set, int kind)
{
	struct nodeset part = { 0 };

	for (size_t i = 0; i < set->count; i++)
		if (BERTH_NODE_KIND(set->nodes[i]) == kind && !part.count++)
			part.nodes = &set->nodes[i];
	return part;
}

int nodeset_drain(const struct nodeset *set)
{
	int ret = 0;

	for (size_t i = 0; i < set->count && !ret; i++) {
		const struct backend *backend = backend_of_node(set->nodes[i]);

		if (backend->drain)
			ret = backend->drain(set->nodes[i]);
	}
	return ret;
}
