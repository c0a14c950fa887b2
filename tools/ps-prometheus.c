// SPDX-License-Identifier: MIT
/* berth ps --prometheus. The format wants all samples of a metric together, after its heading. */
#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#include "tools/group.h"

#define NS_PER_SECOND UINT64_C(1000000000)
#define FIELD(name) offsetof(struct berth_group_pool_info, name)

/* A metric that is one uint64_t of struct berth_group_pool_info. */
struct pool_metric {
	const char *name;
	const char *type;
	const char *help;
	size_t offset;
	bool in_ns; /* Prometheus counts time in seconds. */
};

static const struct pool_metric pool_metrics[] = {
	{ "pool_held_bytes", "gauge", "Memory that the pool holds on its node.",
	  FIELD(held_bytes) },
	{ "pool_ram_bytes", "gauge", "The pool's backup in RAM.", FIELD(ram_bytes) },
	{ "pool_disk_bytes", "gauge", "The pool's backup on disk.", FIELD(disk_bytes) },
	{ "pool_pins", "gauge", "Pins on the pool.", FIELD(pins) },
	{ "pool_evictions_total", "counter", "Sleeps of the pool.", FIELD(evictions) },
	{ "pool_evict_seconds_total", "counter", "Time spent going to sleep.", FIELD(evict_ns),
	  true },
	{ "pool_restores_total", "counter", "Wakes of the pool.", FIELD(restores) },
	{ "pool_restore_seconds_total", "counter", "Time spent waking.", FIELD(restore_ns), true },
};

static void print_heading(const char *name, const char *type, const char *help)
{
	printf("# HELP berth_%s %s\n# TYPE berth_%s %s\n", name, help, name, type);
}

/* The value is spelled as in the other outputs, and then escaped as the format asks. */
static void print_label(const char *key, const char *value)
{
	char *shown = must_have(printable(value));

	printf(",%s=\"", key);
	for (const char *at = shown; *at; at++) {
		if (*at == '"' || *at == '\\')
			putchar('\\');
		putchar(*at);
	}
	putchar('"');
	free(shown);
}

/* The library admits no character in a group's name that would need escaping. */
static void begin_sample(const struct group_view *group, const char *name)
{
	printf("berth_%s{group=\"%s\"", name, group->name);
}

/* The number keeps the series of two pools apart if they have one name. */
static void begin_pool_sample(const struct group_view *group, const char *name,
			      const struct berth_group_pool_info *pool)
{
	begin_sample(group, name);
	printf(",pid=\"%d\",number=\"%" PRIu32 "\"", pool->pid, pool->number);
	print_label("pool", pool->name);
	print_label("node", node_label(pool->node).s);
	print_label("device", pool->device);
	print_label("memory", memory_names[pool->memory]);
}

static void print_pool_metric(const struct group_view *group, const struct pool_metric *metric)
{
	for (size_t i = 0; i < group->pool_count; i++) {
		uint64_t value;

		memcpy(&value, (const char *)&group->pools[i] + metric->offset, sizeof(value));
		begin_pool_sample(group, metric->name, &group->pools[i]);
		if (metric->in_ns)
			printf("} %" PRIu64 ".%09" PRIu64 "\n", value / NS_PER_SECOND,
			       value % NS_PER_SECOND);
		else
			printf("} %" PRIu64 "\n", value);
	}
}

static void print_states(const struct group_view *group)
{
	for (size_t i = 0; i < group->pool_count; i++) {
		for (unsigned int state = 0; state_names[state]; state++) {
			begin_pool_sample(group, "pool_state", &group->pools[i]);
			print_label("state", state_names[state]);
			printf("} %d\n", group->pools[i].state == state);
		}
	}
}

static void print_members(const struct group_view *group)
{
	for (size_t i = 0; i < group->member_count; i++) {
		begin_sample(group, "member_up");
		printf(",pid=\"%d\"", group->members[group->by_pid[i]].pid);
		print_label("command", group->members[group->by_pid[i]].command);
		printf("} %d\n", !is_silent(&group->members[group->by_pid[i]]));
	}
}

static void print_device_sample(const struct group_view *group, const char *name,
				const struct berth_group_device_info *device, uint64_t value)
{
	begin_sample(group, name);
	print_label("device", device->device);
	print_label("memory", memory_names[device->memory]);
	printf("} %" PRIu64 "\n", value);
}

static void print_held(const struct group_view *group)
{
	for (size_t i = 0; i < group->device_count; i++)
		print_device_sample(group, "device_held_bytes", &group->devices[i],
				    group->devices[i].held_bytes);
}

static void print_limits(const struct group_view *group)
{
	for (size_t i = 0; i < group->device_count; i++)
		if (group->devices[i].limit)
			print_device_sample(group, "device_limit_bytes", &group->devices[i],
					    group->devices[i].limit);
}

static void print_waiters(const struct group_view *group)
{
	begin_sample(group, "waiters");
	printf("} %zu\n", group->waiter_count);
}

void ps_print_prometheus(const struct group_view *groups, size_t count)
{
	static const struct {
		const char *name, *help;
		void (*print)(const struct group_view *group);
	} gauges[] = {
		{ "member_up", "1 if the process answers, 0 if it is stopped or hung.",
		  print_members },
		{ "pool_state", "1 for the state that the pool is in, else 0.", print_states },
		{ "device_held_bytes", "Memory that the members hold together.", print_held },
		{ "device_limit_bytes", "The group's limit, where one is set.", print_limits },
		{ "waiters", "Calls that wait for room.", print_waiters },
	};

	for (size_t i = 0; i < ARRAY_SIZE(gauges); i++) {
		print_heading(gauges[i].name, "gauge", gauges[i].help);
		for (size_t j = 0; j < count; j++)
			gauges[i].print(&groups[j]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(pool_metrics); i++) {
		print_heading(pool_metrics[i].name, pool_metrics[i].type, pool_metrics[i].help);
		for (size_t j = 0; j < count; j++)
			print_pool_metric(&groups[j], &pool_metrics[i]);
	}
}
