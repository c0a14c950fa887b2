// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lib/backend.h"
#include "lib/node.h"

#define NODE_INDEX_MAX BERTH_NODE_INDEX(-1)

/* Weak, so that a build may leave a back end out. */
#pragma weak kfd_backend
#pragma weak cuda_backend
#pragma weak hip_backend

static const struct {
	const char *prefix;
	const struct backend *backend;
} kinds[] = {
	[BERTH_KIND_CPU] = { "cpu", &host_backend },
	[BERTH_KIND_AMD] = { "amd", &kfd_backend },
	[BERTH_KIND_CUDA] = { "cuda", &cuda_backend },
	[BERTH_KIND_HIP] = { "hip", &hip_backend },
};

static bool kind_valid(int kind)
{
	return kind > 0 && (size_t)kind < ARRAY_SIZE(kinds);
}

static int fail_not_a_node(int node)
{
	return fail(
		-EINVAL,
		"%d is not a node; use BERTH_CPU(n), BERTH_AMD(n), BERTH_CUDA(n) or BERTH_HIP(n)",
		node);
}

const struct backend *backend_of_kind(int kind)
{
	return kind_valid(kind) ? kinds[kind].backend : NULL;
}

struct short_text node_text(int node)
{
	struct short_text text;

	if (kind_valid(BERTH_NODE_KIND(node)))
		snprintf(text.s, sizeof(text.s), "%s%d", kinds[BERTH_NODE_KIND(node)].prefix,
			 BERTH_NODE_INDEX(node));
	else
		snprintf(text.s, sizeof(text.s), "node %d", node);
	return text;
}

int node_open(int node, const struct backend **backend)
{
	if (!kind_valid(BERTH_NODE_KIND(node)))
		return fail_not_a_node(node);
	*backend = backend_of_kind(BERTH_NODE_KIND(node));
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

int berth_node_parse(const char *name, int *node)
{
	if (!name || !node)
		return fail(-EINVAL, "berth_node_parse needs a name and a place for the node");
	for (int kind = 1; kind_valid(kind); kind++) {
		size_t length = strlen(kinds[kind].prefix);
		unsigned long index;
		char *end;

		if (strncasecmp(name, kinds[kind].prefix, length) ||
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
		"\"%.64s\" is not a node name; write cpu0, amd0, cuda0 or hip0 (\"berth topo\" lists them)",
		name);
}

int berth_node_name(int node, char *buf, size_t size)
{
	struct short_text text = node_text(node);

	if (!kind_valid(BERTH_NODE_KIND(node)))
		return fail_not_a_node(node);
	if (!buf || strlen(text.s) >= size)
		return fail(-ERANGE, "%s does not fit the buffer; give BERTH_NODE_NAME_MAX bytes",
			    text.s);
	memcpy(buf, text.s, strlen(text.s) + 1);
	return 0;
}
