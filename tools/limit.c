// SPDX-License-Identifier: MIT
/* berth limit */
#include "tools/group.h"
#include "tools/streams.h"

static const char help[] =
	"Usage: berth limit NODE [SIZE] [OPTION]...\n"
	"Show or set the most that a group's members may hold of NODE together. SIZE may\n"
	"be a share of the node, as in 80%, and 0 removes the limit. A limit may come\n"
	"before the first member, and outlives the last. What is held already stays.\n"
	"\n"
	"  --group NAME   " GROUP_HELP
	"  --memory KIND  on a GPU: device (default), or host for its pools of host and\n"
	"                 shared memory\n";

enum {
	OPTION_GROUP = OPTION_FIRST,
	OPTION_MEMORY
};

static const struct option options[] = {
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ "memory", required_argument, NULL, OPTION_MEMORY },
	{ NULL },
};

struct limit_args {
	const char *group;
	struct node_size size;
	bool sets;
};

static int take_option(void *data, int option, const char *value)
{
	struct limit_args *args = data;

	if (option == OPTION_MEMORY)
		return option_choice(value, memory_names, &args->size.memory);
	args->group = value;
	return 0;
}

static int show_or_set(struct limit_args *args)
{
	struct node_size *size = &args->size;
	size_t limit;

	if (args->sets) {
		if (node_size_resolve(size))
			return EXIT_FAILURE;
		return berth_group_set_limit(args->group, size->node, size->memory, size->bytes) ?
			       library_error() :
			       0;
	}
	if (berth_group_get_limit(args->group, size->node, size->memory, &limit))
		return library_error();
	puts(limit ? human_size(limit).s : "none");
	return 0;
}

static int run(int argc, char **argv)
{
	struct streams streams = { 0 };
	struct limit_args args = { 0 };
	int status = parse_options(argc, argv, options, false, take_option, &args);
	const char *cause;

	if (status)
		return status;
	if (optind == argc || argc - optind > 2)
		return usage_error(
			"limit takes a node, and a size to set, as in \"berth limit amd0 48G\"");
	args.sets = argv[optind + 1];
	status = node_size_parse(&args.size, argv[optind], argv[optind + 1]) ?:
			 group_choose(&args.group, DEFAULT_GROUP);
	if (status)
		return status;
	/* The library learns a HIP node's identity from the runtime, which must be in the process. */
	cause = streams_load(&streams, args.size.node);
	status = cause ? job_error("%s", cause) : show_or_set(&args);
	streams_close(&streams);
	return status;
}

const struct command limit_command = { "limit", "show or set what a group may hold of a node", help,
				       run };
