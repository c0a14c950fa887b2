// SPDX-License-Identifier: MIT
/* berth limit */
#include <string.h>

#include "tools/group.h"
#include "tools/number.h"
#include "tools/streams.h"

static const char help[] =
	"Usage: berth limit NODE SIZE [OPTION]...\n"
	"Set the most that a group's members may hold of NODE together; 0 removes the\n"
	"limit. It may come before the first member, and outlives the last. What is held\n"
	"already stays.\n"
	"\n"
	"  --group NAME   the group; the default is $BERTH_GROUP\n"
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
	int node;
	int memory;
	uint64_t size;
};

static int take_option(void *data, int option, const char *value)
{
	struct limit_args *args = data;

	if (option == OPTION_MEMORY)
		return option_choice(value, memory_names, &args->memory);
	args->group = value;
	return 0;
}

static int take_operands(const char *node, const char *size, struct limit_args *args)
{
	const char *cause = parse_size(size, &(struct notation){ 0 }, &args->size);

	if (berth_node_parse(node, &args->node))
		return usage_error("%s", berth_last_error());
	/* Parts of a byte are dropped, and 0.5 must not remove the limit by accident. */
	if (!cause && !args->size && strpbrk(size, "123456789"))
		cause = "is less than a byte; add a unit, as in 0.5G";
	return cause ? usage_error("\"%s\" %s", excerpt(size).s, cause) : 0;
}

/* The library learns a HIP node's identity from the runtime, which must be in the process. */
static int set_limit(const struct limit_args *args)
{
	struct streams streams = { 0 };
	const char *cause = streams_load(&streams, args->node);
	int status = cause ? job_error("%s", cause) : 0;

	if (!status && berth_group_set_limit(args->group, args->node, args->memory, args->size))
		status = library_error();
	streams_close(&streams);
	return status;
}

static int run(int argc, char **argv)
{
	struct limit_args args = { 0 };
	int status = parse_options(argc, argv, options, false, take_option, &args);

	if (status)
		return status;
	if (argc - optind != 2)
		return usage_error("limit takes a node and a size, as in \"berth limit amd0 48G\"");
	status = take_operands(argv[optind], argv[optind + 1], &args) ?: group_choose(&args.group);
	return status ? status : set_limit(&args);
}

const struct command limit_command = { "limit", "set what a group may hold of a node", help, run };
