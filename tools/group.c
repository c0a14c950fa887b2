// SPDX-License-Identifier: MIT
#include "tools/group.h"

const char *const state_names[] = {
	[BERTH_STATE_RESIDENT] = "resident", [BERTH_STATE_EVICTING] = "evicting",
	[BERTH_STATE_EVICTED] = "evicted",   [BERTH_STATE_RESTORING] = "restoring",
	[BERTH_STATE_PARTIAL] = "partial",   NULL,
};

const char *state_name(enum berth_evict_state state)
{
	return (size_t)state < ARRAY_SIZE(state_names) - 1 ? state_names[state] : "unknown";
}

int group_choose(const char **name)
{
	if (*name)
		return **name ? 0 : usage_error("--group needs a name");
	*name = getenv("BERTH_GROUP");
	if (!*name || !**name)
		return usage_error("no group is named; give --group NAME, or set BERTH_GROUP");
	return 0;
}

/* Fills @array with the answers of one of the snapshot's readers, until it has no more. */
#define read_all(snapshot, reader, array, count)                                           \
	for (;; (count)++) {                                                               \
		if (is_power_of_2((count) + 1))                                            \
			(array) = must_have(                                               \
				reallocarray(array, 2 * ((count) + 1), sizeof(*(array)))); \
		(array)[count] = (__typeof__(*(array))){ .sz = sizeof(*(array)) };         \
		if (reader(snapshot, count, &(array)[count]))                              \
			break;                                                             \
	}

static int compare_members(const void *left, const void *right)
{
	const struct berth_group_member_info *a = left, *b = right;

	return (a->pid > b->pid) - (a->pid < b->pid);
}

static int compare_pools(const void *left, const void *right)
{
	const struct berth_group_pool_info *a = left, *b = right;

	if (a->pid != b->pid)
		return a->pid > b->pid ? 1 : -1;
	return (a->number > b->number) - (a->number < b->number);
}

int group_open(struct group_view *group, const char *name)
{
	struct berth_group_snapshot *snapshot;

	if (berth_group_snapshot_open(name, &snapshot))
		return library_error();
	*group = (struct group_view){ .snapshot = snapshot, .name = name };
	read_all(snapshot, berth_group_snapshot_member, group->members, group->member_count);
	read_all(snapshot, berth_group_snapshot_pool, group->pools, group->pool_count);
	read_all(snapshot, berth_group_snapshot_device, group->devices, group->device_count);
	qsort(group->members, group->member_count, sizeof(*group->members), compare_members);
	qsort(group->pools, group->pool_count, sizeof(*group->pools), compare_pools);
	return 0;
}

void group_close(struct group_view *group)
{
	free(group->members);
	free(group->pools);
	free(group->devices);
	berth_group_snapshot_close(group->snapshot);
}
