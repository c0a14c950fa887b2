/* SPDX-License-Identifier: MIT */
/*
 * The workloads, and main(): "PROGRAM KIND WORKLOAD NUMBER" prints one JSON object.
 *
 * Each allocator's source includes this and defines the functions declared below,
 * so a timed loop calls that allocator directly. A time is in nanoseconds, of the
 * fastest of several batches. No workload but "place" touches the memory.
 */
#ifndef SELFTESTS_BENCH_WORKLOADS_H
#define SELFTESTS_BENCH_WORKLOADS_H

#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/control.h"
#include "selftests/bench/timing.h"

/* NULL on failure. */
static inline void *take(size_t size);
static inline void give(void *ptr);

#ifndef PLAIN_ALLOCATOR
static void start(const char *kind);
/* Whether the allocator's own lookup of @inside agrees that it is in the block at @base. */
static inline bool finds(char *inside, char *base);
/* What it holds of its driver or the system; 0 if it does not tell. */
static uint64_t held(void);
#else
/* It needs no setting up, and cannot find a block from a pointer into it. */
#define start(kind) ((void)(kind))
#define finds(inside, base) false
#define held() 0
#endif

#define CHURN_BLOCKS 10000
#define CHURN_WARM_UP 100000
#define CHURN_BATCH 20000
#define PROBES 100000

static inline void *must_take(size_t size)
{
	void *ptr = take(size);

	require(ptr, "an allocation");
	return ptr;
}

static void *array(size_t count, size_t size)
{
	void *items = calloc(count, size);

	require(items, "calloc()");
	return items;
}

static uint64_t driver_calls(void)
{
	return model_kfd() ? model_kfd()->calls() : 0;
}

static void pairs(size_t size, size_t count)
{
	for (size_t i = 0; i < count; i++)
		give(must_take(size));
}

/* As many as take about two milliseconds. */
static size_t warm_up_pairs(size_t size)
{
	size_t count = 16;

	pairs(size, count);
	for (double began = now(); pairs(size, count), now() - began < 2e6; began = now())
		count *= 2;
	return count;
}

static void run_pair(size_t size)
{
	size_t count = warm_up_pairs(size);
	uint64_t calls = driver_calls();
	double best;

	fastest(best)
		pairs(size, count);
	printf("{\"ns\": %g, \"ioctls\": %g}\n", best / (double)count,
	       (double)(driver_calls() - calls) / (double)(count * BATCHES));
}

static size_t log_uniform(double least, double most)
{
	return (size_t)(least * pow(most / least, drand48()));
}

struct step {
	uint32_t index, size;
};

/* Frees a random block and allocates another. The held bytes are those of the warm-up's peak. */
static void run_churn(size_t count)
{
	size_t nr_steps = count + CHURN_WARM_UP + (size_t)BATCHES * CHURN_BATCH;
	struct step *steps = array(nr_steps, sizeof(*steps)), *step = steps;
	uint64_t *sizes = array(count, sizeof(*sizes)), live = 0, peak_live = 0, peak_held = 0;
	void **blocks = array(count, sizeof(*blocks));
	double best;

	for (size_t i = 0; i < nr_steps; i++)
		steps[i] = (struct step){ i < count ? i : lrand48() % count,
					  log_uniform(256, 16 * MiB) };
	for (; step < steps + count + CHURN_WARM_UP; step++) {
		if (blocks[step->index])
			give(blocks[step->index]);
		blocks[step->index] = must_take(step->size);
		live += step->size - sizes[step->index];
		sizes[step->index] = step->size;
		peak_live = max_size(peak_live, live);
		peak_held = max_size(peak_held, held());
	}
	fastest(best) {
		for (struct step *end = step + CHURN_BATCH; step < end; step++) {
			give(blocks[step->index]);
			blocks[step->index] = must_take(step->size);
		}
	}
	printf("{\"ns\": %g, \"held\": %g}\n", best / CHURN_BATCH,
	       (double)peak_held / (double)peak_live);
	free(steps);
	free(sizes);
	free(blocks);
}

struct probe {
	char *inside, *base;
};

static void run_query(size_t count)
{
	struct probe *blocks = array(count, sizeof(*blocks)), *probes;
	double best;

	for (size_t i = 0; i < count; i++) {
		size_t size = log_uniform(256, 8 * KiB);

		blocks[i].base = must_take(size);
		blocks[i].inside = blocks[i].base + lrand48() % size;
	}
	probes = array(PROBES, sizeof(*probes));
	for (size_t i = 0; i < PROBES; i++)
		probes[i] = blocks[lrand48() % count];
	fastest(best)
		for (size_t i = 0; i < PROBES; i++)
			require(finds(probes[i].inside, probes[i].base), "a lookup");
	printf("{\"ns\": %g}\n", best / PROBES);
	free(blocks);
	free(probes);
}

