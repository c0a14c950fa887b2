// SPDX-License-Identifier: MIT
/* berth topo */
#include <string.h>

#include "tools/machine.h"

static const char help[] =
	"Usage: berth topo [OPTION]...\n"
	"Show the machine: NUMA nodes and GPUs, their regions of memory, and the links\n"
	"between them.\n"
	"\n"
	"  --root DIR  read a captured machine: a folder that holds a copy of sys/\n"
	"  --json      answer in JSON, with every field; what is not known is null\n"
	"  --svg FILE  draw it instead of printing the tables; \"-\" is standard output\n";

enum {
	OPTION_ROOT = OPTION_FIRST,
	OPTION_JSON,
	OPTION_SVG
};

static const struct option options[] = {
	{ "root", required_argument, NULL, OPTION_ROOT },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "svg", required_argument, NULL, OPTION_SVG },
	{ NULL },
};

struct topo_args {
	const char *root;
	const char *svg_path;
	bool json;
};

static int take_option(void *data, int option, const char *value)
{
	struct topo_args *args = data;

	if (option == OPTION_JSON)
		args->json = true;
	else if (option == OPTION_SVG)
		return option_svg_path(value, &args->svg_path);
	else if (*value)
		args->root = value;
	else
		return usage_error("--root is empty; name a folder");
	return 0;
}

static int write_svg(const struct machine_view *machine, const char *path)
{
	FILE *out = output_open(path);

	if (!out)
		return EXIT_FAILURE;
	topo_draw(machine, out);
	return output_close(out, path);
}

static int run(int argc, char **argv)
{
	struct topo_args args = { 0 };
	struct machine_view machine;
	int status = parse_options(argc, argv, options, false, take_option, &args);

	if (status)
		return status;
	if (optind < argc)
		return usage_error("unexpected \"%s\"; a captured machine goes after --root",
				   argv[optind]);
	if (args.json && args.svg_path && !strcmp(args.svg_path, "-"))
		return usage_error("--svg - and --json both need standard output");
	if (machine_open(&machine, args.root))
		return EXIT_FAILURE;
	if (args.svg_path)
		status = write_svg(&machine, args.svg_path);
	if (args.json)
		topo_print_json(&machine);
	else if (!args.svg_path)
		topo_print_table(&machine);
	machine_close(&machine);
	return status;
}

const struct command topo_command = { "topo", "show nodes, their memory and the links between them",
				      help, run };
