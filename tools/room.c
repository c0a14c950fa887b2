// SPDX-License-Identifier: MIT
/* berth room */
#include <limits.h>
#include <string.h>

#include "tools/group.h"
#include "tools/streams.h"

#define DEFAULT_TIMEOUT_MS 60000

static const char help[] =
	"Usage: berth room NODE SIZE [OPTION]...\n"
	"Put a group's pools to sleep until NODE has SIZE free, for a program that does\n"
	"not use Berth. SIZE may be a share of the node, as in 50%. Nothing is reserved:\n"
	"a member that has work takes the room back.\n"
	"\n"
	"  --timeout SECONDS  how long to wait for busy members; the default is 60, and\n"
	"                     inf has no limit\n"
	"  --group NAME       " GROUP_HELP;

enum {
	OPTION_GROUP = OPTION_FIRST,
	OPTION_TIMEOUT
};

static const struct option options[] = {
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ "timeout", required_argument, NULL, OPTION_TIMEOUT },
	{ NULL },
};

struct room_args {
	const char *group;
	struct node_size size;
	int timeout_ms;
};

static int take_timeout(const char *text, int *timeout_ms)
{
	bool endless = !strcmp(text, "inf");
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || !(seconds >= 0) || (!endless && seconds * 1000 > INT_MAX))
		return usage_error(
			"--timeout \"%s\" is not a number of seconds from 0 to %d, or inf",
			excerpt(text).s, INT_MAX / 1000);
	*timeout_ms = endless ? -1 : (int)(seconds * 1000);
	return 0;
}

static int take_option(void *data, int option, const char *value)
{
	struct room_args *args = data;

	if (option == OPTION_TIMEOUT)
		return take_timeout(value, &args->timeout_ms);
	args->group = value;
	return 0;
}

static int make_room(struct room_args *args)
{
	if (node_size_resolve(&args->size))
		return EXIT_FAILURE;
	if (berth_group_join(args->group) ||
	    berth_node_make_room(args->size.node, args->size.bytes, args->timeout_ms))
		return library_error();
	return 0;
}

static int run(int argc, char **argv)
{
	struct room_args args = { .timeout_ms = DEFAULT_TIMEOUT_MS };
	int status = parse_options(argc, argv, options, false, take_option, &args);
	struct streams streams = { 0 };
	const char *cause;

	if (status)
		return status;
	if (argc - optind != 2)
		return usage_error("room takes a node and a size, as in \"berth room cuda0 20G\"");
	status = node_size_parse(&args.size, argv[optind], argv[optind + 1]) ?:
			 group_choose(&args.group, DEFAULT_GROUP);
	if (status)
		return status;
	cause = streams_load(&streams, args.size.node);
	status = cause ? job_error("%s", cause) : make_room(&args);
	streams_close(&streams);
	return status;
}

const struct command room_command = { "room", "have a group leave room for another program", help,
				      run };
