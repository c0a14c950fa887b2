// SPDX-License-Identifier: MIT
/* The berth command. */
#include <string.h>

#include "tools/group.h"

static const struct command *const commands[] = {
	&replay_command, &topo_command,	 &run_command,	&where_command, &doctor_command,
	&ps_command,	 &sleep_command, &wake_command, &limit_command, &room_command,
};

static void print_help(FILE *out)
{
	fputs("Usage: berth COMMAND [OPTION]...\n"
	      "GPU and NUMA memory that keeps its address.\n\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
	fputs("\n\"berth COMMAND --help\" gives its options, and \"berth --version\" the version.\n"
	      "Exit status: 0, 1 when the job fails, 2 on wrong usage.\n",
	      out);
}

static int choose_command(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(name, commands[i]->name)) {
			current_command = commands[i];
			return 0;
		}
	}
	return usage_error("unknown %s \"%s\"", *name == '-' ? "option" : "command", name);
}

static int help(const char *topic)
{
	if (topic && choose_command(topic))
		return EXIT_USAGE;
	if (topic)
		fputs(current_command->help, stdout);
	else
		print_help(stdout);
	return 0;
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
		return help(argv[2]);
	if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V")) {
		printf("berth %s\n", berth_version());
		return 0;
	}
	if (choose_command(argv[1]))
		return EXIT_USAGE;
	return current_command->run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	int status = dispatch(argc, argv);

	return output_close(stdout, "-") && !status ? EXIT_FAILURE : status;
}
