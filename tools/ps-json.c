// SPDX-License-Identifier: MIT
/* berth ps --json */
#include "tools/group.h"
#include "tools/json.h"

static void add_member(struct json_object *object, const struct berth_group_member_info *member)
{
	json_add_number(object, "pid", member->pid);
	json_add_text(object, "command", member->command);
	json_add_bool(object, "silent", is_silent(member));
}

static void add_pool(struct json_object *object, const struct berth_group_pool_info *pool)
{
	json_add_number(object, "pid", pool->pid);
	json_add_number(object, "number", pool->number);
	json_add_text(object, "name", pool->name);
	json_add_node(object, "node", pool->node);
	json_add_text(object, "device", pool->device);
	json_add_text(object, "memory", memory_names[pool->memory]);
	json_add_text(object, "state", state_name(pool->state));
	json_add_bool(object, "auto", pool->evict_flags & BERTH_EVICT_AUTO);
	json_add_signed(object, "priority", pool->priority);
	json_add_number(object, "pins", pool->pins);
	json_add_number(object, "held_bytes", pool->held_bytes);
	json_add_number(object, "ram_bytes", pool->ram_bytes);
	json_add_number(object, "disk_bytes", pool->disk_bytes);
	json_add_number(object, "evictions", pool->evictions);
	json_add_seconds(object, "evict_seconds", (double)pool->evict_ns / 1e9);
	json_add_number(object, "restores", pool->restores);
	json_add_seconds(object, "restore_seconds", (double)pool->restore_ns / 1e9);
	json_add_number(object, "absent_bytes", pool->absent_bytes);
	json_add_text(object, "activity", activity_name(pool->activity));
	json_add_number(object, "fixed_bytes", pool->fixed_bytes);
	json_add_seconds(object, "waited_seconds", (double)pool->waited_ns / 1e9);
	json_add_text(object, "note", *pool->note ? pool->note : NULL);
}

static void add_device(struct json_object *object, const struct berth_group_device_info *device)
{
	json_add_text(object, "device", device->device);
	json_add_node(object, "node", device->node);
	json_add_text(object, "memory", memory_names[device->memory]);
	json_add_number(object, "held_bytes", device->held_bytes);
	json_add_number(object, "limit_bytes", device->limit ? device->limit : BERTH_UNKNOWN);
}

static void add_waiter(struct json_object *object, const struct group_view *group,
		       const struct berth_group_waiter_info *waiter)
{
	static const char *const causes[] = { "queue", "pins", "fixed" };
	struct json_object *array;

	json_add_number(object, "pid", waiter->pid);
	json_add_text(object, "pool", waiter->pool);
	json_add_node(object, "node", waiter->node);
	json_add_text(object, "device", waiter->device);
	json_add_text(object, "memory", memory_names[waiter->memory]);
	json_add_number(object, "lacking_bytes", waiter->bytes);
	json_add_seconds(object, "waited_seconds", (double)waiter->waited_ns / 1e9);
	json_add_text(object, "cause", causes[waiter->cause]);
	array = json_add_array(object, "waits_for");
	for (size_t i = 0; i < group->pool_count; i++) {
		struct json_object *holder;

		if (!waits_for(waiter, &group->pools[i]))
			continue;
		holder = json_add_object(array, NULL);
		json_add_number(holder, "pid", group->pools[i].pid);
		json_add_number(holder, "number", group->pools[i].number);
		json_add_text(holder, "name", group->pools[i].name);
	}
}

static void add_group(struct json_object *root, const struct group_view *group)
{
	struct json_object *array;

	json_add_text(root, "group", group->name);
	array = json_add_array(root, "members");
	for (size_t i = 0; i < group->member_count; i++)
		add_member(json_add_object(array, NULL), &group->members[group->by_pid[i]]);
	array = json_add_array(root, "pools");
	for (size_t i = 0; i < group->pool_count; i++)
		add_pool(json_add_object(array, NULL), &group->pools[i]);
	array = json_add_array(root, "devices");
	for (size_t i = 0; i < group->device_count; i++)
		add_device(json_add_object(array, NULL), &group->devices[i]);
	array = json_add_array(root, "waiters");
	for (size_t i = 0; i < group->waiter_count; i++)
		add_waiter(json_add_object(array, NULL), group, &group->waiters[i]);
}

void ps_print_json(const struct group_view *groups, size_t count, bool listed)
{
	struct json_object *root = json_new(),
			   *array = listed ? json_add_array(root, "groups") : NULL;

	for (size_t i = 0; i < count; i++)
		add_group(listed ? json_add_object(array, NULL) : root, &groups[i]);
	json_print(root);
}
