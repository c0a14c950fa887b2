/* SPDX-License-Identifier: MIT */
/* What the parts of the benchmark of sleep and wake share. */
#ifndef SELFTESTS_EVICT_SLEEP_BENCH_BENCH_H
#define SELFTESTS_EVICT_SLEEP_BENCH_BENCH_H

#include <stdio.h>

#include "selftests/evict/tenant.h"

#define ROUNDS_MAX 99
/* The least slowdown of a simulation, in which pinning is this many times less slow. */
#define SLOWDOWN_MIN 16

extern struct config {
	const char *dir;
	int node;
	size_t size;
	int rounds;
	unsigned int slowdown; /* Of a model in its timed mode, or 0. */
} config;

/* measure.c */

/* A figure from each round. */
struct series {
	double values[ROUNDS_MAX];
};

/* What a ratio must reach. If both are 0, it is only shown. */
struct target {
	double least, most;
};

#define AT_LEAST(ratio) ((struct target){ .least = (ratio) })
#define AT_MOST(ratio) ((struct target){ .most = (ratio) })
#define NO_TARGET ((struct target){ 0 })

extern bool missed_a_target;

/* Ends the program with the last error unless @ret is 0. */
void check(int ret);
/* Ends the program with errno's text unless @ok. */
void check_system(bool ok, const char *action);
double now(void);
double median(const struct series *series);
/* Divides round by round, so that a drift in the machine's speed cancels out. */
struct series divide(const struct series *above, const struct series *below);
/* The word for a target that was @met or not. The second is for times, which a model may not have. */
const char *judge(bool met);
const char *verdict(bool met);
void print_heading(const char *baseline);
/* These take seconds. The first shows how fast config.size moved, and the ratio of the speeds. */
void print_speeds(const char *name, const struct series *ours, const struct series *baseline,
		  struct target target);
void print_times(const char *name, const struct series *ours, const struct series *baseline,
		 struct target target);

/* A pool on config.node that spills to the current folder. */
struct berth_pool *new_pool(size_t chunk_size);
/* These return seconds. */
double time_sleep(struct berth_pool *pool, enum berth_tier tier);
double time_wake(struct berth_pool *pool);

/* plain.c: the host with no Berth. */

/* Untouched, and transparent huge pages where the kernel has them. munmap() frees them. */
char *map_huge_pages(size_t size);

/*
 * Makes the next config.size bytes of new pages as new as they can be: just touched, and just freed.
 * In a virtual machine, pages that have been free for a while cost several times as much.
 */
void renew_pages(void);

struct plain_file {
	int fd;
	char *pages; /* They and the file have config.size bytes, and the same ones. */
};

void plain_open(struct plain_file *file);
void plain_close(struct plain_file *file);
/* These return seconds. The first makes a new file, and the second new pages. */
double plain_write(struct plain_file *file);
double plain_read(struct plain_file *file);
void print_host_rates(void);

/* The tables, each in the file of its name. */

void bench_disk(void);
void bench_scattered(void);
void bench_link(void);
void bench_changes(void);
void bench_parts(void);

#endif
