/* SPDX-License-Identifier: MIT */
/* What the subcommands share: options, messages and exit codes. */
#ifndef TOOLS_CLI_H
#define TOOLS_CLI_H

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include <berth.h>

#include "tools/text.h"

#define EXIT_USAGE 2

struct command {
	const char *name;
	const char *summary;
	const char *help;
	/* Returns the exit code. @argv[0] is its name. */
	int (*run)(int argc, char **argv);
};

extern const struct command replay_command, topo_command, run_command, where_command,
	doctor_command, ps_command, sleep_command, wake_command, limit_command;

/* NULL until one is chosen. */
extern const struct command *current_command;

/* One line on standard error, made printable. */
__printf(1, 2) void report(const char *fmt, ...);
void suggest_help(void);

/* These report, and yield the exit code. */
#define job_error(...) (report(__VA_ARGS__), EXIT_FAILURE)
#define library_error() job_error("%s", berth_last_error())
#define usage_error(...) (report(__VA_ARGS__), suggest_help(), EXIT_USAGE)

/* The command's own records are small; without them it reports and exits. */
void *must_have(void *allocated) __attribute__((returns_nonnull));

/* The options' values start here, clear of getopt's own. */
#define OPTION_FIRST 256

/*
 * Calls @take for each option, and leaves optind at the first operand. Answers
 * --help itself. With @in_order, the first operand ends the options. Returns 0
 * or an exit code, as do @take and the parsers below.
 */
int parse_options(int argc, char **argv, const struct option *options, bool in_order,
		  int (*take)(void *args, int option, const char *value), void *args);

/* The same with @in_order, and with options of one letter, spelled as for getopt(). */
int parse_leading_options(int argc, char **argv, const struct option *options, const char *letters,
			  int (*take)(void *args, int option, const char *value), void *args);

/* Their messages name the option that is being taken. */
int option_size(const char *text, uint64_t *bytes);  /* more than 0 */
int option_count(const char *text, uint64_t *count); /* likewise */
int option_node(const char *text, int *node);
int option_svg_path(const char *text, const char **path);
/* @choices ends with NULL. */
int option_choice(const char *text, const char *const *choices, int *index);

int operand_pid(const char *text, int *pid);

/* "amd0", or "-" for no node. */
struct label node_label(int node);
/* "amd", or "" past the last kind that the library has. */
struct label kind_label(int kind);

static inline bool kind_exists(int kind)
{
	struct label label = kind_label(kind);

	return *label.s;
}

extern const char *const memory_names[], *const tier_names[];

/* A file that an option names for output, where "-" is standard output. NULL once reported. */
FILE *output_open(const char *path);
int output_close(FILE *file, const char *path);

#endif
