// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "selftests/lib/test.h"

struct runner {
	pthread_t thread;
	pthread_barrier_t *start;
	int (*work)(int index, const void *data);
	const void *data;
	int index, result;
};

static void *run(void *data)
{
	struct runner *runner = data;

	pthread_barrier_wait(runner->start);
	runner->result = runner->work(runner->index, runner->data);
	if (runner->result)
		printf("# thread %d gave %d: %s\n", runner->index, runner->result,
		       berth_last_error());
	return NULL;
}

int run_threads(int count, int (*work)(int index, const void *data), const void *data)
{
	struct runner *runners = calloc(count, sizeof(*runners));
	pthread_barrier_t start;
	int ret = 0;

	if (!runners || pthread_barrier_init(&start, NULL, count))
		abort();
	for (int i = 0; i < count; i++) {
		runners[i] =
			(struct runner){ .start = &start, .work = work, .data = data, .index = i };
		if (pthread_create(&runners[i].thread, NULL, run, &runners[i]))
			abort();
	}
	for (int i = 0; i < count; i++) {
		pthread_join(runners[i].thread, NULL);
		ret = ret ?: runners[i].result;
	}
	pthread_barrier_destroy(&start);
	free(runners);
	return ret;
}
