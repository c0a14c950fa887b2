// SPDX-License-Identifier: MIT
/* berth ps, for people. */
#include <string.h>

#include "tools/group.h"
#include "tools/table.h"

static const char *const pool_headings[] = { ">PID",  "COMMAND", "POOL",   "NODE",  "DEVICE",
					     "STATE", "AUTO",	 ">PINS",  ">HELD", ">RAM",
					     ">DISK", ">SLEEPS", ">WAKES", NULL };

/* "3 in 12.5 ms" */
static struct label count_and_time(uint64_t count, uint64_t ns)
{
	double ms = (double)ns / 1e6;

	if (!count)
		return format_label("0");
	if (ms < 999.5)
		return format_label("%s in %.*f ms", human_count(count).s, ms < 99.95, ms);
	return format_label("%s in %.1f s", human_count(count).s, ms / 1000);
}

/* A NUMA node is its own identity, which would only repeat the NODE column. */
static const char *gpu_identity(int node, const char *device)
{
	return BERTH_NODE_KIND(node) == BERTH_KIND_CPU ? NULL : device;
}

static void add_member(struct text_table *table, const struct berth_group_member_info *member)
{
	table_add(table, format_label("%d", member->pid).s);
	table_add(table, member->command);
}

static void add_pool(struct text_table *table, const struct berth_group_pool_info *pool)
{
	bool usual = pool->memory == BERTH_MEMORY_DEVICE ||
		     BERTH_NODE_KIND(pool->node) == BERTH_KIND_CPU;

	table_add(table, pool->name);
	table_add(table, format_label("%s%s%s", node_label(pool->node).s, usual ? "" : ":",
				      usual ? "" : memory_names[pool->memory])
				 .s);
	table_add(table, gpu_identity(pool->node, pool->device));
	table_add(table, state_name(pool->state));
	table_add(table, pool->evict_flags & BERTH_EVICT_AUTO ? "yes" : "no");
	table_add(table, human_count(pool->pins).s);
	table_add(table, human_size(pool->held_bytes).s);
	table_add(table, human_size(pool->ram_bytes).s);
	table_add(table, human_size(pool->disk_bytes).s);
	table_add(table, count_and_time(pool->evictions, pool->evict_ns).s);
	table_add(table, count_and_time(pool->restores, pool->restore_ns).s);
}

/* The row of a member that shows no pool has only the reason, under STATE. */
static void add_no_pool(struct text_table *table, const char *reason)
{
	for (const char *const *heading = pool_headings + 2; *heading; heading++)
		table_add(table, strcmp(*heading, "STATE") ? NULL : reason);
}

static void print_pools(const struct group_view *group)
{
	struct text_table table = { pool_headings };
	size_t next = 0;

	for (size_t i = 0; i < group->member_count; i++) {
		const struct berth_group_member_info *member = &group->members[i];
		size_t first = next;

		for (; next < group->pool_count && group->pools[next].pid == member->pid; next++) {
			add_member(&table, member);
			add_pool(&table, &group->pools[next]);
		}
		if (next == first) {
			add_member(&table, member);
			add_no_pool(&table, is_silent(member) ? "stopped or hung" : "no pools");
		}
	}
	table_print_below(&table);
}

static void print_devices(const struct group_view *group)
{
	static const char *const headings[] = {
		"NODE", "DEVICE", "MEMORY", ">HELD", ">LIMIT", NULL
	};
	struct text_table table = { headings };

	for (size_t i = 0; i < group->device_count; i++) {
		const struct berth_group_device_info *device = &group->devices[i];

		table_add(&table, node_label(device->node).s);
		table_add(&table, gpu_identity(device->node, device->device));
		table_add(&table, memory_names[device->memory]);
		table_add(&table, human_size(device->held_bytes).s);
		table_add(&table, device->limit ? human_size(device->limit).s : "none");
	}
	table_print_below(&table);
}

void ps_print_table(const struct group_view *group)
{
	printf("group %s: %zu member%s, %zu pool%s\n", group->name, group->member_count,
	       plural(group->member_count), group->pool_count, plural(group->pool_count));
	print_pools(group);
	print_devices(group);
}
