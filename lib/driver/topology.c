// SPDX-License-Identifier: MIT
/* Collects what each back end's scan() finds. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "lib/driver/backend.h"
#include "lib/driver/node.h"
#include "lib/driver/topology-tables.h"

const struct berth_link_info topology_no_link = {
	.sz = sizeof(topology_no_link),
	.reach = BERTH_REACH_NEVER,
	.type = BERTH_LINK_NONE,
	.hops = BERTH_UNKNOWN,
	.weight = BERTH_UNKNOWN,
	.min_bandwidth = BERTH_UNKNOWN,
	.max_bandwidth = BERTH_UNKNOWN,
};

/* Takes @item, which may be NULL. Returns it, or frees it and returns NULL. */
static void *table_add(struct table *table, void *item)
{
	if (item && (!table->count || is_power_of_2(table->count))) {
		void **larger =
			reallocarray(table->items, max_size(1, 2 * table->count), sizeof(item));

		if (!larger) {
			free(item);
			return NULL;
		}
		table->items = larger;
	}
	if (item)
		table->items[table->count++] = item;
	return item;
}

static void table_free(struct table *table)
{
	for (size_t i = 0; i < table->count; i++)
		free(table->items[i]);
	free(table->items);
}

static void table_sort(struct table *table, int (*compare)(const void *, const void *))
{
	if (table->count)
		qsort(table->items, table->count, sizeof(*table->items), compare);
}

struct topology_node *topology_node_of(const struct topology *topology, int node)
{
	for (size_t i = 0; i < topology->nodes.count; i++) {
		struct topology_node *entry = topology->nodes.items[i];

		if (entry->info.node == node)
			return entry;
	}
	return NULL;
}

struct berth_node_info *topology_find_node(const struct topology *topology, int node)
{
	struct topology_node *entry = topology_node_of(topology, node);

	return entry ? &entry->info : NULL;
}

size_t topology_count(const struct topology *topology)
{
	return topology->nodes.count;
}

struct berth_node_info *topology_node_at(const struct topology *topology, size_t index)
{
	struct topology_node *entry = topology->nodes.items[index];

	return &entry->info;
}

struct berth_region_info *topology_region_at(const struct topology *topology, int node,
					     size_t index)
{
	struct topology_node *entry = topology_node_of(topology, node);

	return entry && index < entry->regions.count ? entry->regions.items[index] : NULL;
}

struct berth_node_info *topology_add_node(struct topology *topology, int node)
{
	struct topology_node *entry = topology_node_of(topology, node);

	if (entry)
		return &entry->info;
	entry = table_add(&topology->nodes, calloc(1, sizeof(*entry)));
	if (!entry)
		return NULL;
	entry->info = (struct berth_node_info){
		.sz = sizeof(entry->info),
		.node = node,
		.memory_bytes = BERTH_UNKNOWN,
		.free_bytes = BERTH_UNKNOWN,
		.driver_id = BERTH_UNKNOWN,
		.unique_id = BERTH_UNKNOWN,
		.hive_id = BERTH_UNKNOWN,
		.bandwidth = BERTH_UNKNOWN,
		.latency = BERTH_UNKNOWN,
	};
	return &entry->info;
}

struct berth_region_info *topology_add_region(struct topology *topology, int node)
{
	struct topology_node *entry = topology_node_of(topology, node);
	struct berth_region_info *region;

	region = entry ? table_add(&entry->regions, malloc(sizeof(*region))) : NULL;
	if (!region)
		return NULL;
	entry->info.region_count = entry->regions.count;
	*region = (struct berth_region_info){
		.sz = sizeof(*region),
		.node = node,
		.base = BERTH_UNKNOWN,
		.physical_size = BERTH_UNKNOWN,
		.virtual_size = BERTH_UNKNOWN,
		.max_alloc = BERTH_UNKNOWN,
		.granule = BERTH_UNKNOWN,
		.alignment = BERTH_UNKNOWN,
		.bus_width = BERTH_UNKNOWN,
		.clock_mhz = BERTH_UNKNOWN,
	};
	return region;
}

struct berth_link_info *topology_add_link(struct topology *topology, int from, int to)
{
	struct topology_link *link = table_add(&topology->links, malloc(sizeof(*link)));

