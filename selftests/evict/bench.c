// SPDX-License-Identifier: MIT
/*
 * Spill and restore beside fio in the same folder, in alternating rounds; and a
 * mostly empty pool beside the same live bytes packed. Berth is timed over the
 * whole call, with the making of its file and of the pool's pages. fio is timed
 * by itself, over the transfers alone.
 */
#include <fcntl.h>
#include <getopt.h>
#include <json-c/json.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "selftests/evict/tenant.h"

#define ROUNDS_MAX 99
/* Tensors of a model: no multiple of a page. */
#define TENSOR_SIZE (64 * MiB - 256)
#define SPARSE_BLOCK MiB
#define SPARSE_STRIDE 80

static struct {
	const char *dir;
	int node;
	size_t size;
	int rounds;
	char fio_file[32];
} config = { .dir = "/var/tmp", .size = 2 * GiB, .rounds = 5 };

struct series {
	double values[ROUNDS_MAX];
};

/* Seconds, in each round. */
struct cycles {
	struct series out, back;
};

static void die(const char *why)
{
	fprintf(stderr, "bench: %s\n", why);
	exit(1);
}

static void check(int ret)
{
	if (ret)
		die(ret == -EILSEQ ? "a block came back with other bytes" : berth_last_error());
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static struct series sorted(struct series series)
{
	qsort(series.values, config.rounds, sizeof(double), compare);
	return series;
}

static double median(struct series series)
{
	series = sorted(series);
	return (series.values[(config.rounds - 1) / 2] + series.values[config.rounds / 2]) / 2;
}

/* Of each round by itself, so that a drift in the disk's speed cancels out. */
static void print_ratio(const struct series *above, const struct series *below)
{
	struct series ratios;

	for (int i = 0; i < config.rounds; i++)
		ratios.values[i] = above->values[i] / below->values[i];
	ratios = sorted(ratios);
	printf("  %5.2f (%.2f to %.2f)\n", median(ratios), ratios.values[0],
	       ratios.values[config.rounds - 1]);
}

/* Not by fork(), which would leave every page of the pool write-protected. */
static pid_t spawn_fio(const char *direction, int output)
{
	char rw[16], size[32], file[48];
	char *argv[] = { "fio",
			 "--name=spill",
			 "--ioengine=io_uring",
			 "--direct=1",
			 "--bs=1M",
			 "--iodepth=16",
			 "--output-format=json",
			 rw,
			 size,
			 file,
			 NULL };
	posix_spawn_file_actions_t actions;
	pid_t child;

	snprintf(rw, sizeof(rw), "--rw=%s", direction);
	snprintf(size, sizeof(size), "--size=%zu", config.size);
	snprintf(file, sizeof(file), "--filename=%s", config.fio_file);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	if (posix_spawnp(&child, "fio", &actions, NULL, argv, environ))
		die("cannot start fio; install it");
	posix_spawn_file_actions_destroy(&actions);
	return child;
}

/* The seconds that fio takes to "write" or "read" the size. */
static double run_fio(const char *direction)
{
	struct json_object *report, *rate;
	int output[2], status;
	double seconds;
	pid_t child;

	if (pipe2(output, O_CLOEXEC))
		die(strerror(errno));
	child = spawn_fio(direction, output[1]);
	close(output[1]);
	report = json_object_from_fd(output[0]);
	close(output[0]);
	if (waitpid(child, &status, 0) != child || status ||
	    json_pointer_getf(report, &rate, "/jobs/0/%s/bw_bytes", direction))
		die("fio failed; it needs io_uring, and direct I/O in the folder");
	seconds = config.size / json_object_get_double(rate);
	json_object_put(report);
	return seconds;
}

static struct berth_pool *new_pool(void)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = config.node, .spill_dir = "." };
	struct berth_pool *pool;

	check(berth_pool_create(&opts, &pool));
	return pool;
}

static void reset_peak_rss(void)
{
	int fd = open("/proc/self/clear_refs", O_WRONLY);

	if (fd < 0 || write(fd, "5", 1) != 1)
		die("cannot reset the peak of RSS");
	close(fd);
}

/* Returns how far RSS rose above the larger of its values before and after. */
static uint64_t time_call(struct berth_pool *pool, const enum berth_tier *tier, double *seconds)
{
	uint64_t before = status_bytes("VmRSS:"), rest, peak;
	double start;

	reset_peak_rss();
	start = now();
	check(tier ? berth_pool_evict(pool, *tier) : berth_pool_restore(pool));
	*seconds = now() - start;
	rest = max_size(before, status_bytes("VmRSS:"));
	peak = status_bytes("VmHWM:");
	return peak - min_size(peak, rest);
}

static uint64_t time_cycle(struct berth_pool *pool, enum berth_tier tier, struct cycles *cycles,
			   int round)
{
	uint64_t rise = time_call(pool, &tier, &cycles->out.values[round]);

	return max_size(rise, time_call(pool, NULL, &cycles->back.values[round]));
}

static void time_fio(struct cycles *cycles, int round)
{
	cycles->out.values[round] = run_fio("write");
	cycles->back.values[round] = run_fio("read");
	unlink(config.fio_file);
}

static void print_speeds(const char *name, const struct series *berth, const struct series *fio)
{
	printf("  %-8s %8.0f MiB/s %8.0f MiB/s", name, config.size / median(*berth) / MiB,
	       config.size / median(*fio) / MiB);
	print_ratio(fio, berth);
}

