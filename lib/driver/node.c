// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/base/call.h"
#include "lib/driver/backend.h"
#include "lib/driver/node.h"

#define NODE_INDEX_MAX BERTH_NODE_INDEX(-1)

#define KIND_PREFIX(KIND, prefix, unused) [BERTH_KIND_##KIND] = #prefix,
#define KIND_MACRO(KIND, prefix, unused) ", BERTH_" #KIND "(n)"
#define KIND_EXAMPLE(KIND, prefix, unused) ", " #prefix "0"
/* The kinds as a list for a message, without the comma before the first. */
#define KIND_LIST(form) (&(FOR_EACH_NODE_KIND(form, ))[2])

static const char *const prefixes[NR_NODE_KINDS] = { FOR_EACH_NODE_KIND(KIND_PREFIX, ) };

static int fail_not_a_node(int node)
{
	return fail(-EINVAL, "%d is not a node; use one of %s", node, KIND_LIST(KIND_MACRO));
}

struct short_text node_text(int node)
{
	struct short_text text;

	if (kind_is_valid(BERTH_NODE_KIND(node)))
		snprintf(text.s, sizeof(text.s), "%s%d", prefixes[BERTH_NODE_KIND(node)],
			 BERTH_NODE_INDEX(node));
	else
		snprintf(text.s, sizeof(text.s), "node %d", node);
	return text;
}

int node_open(int node, const struct backend **backend)
{
	if (!kind_is_valid(BERTH_NODE_KIND(node)))
		return fail_not_a_node(node);
	*backend = backend_of_node(node);
	if (!*backend)
		return fail(-ENODEV, "%s: this Berth was built without that back end; rebuild it",
			    node_text(node).s);
	return (*backend)->open(node);
}

int nodes_open(const int *nodes, size_t count)
{
	const struct backend *backend;
	int ret = 0;

	if (count && !nodes)
		return fail(-EINVAL, "the array of %zu nodes is NULL", count);
	for (size_t i = 0; i < count && !ret; i++)
		ret = node_open(nodes[i], &backend);
	return ret;
}

DEFINE_CALL(berth_node_parse, const char *, name, int *, node)
{
	if (!name || !node)
		return fail(-EINVAL, "berth_node_parse needs a name and a place for the node");
	for (int kind = 1; kind_is_valid(kind); kind++) {
		size_t length = strlen(prefixes[kind]);
		unsigned long index;
		char *end;

		if (strncasecmp(name, prefixes[kind], length) ||
		    !isdigit((unsigned char)name[length]))
			continue;
		index = strtoul(name + length, &end, 10);
		if (*end || index > NODE_INDEX_MAX)
			break;
		*node = BERTH_NODE(kind, index);
		return 0;
	}
	return fail(
		-EINVAL,
		"\"%.64s\" is not a node name; write %s or the like (\"berth topo\" lists them)",
		name, KIND_LIST(KIND_EXAMPLE));
}

DEFINE_CALL(berth_node_name, int, node, char *, buf, size_t, size)
{
	struct short_text text = node_text(node);

	if (!kind_is_valid(BERTH_NODE_KIND(node)))
		return fail_not_a_node(node);
	if (!buf || strlen(text.s) >= size)
		return fail(-ERANGE, "%s does not fit the buffer; give BERTH_NODE_NAME_MAX bytes",
			    text.s);
	memcpy(buf, text.s, strlen(text.s) + 1);
	return 0;
}
