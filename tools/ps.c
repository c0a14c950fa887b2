// SPDX-License-Identifier: MIT
/* berth ps */
#include <time.h>
#include <unistd.h>

#include "tools/group.h"

#define CLEAR_SCREEN "\033[H\033[J"
#define WATCH_MIN 0.01
#define WATCH_MAX 86400.0

static const char help[] =
	"Usage: berth ps [OPTION]...\n"
	"Show the pools of every process in a group, the limits that they share, and who\n"
	"waits for whom. HELD is a pool's memory on its node; RAM and DISK are its\n"
	"backup. FIXED is what a shared program holds that cannot sleep.\n"
	"\n"
	"  --group NAME       the group; the default is $BERTH_GROUP, else all of yours\n"
	"  --json             answer in JSON\n"
	"  --prometheus       answer in Prometheus's text format\n"
	"  --watch[=SECONDS]  answer again each second, or that often, until interrupted\n";

enum {
	OPTION_GROUP = OPTION_FIRST,
	OPTION_JSON,
	OPTION_PROMETHEUS,
	OPTION_WATCH
};

static const struct option options[] = {
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "prometheus", no_argument, NULL, OPTION_PROMETHEUS },
	{ "watch", optional_argument, NULL, OPTION_WATCH },
	{ NULL },
};

struct ps_args {
	const char *group;
	bool json, prometheus;
	double interval; /* Seconds between two answers; 0 for a single answer. */
};

static int take_interval(const char *text, double *seconds)
{
	char *end;

	*seconds = strtod(text, &end);
	if (!*end && *seconds >= WATCH_MIN && *seconds <= WATCH_MAX)
		return 0;
	return usage_error("--watch \"%s\" is not a number of seconds from %g to %g",
			   excerpt(text).s, WATCH_MIN, WATCH_MAX);
}

static int take_option(void *data, int option, const char *value)
{
	struct ps_args *args = data;

	if (option == OPTION_WATCH)
		return take_interval(value ? value : "1", &args->interval);
	if (option == OPTION_GROUP)
		args->group = value;
	args->json |= option == OPTION_JSON;
	args->prometheus |= option == OPTION_PROMETHEUS;
	return 0;
}

/* The groups of one answer. */
struct group_list {
	struct group_view *groups;
	size_t count;
	int status;
};

/* A group that cannot be read is reported, and does not hide the others. */
static int add_group(const char *name, void *data)
{
	struct group_list *list = data;

	list->groups =
		must_have(reallocarray(list->groups, list->count + 1, sizeof(*list->groups)));
	if (group_open(&list->groups[list->count], name))
		list->status = EXIT_FAILURE;
	else
		list->count++;
	return 0;
}

/* @prelude waits for the members' answers, so that a slow one leaves no blank screen. */
static int show(const struct ps_args *args, const char *prelude)
{
	struct group_list list = { 0 };

	if (args->group)
		add_group(args->group, &list);
	else if (berth_group_list(add_group, &list))
		list.status = library_error();
	if (list.count || !list.status) {
		fputs(prelude, stdout);
		if (args->json)
			ps_print_json(list.groups, list.count, !args->group);
		else if (args->prometheus)
			ps_print_prometheus(list.groups, list.count);
		else
			ps_print_table(list.groups, list.count);
	}
	for (size_t i = 0; i < list.count; i++)
		group_close(&list.groups[i]);
	free(list.groups);
	return list.status;
}

static int watch(const struct ps_args *args)
{
	struct timespec rest = { .tv_sec = (time_t)args->interval };
	bool redraws = !args->json && isatty(STDOUT_FILENO);
	const char *prelude = "";

	rest.tv_nsec = (long)((args->interval - (double)rest.tv_sec) * 1e9);
	while (!show(args, redraws ? CLEAR_SCREEN : prelude) && !output_close(stdout, "-")) {
		prelude = args->json ? "" : "\n";
		nanosleep(&rest, NULL);
	}
	return EXIT_FAILURE;
}

static int run(int argc, char **argv)
{
	struct ps_args args = { 0 };
	int status = parse_options(argc, argv, options, false, take_option, &args);

	if (status)
		return status;
	if (optind < argc)
		return usage_error("unexpected \"%s\"; write --group NAME or --watch=SECONDS",
				   excerpt(argv[optind]).s);
	if (args.json && args.prometheus)
		return usage_error("--json and --prometheus contradict each other");
	if (args.prometheus && args.interval)
		return usage_error("--prometheus gives one answer, so leave out --watch");
	if (group_choose(&args.group, NULL))
		return EXIT_USAGE;
	return args.interval ? watch(&args) : show(&args, "");
}

const struct command ps_command = { "ps", "show the pools of a group of processes", help, run };
