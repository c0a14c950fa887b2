// SPDX-License-Identifier: MIT
/* Spreads a block over NUMA nodes, and shows where its pages really went: placement [NODES] */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <berth.h>

#define SIZE (32 << 20)
#define MAX_NODES 256

static void check(int ret)
{
	if (ret) {
		fprintf(stderr, "placement: %s\n", berth_last_error());
		exit(1);
	}
}

int main(int argc, char **argv)
{
	int nodes[MAX_NODES];
	struct berth_placement placement = { .sz = sizeof(placement),
					     .policy = BERTH_POLICY_INTERLEAVE,
					     .flags = BERTH_PLACE_POPULATE,
					     .nodes = nodes,
					     .node_count = MAX_NODES };
	struct berth_pool_opts opts = { .sz = sizeof(opts), .placement = &placement };
	struct berth_pages_info pages[2 * MAX_NODES] = { { .sz = sizeof(pages[0]) } };
	struct berth_placement_info got = { .sz = sizeof(got) };
	size_t count = sizeof(pages) / sizeof(pages[0]);
	struct berth_pool *pool;
	void *block;

	check(berth_nodes_parse(argc > 1 ? argv[1] : "all", nodes, &placement.node_count));
	check(berth_pool_create(&opts, &pool));
	check(berth_alloc(pool, SIZE, 0, &block));

	check(berth_where(block, SIZE, pages, &count));
	for (size_t i = 0; i < count; i++) {
		char name[BERTH_NODE_NAME_MAX] = "unknown";

		if (pages[i].node)
			check(berth_node_name(pages[i].node, name, sizeof(name)));
		printf("%s: %" PRIu64 " KiB in pages of %zu KiB\n", name, pages[i].bytes >> 10,
		       pages[i].page_size >> 10);
	}
	check(berth_pool_placement(pool, &got));
	if (got.flags)
		printf("not as asked: %s\n", got.reason);
	check(berth_pool_destroy(pool));
	return 0;
}
