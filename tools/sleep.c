// SPDX-License-Identifier: MIT
/* berth sleep and berth wake */
#include "tools/group.h"

static const char sleep_help[] =
	"Usage: berth sleep {PID | --all} [POOL] [OPTION]...\n"
	"Evict the pools of a group's member, or only those named POOL, and wait until\n"
	"that is done. A pool must have BERTH_EVICT_AUTO. A pinned one is asked to end\n"
	"its pins, as a program under \"berth run --share\" does.\n"
	"\n"
	"  --all         every member; it says what stays on a GPU\n"
	"  --tier TIER   where to: auto (default), host, disk, or discard, which loses\n"
	"                the contents\n"
	"  --group NAME  " GROUP_HELP;

static const char wake_help[] =
	"Usage: berth wake {PID | --all} [POOL] [OPTION]...\n"
	"Restore the pools of a group's member, or only those named POOL, and wait until\n"
	"that is done. A pool must have BERTH_EVICT_AUTO. Others may sleep to make room.\n"
	"\n"
	"  --all         every member\n"
	"  --group NAME  " GROUP_HELP;

enum {
	OPTION_GROUP = OPTION_FIRST,
	OPTION_TIER,
	OPTION_ALL
};

static const struct option sleep_options[] = {
	{ "all", no_argument, NULL, OPTION_ALL },
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ "tier", required_argument, NULL, OPTION_TIER },
	{ NULL },
};

static const struct option wake_options[] = {
	{ "all", no_argument, NULL, OPTION_ALL },
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ NULL },
};

struct sleep_args {
	const char *group;
	const char *pool; /* NULL stands for all. */
	int pid;
	int tier;
};

static int take_option(void *data, int option, const char *value)
{
	struct sleep_args *args = data;

	if (option == OPTION_TIER)
		return option_choice(value, tier_names, &args->tier);
	if (option == OPTION_ALL)
		args->pid = BERTH_ALL_MEMBERS;
	else
		args->group = value;
	return 0;
}

static int parse_args(int argc, char **argv, const struct option *options, struct sleep_args *args)
{
	int status = parse_options(argc, argv, options, false, take_option, args);

	if (status)
		return status;
	if ((!args->pid && optind == argc) || argc - optind > 1 + !args->pid)
		return usage_error("%s takes a process id or --all, and at most one pool's name",
				   argv[0]);
	if (!args->pid)
		status = operand_pid(argv[optind++], &args->pid);
	args->pool = argv[optind];
	return status ?: group_choose(&args->group, DEFAULT_GROUP);
}

/* Whoever wants the GPU free must hear of what still holds it. */
static int report_what_stays(const char *name)
{
	struct group_view group;

	if (group_open(&group, name))
		return EXIT_FAILURE;
	for (size_t i = 0; i < group.pool_count; i++) {
		const struct berth_group_pool_info *pool = &group.pools[i];
		uint64_t bytes = pool->held_bytes + pool->fixed_bytes;
		const char *cause =
			pool->held_bytes ? "is awake again" : "has memory that cannot sleep";

		if (!(pool->evict_flags & BERTH_EVICT_AUTO))
			cause = "lacks BERTH_EVICT_AUTO";
		if (bytes && pool->memory == BERTH_MEMORY_DEVICE)
			report("%s stays on %s: pool \"%s\" of process %d %s", human_size(bytes).s,
			       node_label(pool->node).s, pool->name, pool->pid, cause);
	}
	group_close(&group);
	return 0;
}

static int run_sleep(int argc, char **argv)
{
	struct sleep_args args = { 0 };
	int status = parse_args(argc, argv, sleep_options, &args);

	if (status)
		return status;
	if (berth_group_evict(args.group, args.pid, args.pool, args.tier))
		return library_error();
	return args.pid == BERTH_ALL_MEMBERS && !args.pool ? report_what_stays(args.group) : 0;
}

static int run_wake(int argc, char **argv)
{
	struct sleep_args args = { 0 };
	int status = parse_args(argc, argv, wake_options, &args);

	if (status)
		return status;
	return berth_group_restore(args.group, args.pid, args.pool) ? library_error() : 0;
}

const struct command sleep_command = { "sleep", "evict the pools of a group's member", sleep_help,
				       run_sleep };
const struct command wake_command = { "wake", "restore the pools of a group's member", wake_help,
				      run_wake };
