// SPDX-License-Identifier: MIT
/* berth sleep and berth wake */
#include "tools/group.h"

static const char sleep_help[] =
	"Usage: berth sleep PID [POOL] [OPTION]...\n"
	"Evict the pools of a group's member, or only those named POOL, and wait until\n"
	"that is done. A pool must have BERTH_EVICT_AUTO, and must not be pinned.\n"
	"\n"
	"  --tier TIER   where to: auto (default), host, disk, or discard, which loses\n"
	"                the contents\n"
	"  --group NAME  the group; the default is $BERTH_GROUP\n";

static const char wake_help[] =
	"Usage: berth wake PID [POOL] [OPTION]...\n"
	"Restore the pools of a group's member, or only those named POOL, and wait until\n"
	"that is done. A pool must have BERTH_EVICT_AUTO. Others may sleep to make room.\n"
	"\n"
	"  --group NAME  the group; the default is $BERTH_GROUP\n";

enum {
	OPTION_GROUP = OPTION_FIRST,
	OPTION_TIER
};

static const struct option sleep_options[] = {
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ "tier", required_argument, NULL, OPTION_TIER },
	{ NULL },
};

static const struct option wake_options[] = {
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
	args->group = value;
	return 0;
}

static int parse_args(int argc, char **argv, const struct option *options, struct sleep_args *args)
{
	int status = parse_options(argc, argv, options, false, take_option, args);

	if (status)
		return status;
	if (optind == argc || argc - optind > 2)
		return usage_error("%s takes a process id, and at most one pool's name", argv[0]);
	args->pool = argv[optind + 1];
	return operand_pid(argv[optind], &args->pid) ?: group_choose(&args->group);
}

static int run_sleep(int argc, char **argv)
{
	struct sleep_args args = { 0 };
	int status = parse_args(argc, argv, sleep_options, &args);

	if (status)
		return status;
	return berth_group_evict(args.group, args.pid, args.pool, args.tier) ? library_error() : 0;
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
