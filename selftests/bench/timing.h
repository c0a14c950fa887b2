/* SPDX-License-Identifier: MIT */
/* How the benchmarks of allocation take a time. */
#ifndef SELFTESTS_BENCH_TIMING_H
#define SELFTESTS_BENCH_TIMING_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "lib/base/compiler.h"

#define BATCHES 21

static inline void require(bool holds, const char *what)
{
	if (likely(holds))
		return;
	fprintf(stderr, "%s failed\n", what);
	exit(1);
}

/* In nanoseconds. */
static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

struct stopwatch {
	int batch;
	double began;
};

/* Runs the statement that follows BATCHES times, and leaves the shortest time in @best. */
#define fastest(best)                                                                           \
	for (struct stopwatch watch = { 0, ((best) = INFINITY, now()) }; watch.batch < BATCHES; \
	     (best) = fmin(best, now() - watch.began), watch.batch++, watch.began = now())

#endif
