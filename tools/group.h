/* SPDX-License-Identifier: MIT */
/* A group as it was at one time, read into arrays, and what the commands on groups share. */
#ifndef TOOLS_GROUP_H
#define TOOLS_GROUP_H

#include "tools/cli.h"

#define DEFAULT_GROUP "default"
#define GROUP_HELP "the group; the default is $BERTH_GROUP, else \"" DEFAULT_GROUP "\"\n"

struct group_view {
	struct berth_group_snapshot *snapshot;
	char *name;
	struct berth_group_member_info
		*members; /* In the snapshot's order, by which the others index it. */
	size_t *by_pid;	  /* Their indices. */
	struct berth_group_pool_info *pools;
	struct berth_group_device_info *devices;
	struct berth_group_waiter_info *waiters;
	size_t member_count, pool_count, device_count, waiter_count;
};

/* Replaces a NULL *@name with $BERTH_GROUP, else with @fallback. This returns the exit code. */
int group_choose(const char **name, const char *fallback);

/* Pools come in the order of @by_pid, and each member's oldest first. It returns the exit code. */
int group_open(struct group_view *group, const char *name);
void group_close(struct group_view *group);

static inline bool is_silent(const struct berth_group_member_info *member)
{
	return member->flags & BERTH_MEMBER_SILENT;
}

/* Ends with NULL. */
extern const char *const state_names[];
const char *state_name(enum berth_evict_state state);

/* NULL if the pool's program does not say. */
const char *activity_name(enum berth_activity activity);

/* Whether @waiter waits for the room that @pool holds. */
bool waits_for(const struct berth_group_waiter_info *waiter,
	       const struct berth_group_pool_info *pool);

/* A size on a node, as typed: bytes, or a share of all that the node has. */
struct node_size {
	int node;
	int memory;
	uint64_t bytes;
	double percent;
};

/* Both return the exit code. The second turns a share into bytes, by asking the driver. */
int node_size_parse(struct node_size *size, const char *node, const char *text);
int node_size_resolve(struct node_size *size);

extern const struct command room_command;

/* The three forms of "berth ps". With @listed the JSON is an array of groups, and not one. */
void ps_print_table(const struct group_view *groups, size_t count);
void ps_print_json(const struct group_view *groups, size_t count, bool listed);
void ps_print_prometheus(const struct group_view *groups, size_t count);

#endif
