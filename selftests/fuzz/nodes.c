// SPDX-License-Identifier: MIT
/* Node names and node lists. */
#include "selftests/fuzz/fuzz.h"

static void check_round_trip(int node)
{
	char name[BERTH_NODE_NAME_MAX];
	int again;

	require(!berth_node_name(node, name, sizeof(name)));
	require(!berth_node_parse(name, &again) && again == node);
}

static void check_list(const char *text)
{
	size_t needed = 0, count;
	int *nodes;

	if (berth_nodes_parse(text, NULL, &needed) != -ERANGE)
		return;
	nodes = calloc(needed, sizeof(*nodes));
	count = needed;
	require(nodes && !berth_nodes_parse(text, nodes, &count) && count == needed);
	for (size_t i = 0; i < count; i++)
		check_round_trip(nodes[i]);
	free(nodes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = input_text(data, size);
	int node = 0, ret = berth_node_parse(text, &node);

	if (ret)
		require(ret == -EINVAL && !node);
	else
		check_round_trip(node);
	check_list(text);
	free(text);
	return 0;
}
