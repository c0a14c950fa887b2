// SPDX-License-Identifier: MIT
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/run-share.h"

#define CUDA_SHIM "share/libberth-share.so"
#define ROCM_SHIM "share/libberth-share-rocm.so"
#define HSA_TOOL "share/libberth-share-hsa.so"

#define SECONDS_MAX 1000000

int share_parse_seconds(const char *option, const char *text, int *ms)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || (*end && strcmp(end, "s")) || !(seconds >= 0.001) ||
	    seconds > SECONDS_MAX)
		return usage_error(
			"%s: \"%s\" is not a number of seconds from 0.001 to %d, such as 2.5",
			option, text, SECONDS_MAX);
	*ms = (int)(seconds * 1000);
	return 0;
}

int share_parse_priority(const char *text, int *priority)
{
	char *end;
	long long value = strtoll(text, &end, 10);

	if (end == text || *end || value < INT_MIN || value > INT_MAX)
		return usage_error("--priority: \"%s\" is not a whole number such as 1 or -1",
				   text);
	*priority = (int)value;
	return 0;
}

const char *share_default_group(void)
{
	const char *name = getenv("BERTH_GROUP");

	return name && *name ? name : "default";
}

/* Looks in the build folder, and then where "make install" puts it. The caller frees the path. */
static char *find_module(const char *module)
{
	static const char *const places[] = { "modules", MODULES_FROM_BINDIR };
	char self[PATH_MAX], path[2 * PATH_MAX], *found = NULL;
	const char *folder;

	if (!realpath("/proc/self/exe", self))
		return NULL;
	folder = dirname(self);
	for (size_t i = 0; i < ARRAY_SIZE(places) && !found; i++) {
		snprintf(path, sizeof(path), "%s/%s/%s", folder, places[i], module);
		found = realpath(path, NULL);
	}
	return found;
}

static int set_variable(const char *name, const char *value, bool replace)
{
	return setenv(name, value, replace) ? job_error("out of memory") : 0;
}

static int set_number(const char *name, long long value)
{
	char text[24];

	snprintf(text, sizeof(text), "%lld", value);
	return set_variable(name, text, true);
}

/* It goes last, since a sanitizer's runtime must stay first. One "berth run" may start another. */
static int add_to_list(const char *variable, const char *item, const char *separator)
{
	const char *old = getenv(variable) ?: "";
	char *value;
	int status;

	if (strstr(old, item))
		return 0;
	if (asprintf(&value, "%s%s%s", old, *old ? separator : "", item) < 0)
		return job_error("out of memory");
	status = set_variable(variable, value, true);
	free(value);
	return status;
}

/* The loader would split such a path, skip both halves, and let the command run unshared. */
static int add_module(const char *variable, const char *module, const char *separator)
{
	char *path = find_module(module);
	int status;

	if (!path)
		return job_error("--share: %s is missing; install Berth again", module);
	if (strpbrk(path, " :"))
		status = job_error(
			"--share: %s cannot be preloaded; install Berth at a path with no space or colon",
			path);
	else
		status = add_to_list(variable, path, separator);
	free(path);
	return status;
}

static bool has_module(const char *module)
{
	char *path = find_module(module);
	bool found = path;

	free(path);
	return found;
}

static int add_modules(void)
{
	bool has_amd = !access("/dev/kfd", F_OK) && has_module(HSA_TOOL);

	if (has_amd && (add_module("LD_PRELOAD", ROCM_SHIM, ":") ||
			add_module("HSA_TOOLS_LIB", HSA_TOOL, " ") ||
			set_variable("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "1", false)))
		return EXIT_FAILURE;
	return has_amd && !has_module(CUDA_SHIM) ? 0 : add_module("LD_PRELOAD", CUDA_SHIM, ":");
}

/* What tells one launch from another, if a launcher has started this command as one of its ranks. */
static const char *launch_mark(void)
{
	static const struct {
		const char *rank, *launch;
	} launchers[] = {
		{ "LOCAL_RANK", "MASTER_PORT" },
		{ "PMIX_RANK", "PMIX_NAMESPACE" },
		{ "FLUX_TASK_RANK", "FLUX_JOB_ID" },
		{ "SLURM_LOCALID", "SLURM_STEP_LAUNCHER_PORT" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
		if (getenv(launchers[i].rank) && getenv(launchers[i].launch))
			return getenv(launchers[i].launch);
	return NULL;
}

/* Ranks are one job also where each has a "berth run" of its own. The hash is FNV-1a. */
static long long job_number(void)
{
	const char *mark = launch_mark();
	uint64_t number = 0xcbf29ce484222325;

	if (!mark && getrandom(&number, sizeof(number), 0) != sizeof(number))
		number = getpid();
	for (; mark && *mark; mark++)
		number = (number ^ (unsigned char)*mark) * 0x100000001b3;
	return (long long)(number >> 1);
}

int share_prepare(const struct share_args *args)
{
	/* NCCL would register a graph's buffers with its peers, which then keep their old pages. */
	return add_modules() || set_number("BERTH_SHARE_JOB", job_number()) ||
	       set_number("BERTH_SHARE_SLICE_MS", args->slice_ms) ||
	       set_number("BERTH_SHARE_IDLE_MS", args->idle_ms) ||
	       set_number("BERTH_SHARE_PRIORITY", args->priority) ||
	       set_variable("NCCL_GRAPH_REGISTER", "0", false);
}