	if (!link)
		return NULL;
	*link = (struct topology_link){ .from = from, .to = to, .serial = topology->links.count };
	link->info = topology_no_link;
	return &link->info;
}

void topology_link_deny(struct berth_link_info *link, enum berth_grain grain)
{
	container_of(link, struct topology_link, info)->denied |= 1U << grain;
}

__printf(2, 0) static char *add_text(struct table *table, const char *fmt, va_list args)
{
	char *text;

	return vasprintf(&text, fmt, args) < 0 ? NULL : table_add(table, text);
}

const char *topology_text(struct topology *topology, const char *fmt, ...)
{
	const char *text;
	va_list args;

	va_start(args, fmt);
	text = add_text(&topology->texts, fmt, args);
	va_end(args);
	return text;
}

void topology_note(struct topology *topology, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (!add_text(&topology->notes, fmt, args))
		topology->lost_note = true;
	va_end(args);
}

static int compare_nodes(const void *a, const void *b)
{
	const struct topology_node *x = *(void *const *)a, *y = *(void *const *)b;

	return x->info.node - y->info.node;
}

static int link_order(const struct topology_link *link, int from, int to)
{
	return link->from != from ? link->from - from : link->to - to;
}

static int compare_links(const void *a, const void *b)
{
	const struct topology_link *x = *(void *const *)a, *y = *(void *const *)b;
	int order = link_order(x, y->from, y->to);

	return order ? order : (x->serial > y->serial) - (x->serial < y->serial);
}

const struct topology_link *topology_link_of(const struct topology *topology, int from, int to)
{
	size_t low = 0, high = topology->links.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (link_order(topology->links.items[middle], from, to) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low || link_order(topology->links.items[low - 1], from, to))
		return NULL;
	return topology->links.items[low - 1];
}

/* A driver names the node that a GPU hangs from, which may have no memory. */
static void settle_near(struct topology *topology)
{
	for (size_t i = 0; i < topology->nodes.count; i++) {
		struct topology_node *entry = topology->nodes.items[i];
		const struct berth_node_info *home = topology_find_node(topology, entry->info.near);

		if (home && !home->memory_bytes)
			entry->info.near = home->near;
	}
}

static int scan_all(struct topology *topology, const char *root, int only)
{
	for (int kind = BERTH_KIND_CPU; kind < NR_NODE_KINDS; kind++) {
		const struct backend *backend = backend_of_kind(kind);
		int ret;

		if (!backend || !backend->scan || (only && kind != only && kind != BERTH_KIND_CPU))
			continue;
		ret = backend->scan(topology, root);
		if (ret && (ret == -ENOMEM || kind == BERTH_KIND_CPU))
			return ret;
		/* One broken driver does not hide the rest of the machine. */
		if (ret)
			topology_note(topology, "%s: %s", backend->name, berth_last_error());
	}
	return topology->lost_note ? fail_no_metadata() : 0;
}

static int check_root(const char *root)
{
	char path[PATH_MAX];
	struct stat status;
	int err = ENAMETOOLONG;

	if (snprintf(path, sizeof(path), "%s/sys/", root) < PATH_MAX)
		err = !*root ? ENOENT : stat(path, &status) ? errno : 0;
	if (!err)
		return 0;
	return fail(-err, "\"%.256s/sys\": %s; a captured root is a folder that holds sys", root,
		    errno_text(err).s);
}

int topology_scan(const char *root, int only, struct topology **result)
{
	struct topology *topology;
	int ret = root ? check_root(root) : 0;

	if (ret)
		return ret;
	topology = calloc(1, sizeof(*topology));
	if (!topology)
		return fail_no_metadata();
	ret = scan_all(topology, root, only);
	if (ret) {
		topology_free(topology);
		return ret;
	}
	settle_near(topology);
	table_sort(&topology->nodes, compare_nodes);
	table_sort(&topology->links, compare_links);
	*result = topology;
	return 0;
}

void topology_free(struct topology *topology)
{
	for (size_t i = 0; i < topology->nodes.count; i++) {
		struct topology_node *entry = topology->nodes.items[i];

		table_free(&entry->regions);
	}
	table_free(&topology->nodes);
	table_free(&topology->links);
	table_free(&topology->texts);
	table_free(&topology->notes);
	free(topology);
}
