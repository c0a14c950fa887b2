/* SPDX-License-Identifier: MIT */
/* What the programs that time a GPU share. */
#ifndef SELFTESTS_CUDA_MEASURE_H
#define SELFTESTS_CUDA_MEASURE_H

#include <stdio.h>
#include <time.h>

#include "selftests/cuda/gpu.h"
#include "selftests/lib/test.h"

/* Each figure is the median of this many rounds. */
#define ROUNDS 7

static inline void check(int result, const char *call)
{
	if (!result)
		return;
	fprintf(stderr, "%s: %s gives %d. %s\n", program_invocation_short_name, call, result,
		result < 0 ? berth_last_error() : "");
	exit(1);
}

#define MUST(call) check(call, #call)

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline int compare(const void *left, const void *right)
{
	const double *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

static inline double median(double *samples)
{
	qsort(samples, ROUNDS, sizeof(*samples), compare);
	return samples[ROUNDS / 2];
}

static inline bool on_a_model(void)
{
	return getenv("BERTH_MODEL_CUDA") || model_kfd();
}

/* The program's one argument. It exits on a wrong one. */
static inline size_t mib_argument(int argc, char **argv)
{
	size_t mib = argc > 1 ? strtoul(argv[1], NULL, 10) : 4096;

	if (argc <= 2 && mib && mib <= MiB)
		return mib;
	fprintf(stderr, "usage: %s [MIB]\n", program_invocation_short_name);
	exit(2);
}

#endif
