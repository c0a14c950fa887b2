// SPDX-License-Identifier: MIT
/* Timing, statistics and the rows of a table. */
#include <string.h>
#include <time.h>

#include "selftests/evict/sleep-bench/bench.h"

bool missed_a_target;

static void die(const char *what, const char *why)
{
	fprintf(stderr, "bench: %s: %s\n", what, why);
	exit(1);
}

void check(int ret)
{
	if (ret)
		die("Berth failed",
		    ret == -EILSEQ ? "a block came back with other bytes" : berth_last_error());
}

void check_system(bool ok, const char *action)
{
	if (!ok)
		die(action, strerror(errno));
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static struct series sorted(const struct series *series)
{
	struct series copy = *series;

	qsort(copy.values, config.rounds, sizeof(double), compare);
	return copy;
}

double median(const struct series *series)
{
	struct series order = sorted(series);

	return (order.values[(config.rounds - 1) / 2] + order.values[config.rounds / 2]) / 2;
}

struct series divide(const struct series *above, const struct series *below)
{
	struct series ratios = { 0 };

	for (int i = 0; i < config.rounds; i++)
		ratios.values[i] = above->values[i] / below->values[i];
	return ratios;
}

const char *judge(bool met)
{
	missed_a_target |= !met;
	return met ? "met" : "MISSED";
}

const char *verdict(bool met)
{
	if (!config.slowdown && (getenv("BERTH_MODEL_CUDA") || model_kfd()))
		return "not judged on a model";
	return judge(met);
}

void print_heading(const char *baseline)
{
	printf("  %-42s %13s %13s  %s\n", "", "", baseline, "ratio");
}

static void print_ratio(struct series ratios, struct target target)
{
	double ratio = median(&ratios);

	ratios = sorted(&ratios);
	printf("  %.3f", ratio);
	if (config.rounds > 1)
		printf(" (%.3f to %.3f)", ratios.values[0], ratios.values[config.rounds - 1]);
	if (target.least)
		printf("  at least %g: %s", target.least, verdict(ratio >= target.least));
	if (target.most)
		printf("  at most %g: %s", target.most, verdict(ratio <= target.most));
	puts(config.slowdown ? "  simulated" : "");
}

void print_speeds(const char *name, const struct series *ours, const struct series *baseline,
		  struct target target)
{
	double gb = (double)config.size / 1e9;

	printf("  %-42s %8.2f GB/s %8.2f GB/s", name, gb / median(ours), gb / median(baseline));
	print_ratio(divide(baseline, ours), target);
}

void print_times(const char *name, const struct series *ours, const struct series *baseline,
		 struct target target)
{
	printf("  %-42s %10.2f ms %10.2f ms", name, median(ours) * 1e3, median(baseline) * 1e3);
	print_ratio(divide(ours, baseline), target);
}

struct berth_pool *new_pool(size_t chunk_size)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = config.node, .spill_dir = ".",
		   .chunk_size = chunk_size);
	struct berth_pool *pool;

	check(berth_pool_create(&opts, &pool));
	return pool;
}

double time_sleep(struct berth_pool *pool, enum berth_tier tier)
{
	double start = now();

	check(berth_pool_evict(pool, tier));
	return now() - start;
}

double time_wake(struct berth_pool *pool)
{
	double start = now();

	check(berth_pool_restore(pool));
	return now() - start;
}
