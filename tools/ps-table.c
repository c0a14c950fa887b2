// SPDX-License-Identifier: MIT
/* berth ps, for people. */
#include <string.h>

#include "tools/group.h"
#include "tools/table.h"

static const char *const pool_headings[] = { ">PID",	"COMMAND", "POOL",  "NODE",    "DEVICE",
					     "STATE",	"PROGRAM", "AUTO",  ">PINS",   ">HELD",
					     ">FIXED",	">RAM",	   ">DISK", ">SLEEPS", ">WAKES",
					     ">WAITED", NULL };

/* "12.5 ms" */
static struct label duration(uint64_t ns)
{
	double ms = (double)ns / 1e6;

	if (ms < 999.5)
		return format_label("%.*f ms", ms < 99.95, ms);
	return format_label("%.1f s", ms / 1000);
}

/* "3 in 12.5 ms" */
static struct label count_and_time(uint64_t count, uint64_t ns)
{
	if (!count)
		return format_label("0");
	return format_label("%s in %s", human_count(count).s, duration(ns).s);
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
	table_add(table, activity_name(pool->activity));
	table_add(table, pool->evict_flags & BERTH_EVICT_AUTO ? "yes" : "no");
	table_add(table, human_count(pool->pins).s);
	table_add(table, human_size(pool->held_bytes).s);
	table_add(table, pool->activity ? human_size(pool->fixed_bytes).s : NULL);
	table_add(table, human_size(pool->ram_bytes).s);
	table_add(table, human_size(pool->disk_bytes).s);
	table_add(table, count_and_time(pool->evictions, pool->evict_ns).s);
	table_add(table, count_and_time(pool->restores, pool->restore_ns).s);
	table_add(table, pool->activity ? duration(pool->waited_ns).s : NULL);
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
		const struct berth_group_member_info *member = &group->members[group->by_pid[i]];
		size_t first = next;

		for (; next < group->pool_count && group->pools[next].member == group->by_pid[i];
		     next++) {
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

static void print_notes(const struct group_view *group)
{
	static const char *const headings[] = { ">PID", "POOL", "NOTE", NULL };
	struct text_table table = { headings };

	for (size_t i = 0; i < group->pool_count; i++) {
		const struct berth_group_pool_info *pool = &group->pools[i];

		if (!*pool->note)
			continue;
		table_add(&table, format_label("%d", pool->pid).s);
		table_add(&table, pool->name);
		table_add(&table, pool->note);
	}
	table_print_below(&table);
}

/* "8822 chat, 8829 embed". The caller frees it. */
static char *name_awaited(const struct group_view *group,
			  const struct berth_group_waiter_info *waiter)
{
	const char *comma = "";
	char *text = NULL;
	size_t size;
	FILE *stream = must_have(open_memstream(&text, &size));

	for (size_t i = 0; i < group->pool_count; i++) {
		if (!waits_for(waiter, &group->pools[i]))
			continue;
		fprintf(stream, "%s%d %s", comma, group->pools[i].pid, group->pools[i].name);
		comma = ", ";
	}
	for (size_t i = 0; waiter->cause == BERTH_WAIT_FIXED && i < group->member_count; i++) {
		if (!is_silent(&group->members[i]))
			continue;
		fprintf(stream, "%s%d (stopped or hung)", comma, group->members[i].pid);
		comma = ", ";
	}
	if (!*comma)
		fputs(waiter->cause == BERTH_WAIT_FIXED ? "memory that cannot sleep" : "its turn",
		      stream);
	fclose(stream);
	return must_have(text);
}

static void print_waiters(const struct group_view *group)
{
	static const char *const headings[] = { ">PID",	  "COMMAND", "POOL",	  "NODE",
						">LACKS", ">WAITED", "WAITS FOR", NULL };
	struct text_table table = { headings };

	for (size_t i = 0; i < group->waiter_count; i++) {
		const struct berth_group_waiter_info *waiter = &group->waiters[i];
		char *awaited = name_awaited(group, waiter);

		add_member(&table, &group->members[waiter->member]);
		table_add(&table, waiter->pool);
		table_add(&table, node_label(waiter->node).s);
		table_add(&table, human_size(waiter->bytes).s);
		table_add(&table, duration(waiter->waited_ns).s);
		table_add(&table, awaited);
		free(awaited);
	}
	table_print_below(&table);
}

void ps_print_table(const struct group_view *groups, size_t count)
{
	if (!count)
		puts("no groups");
	for (size_t i = 0; i < count; i++) {
		const struct group_view *group = &groups[i];

		printf("%sgroup %s: %zu member%s, %zu pool%s\n", i ? "\n" : "", group->name,
		       group->member_count, plural(group->member_count), group->pool_count,
		       plural(group->pool_count));
		print_pools(group);
		print_notes(group);
		print_waiters(group);
		print_devices(group);
	}
}
