// SPDX-License-Identifier: MIT
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

#include "tools/cli.h"
#include "tools/number.h"

const struct command *current_command;
static const char *current_option;

const char *const memory_names[] = {
	[BERTH_MEMORY_DEVICE] = "device",
	[BERTH_MEMORY_HOST] = "host",
	[BERTH_MEMORY_SHARED] = "shared",
	NULL,
};

const char *const tier_names[] = {
	[BERTH_TIER_AUTO] = "auto",
	[BERTH_TIER_HOST] = "host",
	[BERTH_TIER_DISK] = "disk",
	[BERTH_TIER_DISCARD] = "discard",
	NULL,
};

void report(const char *fmt, ...)
{
	char message[8 * KiB], *shown;
	va_list args;

	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	shown = printable(message);
	fprintf(stderr, "berth: %s\n", shown ? shown : "out of memory");
	free(shown);
}

void suggest_help(void)
{
	fprintf(stderr, "Try \"berth %s%s--help\".\n", current_command ? current_command->name : "",
		current_command ? " " : "");
}

void *must_have(void *allocated)
{
	if (!allocated)
		exit(job_error("out of memory"));
	return allocated;
}

/* Says what getopt_long() disliked in @word. Its own message would print the word unescaped. */
static int refuse_option(int code, const char *word)
{
	if (code == ':')
		return usage_error("%s needs a value", word);
	if (optopt && !strncmp(word, "--", 2) && strchr(word, '='))
		return usage_error("%s: that option takes no value", word);
	if (optopt)
		return usage_error("unknown option -%c", optopt);
	return usage_error("unknown or ambiguous option %s", word);
}

static int take_options(int argc, char **argv, const struct option *options, const char *letters,
			int (*take)(void *args, int option, const char *value), void *args)
{
	int code, index = 0, ret = 0;

	opterr = 0;
	while (!ret && (code = getopt_long(argc, argv, letters, options, &index)) != -1) {
		if (code == 'h' || (code == '?' && !strcmp(argv[optind - 1], "--help"))) {
			fputs(current_command->help, stdout);
			exit(output_close(stdout, "-"));
		}
		if (code == '?' || code == ':')
			return refuse_option(code, argv[optind - 1]);
		current_option = options[index].name;
		ret = take(args, code, optarg);
	}
	return ret;
}

int parse_options(int argc, char **argv, const struct option *options, bool in_order,
		  int (*take)(void *args, int option, const char *value), void *args)
{
	return take_options(argc, argv, options, in_order ? "+:h" : ":h", take, args);
}

int parse_leading_options(int argc, char **argv, const struct option *options, const char *letters,
			  int (*take)(void *args, int option, const char *value), void *args)
{
	return take_options(argc, argv, options, format_label("+:h%s", letters).s, take, args);
}

static int check_positive(const char *text, const char *cause, const uint64_t *value)
{
	if (!cause && !*value)
		cause = "must be 1 or more";
	return cause ? usage_error("--%s \"%s\" %s", current_option, excerpt(text).s, cause) : 0;
}

int option_size(const char *text, uint64_t *bytes)
{
	return check_positive(text, parse_size(text, &(struct notation){ 0 }, bytes), bytes);
}

int option_count(const char *text, uint64_t *count)
{
	return check_positive(text, parse_whole(text, &(struct notation){ 0 }, count), count);
}

int option_node(const char *text, int *node)
{
	if (berth_node_parse(text, node))
		return usage_error("--%s: %s", current_option, berth_last_error());
	return 0;
}

int option_svg_path(const char *text, const char **path)
{
	static const char *const others[] = { ".png", ".jpg", ".jpeg", ".gif", ".pdf", ".csv" };
	const char *suffix = strrchr(text, '.');

	for (size_t i = 0; suffix && i < ARRAY_SIZE(others); i++)
		if (!strcasecmp(suffix, others[i]))
			return usage_error("--%s writes SVG, not %s; name a .svg file",
					   current_option, suffix);
	*path = text;
	return 0;
}

int option_choice(const char *text, const char *const *choices, int *index)
{
	struct label list = { "" };

	for (int i = 0; choices[i]; i++) {
		if (!strcasecmp(text, choices[i])) {
			*index = i;
			return 0;
		}
		list = format_label("%s%s%s", list.s, i ? ", " : "", choices[i]);
	}
	return usage_error("--%s \"%s\" is not one of %s", current_option, excerpt(text).s, list.s);
}

int operand_pid(const char *text, int *pid)
{
	uint64_t number;

	if (text[strspn(text, DIGITS)] || parse_whole(text, &(struct notation){ 0 }, &number) ||
	    !number || number > INT_MAX)
		return usage_error("\"%s\" is not a process id; pgrep finds one by name",
				   excerpt(text).s);
	*pid = (int)number;
	return 0;
}

struct label node_label(int node)
{
	struct label label = { "-" };

	if (node)
		berth_node_name(node, label.s, sizeof(label.s));
	return label;
}

struct label kind_label(int kind)
{
	struct label label = { "" };

	/* The name of a kind's first node ends in one digit. */
	if (!berth_node_name(BERTH_NODE(kind, 0), label.s, sizeof(label.s)))
		label.s[strlen(label.s) - 1] = '\0';
	return label;
}

FILE *output_open(const char *path)
{
	FILE *file = strcmp(path, "-") ? fopen(path, "we") : stdout;

	if (!file)
		report("cannot write %s: %s", path, strerror(errno));
	return file;
}

int output_close(FILE *file, const char *path)
{
	bool failed = fflush(file) || ferror(file);
	int err = errno;

	if (file == stdout) {
		path = "standard output";
		clearerr(file);
	} else if (fclose(file) && !failed) {
		failed = true;
		err = errno;
	}
	return failed ? job_error("cannot write %s: %s", path, strerror(err)) : 0;
}
