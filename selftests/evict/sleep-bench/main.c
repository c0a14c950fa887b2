// SPDX-License-Identifier: MIT
/* The benchmark of sleep and wake. selftests/bench/README.md gives its method. */
#include <getopt.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/evict/sleep-bench/bench.h"

#define EXIT_MISSED 3
#define SIZE_STEP (16 * MiB)
/* A simulation takes time by its bytes, and the models keep device memory in the host's RAM. */
#define SIMULATED_SIZE_MAX (512 * MiB)

static const char usage[] =
	"usage: bench [-d FOLDER] [-m MIB] [-n NODE] [-r ROUNDS] [-s SLOWDOWN] [-x] [PART]\n"
	"  PART is disk, link, changes or parts\n"
	"  -m  a multiple of 16\n"
	"  -n  a GPU; without it, the disk has a host pool and the link is simulated\n"
	"  -s  how many times as slow as the GPU a simulation runs\n"
	"  -x  exit with 3 if a target is missed\n";

static const struct simulation {
	const char *gpu, *machine, *node;
} simulations[] = {
	{ "H100", "h100x1", "cuda0" },
	{ "MI300X", "mi300x", "amd0" },
};

struct config config = { .dir = "/var/tmp", .size = 2 * GiB, .rounds = 5 };

static unsigned int slowdown = 200;
static bool slowdown_given, exit_on_miss;
static const char *only_part;

static bool parse_option(int option)
{
	switch (option) {
	case 'd':
		config.dir = optarg;
		return true;
	case 'm':
		config.size = strtoul(optarg, NULL, 10) * MiB;
		return config.size && !(config.size % SIZE_STEP);
	case 'n':
		return !berth_node_parse(optarg, &config.node);
	case 'r':
		config.rounds = (int)strtol(optarg, NULL, 10);
		return config.rounds > 0 && config.rounds <= ROUNDS_MAX;
	case 's':
		slowdown = strtoul(optarg, NULL, 10);
		slowdown_given = true;
		return slowdown >= SLOWDOWN_MIN;
	case 'x':
		exit_on_miss = true;
		return true;
	default:
		return false;
	}
}

static bool wants(const char *part)
{
	return !only_part || !strcmp(only_part, part);
}

static bool parse_arguments(int argc, char **argv)
{
	const char *dir = getenv("BERTH_SPILL_DIR");
	int option;

	if (dir && *dir)
		config.dir = dir;
	while ((option = getopt(argc, argv, "d:m:n:r:s:x")) != -1)
		if (!parse_option(option))
			return false;
	only_part = argv[optind];
	return argc - optind <= 1 &&
	       (wants("disk") || wants("link") || wants("changes") || wants("parts"));
}

/*
 * Runs this program again on a model, for one round: simulated times differ only by the host's
 * delays. The model's device memory is a file, which must not be written back to a disk meanwhile.
 */
static void run_on_model(const struct simulation *simulation, const char *part, size_t size)
{
	char self[PATH_MAX], launcher[PATH_MAX + 32], mib[24], factor[24];
	const char *argv[] = { launcher, simulation->machine, "--", self, "-x", "-r1", mib, factor,
			       "-n",	 simulation->node,    part, NULL };
	int status;
	pid_t child;

	check_system(realpath("/proc/self/exe", self), "cannot find this program");
	snprintf(launcher, sizeof(launcher), "%.*s/../../berth-model",
		 (int)(strrchr(self, '/') - self), self);
	snprintf(mib, sizeof(mib), "-m%zu", (size_t)(size / MiB));
	snprintf(factor, sizeof(factor), "-s%u", slowdown);
	setenv("TMPDIR", "/dev/shm", 1);
	errno = posix_spawn(&child, launcher, NULL, NULL, (char **)argv, environ);
	check_system(!errno, "cannot start berth-model");
	if (waitpid(child, &status, 0) != child || !WIFEXITED(status) ||
	    (WEXITSTATUS(status) && WEXITSTATUS(status) != EXIT_MISSED))
		exit(1);
	missed_a_target |= WEXITSTATUS(status) == EXIT_MISSED;
}

static void simulate(const struct simulation *simulation)
{
	printf("\nSimulated %s, %u times as slow. This shows overlap, and not a GPU's speed.\n",
	       simulation->gpu, slowdown);
	run_on_model(simulation, "link", min_size(config.size, SIMULATED_SIZE_MAX));
}

int main(int argc, char **argv)
{
	bool on_gpu;

	if (!parse_arguments(argc, argv)) {
		fputs(usage, stderr);
		return 2;
	}
	/* So that a run that is stopped has shown its rows so far. */
	setlinebuf(stdout);
	check_system(!chdir(config.dir), "cannot enter the folder");
	on_gpu = config.node && BERTH_NODE_KIND(config.node) != BERTH_NODE_KIND(BERTH_CPU(0));
	if (wants("link") && on_gpu) {
		config.slowdown = slowdown_given && model_of(config.node) ? slowdown : 0;
		bench_link();
		config.slowdown = 0;
	}
	if (wants("disk"))
		bench_disk();
	if (wants("disk") && !on_gpu)
		bench_scattered();
	if (wants("parts") && !on_gpu)
		bench_parts();
	if (wants("changes"))
		bench_changes();
	if (wants("changes") && !on_gpu) {
		puts("The same on the CUDA model:");
		run_on_model(&simulations[0], "changes", config.size);
	}
	for (size_t i = 0; i < ARRAY_SIZE(simulations) && wants("link") && !on_gpu; i++)
		simulate(&simulations[i]);
	return exit_on_miss && missed_a_target ? EXIT_MISSED : 0;
}
