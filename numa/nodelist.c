// SPDX-License-Identifier: MIT
/* numactl's node lists. libnuma's own parser prints its complaints. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "lib/base/call.h"
#include "lib/driver/node.h"
#include "numa/machine.h"

struct list_parser {
	const struct host_machine *machine;
	struct idset allowed;
	bool inverted, relative;
	int nodes[NODES_MAX]; /* distinct, in the order written */
	size_t count;
};

static int fail_syntax(const char *item)
{
	return fail(
		-EINVAL,
		"\"%.64s\" is not a node or a range; write a list like 0-3,5 or all, !1, +0-1, amd0",
		item);
}

static int append(struct list_parser *parser, int node)
{
	for (size_t i = 0; i < parser->count; i++) {
		if (parser->nodes[i] == node)
			return 0;
	}
	if (parser->count == NODES_MAX)
		return fail(-EINVAL, "the list has more than %d nodes", NODES_MAX);
	parser->nodes[parser->count++] = node;
	return 0;
}

static int append_all(struct list_parser *parser, const struct idset *ids)
{
	int ret = 0;

	idset_for_each(id, ids) {
		if (!ret)
			ret = append(parser, BERTH_CPU(id));
	}
	return ret;
}

/* Turns positions among the allowed nodes into ids. */
static int from_relative(const struct list_parser *parser, struct idset *range)
{
	struct idset ids = { 0 };
	int position = 0;

	idset_for_each(id, &parser->allowed) {
		if (idset_has(range, position++))
			idset_add(&ids, id);
	}
	if (idset_next(range, position) >= 0)
		return fail(-ENODEV, "+%s is past the %d nodes that the cpuset allows (%s)",
			    idset_text(range).s, position, idset_text(&parser->allowed).s);
	*range = ids;
	return 0;
}

/* Ids may be sparse, so only the ends of a range have to be there. */
static int from_absolute(const struct list_parser *parser, struct idset *range)
{
	int first = idset_next(range, 0);
	int ends[] = { BERTH_CPU(first), BERTH_CPU(first + idset_count(range) - 1) };

	idset_and(range, &parser->machine->ids);
	return nodes_open(ends, ARRAY_SIZE(ends));
}

static int parse_item(struct list_parser *parser, const char *item)
{
	struct idset range;
	int node, ret;

	if (!strcmp(item, "all"))
		return append_all(parser, &parser->allowed);
	if (isdigit((unsigned char)*item)) {
		if (!idset_parse_list(&range, item))
			return fail_syntax(item);
		ret = parser->relative ? from_relative(parser, &range) :
					 from_absolute(parser, &range);
		return ret ? ret : append_all(parser, &range);
	}
	if (parser->relative || berth_node_parse(item, &node))
		return fail_syntax(item);
	if (!node_is_cpu(node) && parser->inverted)
		return fail(-EINVAL, "only NUMA nodes can be left out with \"!\", not %s", item);
	ret = node_is_cpu(node) ? nodes_open(&node, 1) : 0;
	return ret ? ret : append(parser, node);
}

static int invert(struct list_parser *parser)
{
	struct idset named = { 0 }, others = { 0 };

	while (parser->count)
		idset_add(&named, BERTH_NODE_INDEX(parser->nodes[--parser->count]));
	idset_for_each(id, &parser->allowed) {
		if (!idset_has(&named, id))
			idset_add(&others, id);
	}
	if (idset_empty(&others))
		return fail(-EINVAL, "the list leaves out all of the allowed nodes, %s",
			    idset_text(&parser->allowed).s);
	return append_all(parser, &others);
}

static int parse(struct list_parser *parser, const char *list)
{
	int ret;

	parser->inverted = *list == '!';
	list += parser->inverted;
	parser->relative = *list == '+';
	list += parser->relative;
	do {
		size_t length = strcspn(list, ",");
		char item[32];

		if (length >= sizeof(item))
			return fail_syntax(list);
		snprintf(item, length + 1, "%s", list);
		ret = parse_item(parser, item);
		list += length;
	} while (!ret && *list++);
	return !ret && parser->inverted ? invert(parser) : ret;
}

DEFINE_CALL(berth_nodes_parse, const char *, list, int *, nodes, size_t *, count)
{
	struct list_parser parser = { 0 };
	size_t capacity;
	int ret;

	if (!list || !count || (*count && !nodes))
		return fail(-EINVAL,
			    "berth_nodes_parse needs a list, an array and the array's length");
	ret = machine_get(&parser.machine);
	if (ret)
		return ret;
	cpuset_allowed(parser.machine, &parser.allowed);
	ret = parse(&parser, list);
	if (ret)
		return ret;
	capacity = *count;
	*count = parser.count;
	if (parser.count > capacity)
		return fail(-ERANGE, "the list has %zu nodes; give room for that many, not %zu",
			    parser.count, capacity);
	for (size_t i = 0; i < parser.count; i++)
		nodes[i] = parser.nodes[i];
	return 0;
}