static void beside_fio(void)
{
	size_t count = (config.size + TENSOR_SIZE - 1) / TENSOR_SIZE;
	void **blocks = calloc(count, sizeof(*blocks));
	struct berth_pool *pool = new_pool();
	struct berth_evict_info info;
	struct cycles berth, fio;
	uint64_t rise = 0;

	if (!blocks)
		die(strerror(ENOMEM));
	for (size_t i = 0; i < count; i++) {
		size_t size = min_size(TENSOR_SIZE, config.size - i * TENSOR_SIZE);

		check(berth_alloc(pool, size, 0, &blocks[i]));
		check(pattern_write(blocks[i], size, i));
	}
	for (int round = 0; round < config.rounds; round++) {
		if (round % 2)
			time_fio(&fio, round);
		rise = max_size(rise, time_cycle(pool, BERTH_TIER_DISK, &berth, round));
		if (!(round % 2))
			time_fio(&fio, round);
	}
	for (size_t i = 0; i < count; i++)
		check(pattern_check(blocks[i], min_size(TENSOR_SIZE, config.size - i * TENSOR_SIZE),
				    i));

	info = evict_info(pool);
	printf("%zu MiB to %s and back, by %s and %s I/O; medians of %d rounds\n",
	       (size_t)(config.size / MiB), config.dir,
	       info.io & BERTH_IO_URING ? "io_uring" : "threads",
	       info.io & BERTH_IO_DIRECT ? "direct" : "buffered", config.rounds);
	printf("  %-8s %14s %14s  %s\n", "", "Berth", "fio", "ratio of speeds (target 0.85)");
	print_speeds("spill", &berth.out, &fio.out);
	print_speeds("restore", &berth.back, &fio.back);
	printf("  staging  %.1f MiB; RSS rose by at most %.1f MiB (target under 128)\n",
	       (double)info.staging_bytes / MiB, (double)rise / MiB);
	check(berth_pool_destroy(pool));
	free(blocks);
}

/* Allocates @count blocks, and keeps one in every @stride. */
static struct berth_pool *scattered_pool(size_t count, size_t stride)
{
	void **blocks = calloc(count, sizeof(*blocks));
	struct berth_pool *pool = new_pool();

	if (!blocks)
		die(strerror(ENOMEM));
	for (size_t i = 0; i < count; i++)
		check(berth_alloc(pool, SPARSE_BLOCK, 0, &blocks[i]));
	for (size_t i = 0; i < count; i++)
		check(i % stride ? berth_free(blocks[i]) :
				   pattern_write(blocks[i], SPARSE_BLOCK, i));
	free(blocks);
	return pool;
}

static void print_times(const char *name, const struct series *sparse, const struct series *packed)
{
	printf("  %-8s %11.1f ms %11.1f ms", name, median(*sparse) * 1e3, median(*packed) * 1e3);
	print_ratio(sparse, packed);
}

static void sparse_beside_packed(void)
{
	size_t live = 10 * config.size / SPARSE_BLOCK / SPARSE_STRIDE;
	struct cycles cycles[2];
	uint64_t held = 0;

	for (int run = 0; run < 2 * config.rounds; run++) {
		bool packed = run % 2 != run / 2 % 2;
		size_t stride = packed ? 1 : SPARSE_STRIDE;
		/* Anew each time: an eviction drops the empty chunks for good. */
		struct berth_pool *pool = scattered_pool(live * stride, stride);

		held = max_size(held, pool_stats(pool).held_bytes);
		time_cycle(pool, BERTH_TIER_DISK, &cycles[packed], run / 2);
		check(berth_pool_destroy(pool));
	}
	printf("%zu MiB live in a pool of %.1f GiB, and packed\n",
	       (size_t)(live * SPARSE_BLOCK / MiB), (double)held / GiB);
	printf("  %-8s %14s %14s  %s\n", "", "scattered", "packed", "ratio of times");
	print_times("spill", &cycles[0].out, &cycles[1].out);
	print_times("restore", &cycles[0].back, &cycles[1].back);
}

static bool parse_options(int argc, char **argv)
{
	const char *dir = getenv("BERTH_SPILL_DIR");
	int option;

	if (dir && *dir)
		config.dir = dir;
	while ((option = getopt(argc, argv, "d:m:n:r:")) != -1) {
		if (option == 'd')
			config.dir = optarg;
		else if (option == 'm')
			config.size = strtoul(optarg, NULL, 10) * MiB;
		else if (option == 'r')
			config.rounds = (int)strtol(optarg, NULL, 10);
		else if (option != 'n' || berth_node_parse(optarg, &config.node))
			return false;
	}
	return optind == argc && config.size >= 8 * MiB && config.rounds > 0 &&
	       config.rounds <= ROUNDS_MAX;
}

int main(int argc, char **argv)
{
	if (!parse_options(argc, argv)) {
		fprintf(stderr, "usage: bench [-d FOLDER] [-m MIB] [-n NODE] [-r ROUNDS]\n");
		return 2;
	}
	if (chdir(config.dir))
		die("cannot enter the folder");
	snprintf(config.fio_file, sizeof(config.fio_file), "berth-bench-%d", getpid());
	beside_fio();
	sparse_beside_packed();
	return 0;
}
