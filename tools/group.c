// SPDX-License-Identifier: MIT
#include <string.h>

#include "tools/group.h"
#include "tools/number.h"

const char *const state_names[] = {
	[BERTH_STATE_RESIDENT] = "resident", [BERTH_STATE_EVICTING] = "evicting",
	[BERTH_STATE_EVICTED] = "evicted",   [BERTH_STATE_RESTORING] = "restoring",
	[BERTH_STATE_PARTIAL] = "partial",   NULL,
};

const char *state_name(enum berth_evict_state state)
{
	return (size_t)state < ARRAY_SIZE(state_names) - 1 ? state_names[state] : "unknown";
}

const char *activity_name(enum berth_activity activity)
{
	static const char *const names[] = { NULL, "busy", "idle", "asleep", "waiting" };

	return (size_t)activity < ARRAY_SIZE(names) ? names[activity] : "unknown";
}

bool waits_for(const struct berth_group_waiter_info *waiter,
	       const struct berth_group_pool_info *pool)
{
	bool automatic = pool->evict_flags & BERTH_EVICT_AUTO;

	if (!pool->held_bytes || strcmp(waiter->device, pool->device) != 0 ||
	    (waiter->memory == BERTH_MEMORY_DEVICE) != (pool->memory == BERTH_MEMORY_DEVICE) ||
	    (waiter->member == pool->member && waiter->pool && !strcmp(waiter->pool, pool->name)))
		return false;
	if (waiter->cause == BERTH_WAIT_PINS)
		return automatic && pool->held_bytes >= waiter->wanted_from;
	return waiter->cause == BERTH_WAIT_FIXED && !automatic;
}

int group_choose(const char **name, const char *fallback)
{
	if (*name)
		return **name ? 0 : usage_error("--group needs a name");
	*name = getenv("BERTH_GROUP");
	if (!*name || !**name)
		*name = fallback;
	return 0;
}

static const char *parse_percent(const char *text, double *percent)
{
	char *end;

	*percent = strtod(text, &end);
	if (end == text || strcmp(end + strspn(end, " "), "%") != 0 ||
	    !(*percent >= 0 && *percent <= 100))
		return "is not a share from 0% to 100%; write one as in 80% or 12.5%";
	return NULL;
}

int node_size_parse(struct node_size *size, const char *node, const char *text)
{
	const char *cause;

	if (berth_node_parse(node, &size->node))
		return usage_error("%s", berth_last_error());
	if (!text)
		return 0;
	if (strchr(text, '%'))
		cause = parse_percent(text, &size->percent);
	else
		cause = parse_size(text, &(struct notation){ 0 }, &size->bytes);
	/* Parts of a byte are dropped, and 0.5 must not remove a limit by accident. */
	if (!cause && !size->bytes && !(size->percent > 0) && strpbrk(text, "123456789"))
		cause = "is less than a byte; add a unit, as in 0.5G";
	return cause ? usage_error("\"%s\" %s", excerpt(text).s, cause) : 0;
}

/* A GPU's host memory is a share of the NUMA node that is near it. */
int node_size_resolve(struct node_size *size)
{
	uint64_t unused, total;
	int node = size->node;

	if (!(size->percent > 0))
		return 0;
	if ((size->memory != BERTH_MEMORY_DEVICE && berth_node_near(node, &node)) ||
	    berth_node_available(node, &unused, &total))
		return library_error();
	size->bytes = max_size((uint64_t)((double)total * size->percent / 100), 1);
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

static int compare_members(const void *left, const void *right, void *data)
{
	const struct berth_group_member_info *members = data;
	size_t a = *(const size_t *)left, b = *(const size_t *)right;

	if (members[a].pid != members[b].pid)
		return members[a].pid > members[b].pid ? 1 : -1;
	return (a > b) - (a < b);
}

static int compare_pools(const void *left, const void *right)
{
	const struct berth_group_pool_info *a = left, *b = right;

	if (a->pid != b->pid)
		return a->pid > b->pid ? 1 : -1;
	if (a->member != b->member)
		return a->member > b->member ? 1 : -1;
	return (a->number > b->number) - (a->number < b->number);
}

int group_open(struct group_view *group, const char *name)
{
	struct berth_group_snapshot *snapshot;

	if (berth_group_snapshot_open(name, &snapshot))
		return library_error();
	*group = (struct group_view){ .snapshot = snapshot, .name = must_have(strdup(name)) };
	read_all(snapshot, berth_group_snapshot_member, group->members, group->member_count);
	read_all(snapshot, berth_group_snapshot_pool, group->pools, group->pool_count);
	read_all(snapshot, berth_group_snapshot_device, group->devices, group->device_count);
	read_all(snapshot, berth_group_snapshot_waiter, group->waiters, group->waiter_count);
	group->by_pid = must_have(calloc(max_size(group->member_count, 1), sizeof(*group->by_pid)));
	for (size_t i = 0; i < group->member_count; i++)
		group->by_pid[i] = i;
	qsort_r(group->by_pid, group->member_count, sizeof(*group->by_pid), compare_members,
		group->members);
	qsort(group->pools, group->pool_count, sizeof(*group->pools), compare_pools);
	return 0;
}

void group_close(struct group_view *group)
{
	free(group->name);
	free(group->members);
	free(group->by_pid);
	free(group->waiters);
	free(group->pools);
	free(group->devices);
	berth_group_snapshot_close(group->snapshot);
}