static double malloc_in_use(void)
{
	struct mallinfo2 info = mallinfo2();

	return (double)(info.uordblks + info.hblkhd);
}

/* With @count blocks of 256 bytes live, frees them in random order and replaces each. */
static void run_many(size_t count)
{
	void **blocks = array(count, sizeof(*blocks));
	double best, metadata = malloc_in_use();
	size_t next = 0;

	for (size_t i = 0; i < count; i++) {
		size_t other = lrand48() % (i + 1);

		blocks[i] = blocks[other];
		blocks[other] = must_take(256);
	}
	metadata = malloc_in_use() - metadata;
	fastest(best) {
		for (size_t i = 0; i < PROBES; i++, next = next + 1 < count ? next + 1 : 0) {
			give(blocks[next]);
			blocks[next] = must_take(256);
		}
	}
	printf("{\"ns\": %g, \"metadata\": %g}\n", best / PROBES, metadata / (double)count);
	free(blocks);
}

#define RING 4096
#define HANDFUL 256

static struct {
	pthread_barrier_t barrier;
	size_t count;
	void *ring[RING];
	size_t filled __cacheline_aligned;
	size_t emptied __cacheline_aligned;
} team;

static void pair_up(void)
{
	pairs(256, team.count);
}

static void wait_until(const size_t *counter, size_t least)
{
	while (__atomic_load_n(counter, __ATOMIC_ACQUIRE) < least)
		sched_yield();
}

static void produce(void)
{
	for (size_t at = team.filled, end = at + team.count; at < end;) {
		wait_until(&team.emptied, at + HANDFUL > RING ? at + HANDFUL - RING : 0);
		for (int i = 0; i < HANDFUL; i++)
			team.ring[at++ % RING] = must_take(256);
		__atomic_store_n(&team.filled, at, __ATOMIC_RELEASE);
	}
}

static void consume(void)
{
	for (size_t at = team.emptied, end = at + team.count; at < end;) {
		wait_until(&team.filled, at + HANDFUL);
		for (int i = 0; i < HANDFUL; i++)
			give(team.ring[at++ % RING]);
		__atomic_store_n(&team.emptied, at, __ATOMIC_RELEASE);
	}
}

static void *team_member(void *job)
{
	for (int batch = 0; batch < BATCHES; batch++) {
		pthread_barrier_wait(&team.barrier);
		((void (*)(void))job)();
		pthread_barrier_wait(&team.barrier);
	}
	return NULL;
}

/* The time for each block that passes, with @second, if any, on a thread of its own. */
static void run_team(void (*first)(void), void (*second)(void), size_t blocks_each_turn)
{
	pthread_t thread;
	double best;

	team.count = align_up(8 * warm_up_pairs(256), HANDFUL);
	pthread_barrier_init(&team.barrier, NULL, second ? 2 : 1);
	require(!second || !pthread_create(&thread, NULL, team_member, second), "a thread");
	fastest(best) {
		pthread_barrier_wait(&team.barrier);
		first();
		pthread_barrier_wait(&team.barrier);
	}
	require(!second || !pthread_join(thread, NULL), "a thread");
	printf("{\"ns\": %g}\n", best / (double)(team.count * blocks_each_turn));
}

static void run_threads(size_t count)
{
	run_team(pair_up, count > 1 ? pair_up : NULL, count > 1 ? 2 : 1);
}

static void run_handoff(size_t unused)
{
	run_team(produce, consume, 1);
}

/* From nothing to every page written to. */
static void run_place(size_t size)
{
	double best = INFINITY;

	for (int batch = 0; batch < 3; batch++) {
		double began = now();
		volatile char *block = must_take(size);

		for (size_t at = 0; at < size; at += 4 * KiB)
			block[at] = 1;
		best = fmin(best, now() - began);
		give((void *)block);
	}
	printf("{\"ns\": %g}\n", best);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(size_t number);
	} workloads[] = {
		{ "pair", run_pair },	{ "churn", run_churn },	    { "query", run_query },
		{ "many", run_many },	{ "threads", run_threads }, { "handoff", run_handoff },
		{ "place", run_place },
	};

	for (size_t i = 0; argc == 4 && i < ARRAY_SIZE(workloads); i++) {
		if (strcmp(argv[2], workloads[i].name) != 0)
			continue;
		start(argv[1]);
		workloads[i].run(max_size(strtoull(argv[3], NULL, 0), 1));
		return 0;
	}
	fprintf(stderr, "usage: %s KIND WORKLOAD NUMBER\n", argv[0]);
	return 2;
}

#endif
