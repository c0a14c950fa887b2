/* SPDX-License-Identifier: MIT */
/* A group as it was at one time, read into arrays, and what the commands on groups share. */
#ifndef TOOLS_GROUP_H
#define TOOLS_GROUP_H

#include "tools/cli.h"

struct group_view {
	struct berth_group_snapshot *snapshot;
	const char *name;
	struct berth_group_member_info *members;
	struct berth_group_pool_info *pools;
	struct berth_group_device_info *devices;
	size_t member_count, pool_count, device_count;
};

/* Replaces a NULL *@name with $BERTH_GROUP. This and the next return the exit code. */
int group_choose(const char **name);

/* Members come in the order of their process ids, and each one's pools oldest first. */
int group_open(struct group_view *group, const char *name);
void group_close(struct group_view *group);

static inline bool is_silent(const struct berth_group_member_info *member)
{
	return member->flags & BERTH_MEMBER_SILENT;
}

/* Ends with NULL. */
extern const char *const state_names[];
const char *state_name(enum berth_evict_state state);

/* The three forms of "berth ps". */
void ps_print_table(const struct group_view *group);
void ps_print_json(const struct group_view *group);
void ps_print_prometheus(const struct group_view *group);

#endif
