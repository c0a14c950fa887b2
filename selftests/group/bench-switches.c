// SPDX-License-Identifier: MIT
/* Counts, not times: each row shows the worst of its rounds. */
#include <pthread.h>
#include <unistd.h>

#include "selftests/group/bench.h"

#define MODELS 4
#define REQUESTS 24
#define SWITCHES_MAX 8
#define MODEL_SIZE (16 * MiB)
#define REQUEST_US 2000
#define CHUNK (2 * MiB)

static struct tenant models[MODELS];

static void add_models(int count, size_t size, uint64_t flags)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = BERTH_CPU(0), .chunk_size = CHUNK);

	for (struct tenant *model = models; model < models + count; model++) {
		check(berth_pool_create(&opts, &model->pool));
		check(berth_pool_set_evict_opts(model->pool,
						EVICT_OPTS(.flags = BERTH_EVICT_AUTO | flags)));
		check(tenant_add(model, 1, size));
	}
}

static void remove_models(void)
{
	for (int i = 0; i < MODELS; i++)
		check(tenant_destroy(&models[i]));
	check(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 0));
}

static int serve_request(int index, const void *barrier)
{
	struct tenant *model = &models[index % MODELS];

	pthread_barrier_wait((pthread_barrier_t *)barrier);
	check(berth_pool_pin_wait(model->pool, -1));
	check(tenant_check(model));
	usleep(REQUEST_US);
	return berth_pool_unpin(model->pool);
}

static uint64_t count_restores(void)
{
	uint64_t restores = 0;

	for (int i = 0; i < MODELS; i++)
		restores += evict_info(models[i].pool).restores;
	return restores;
}

static void count_switches(void)
{
	pthread_barrier_t barrier;
	size_t most = 0;

	pthread_barrier_init(&barrier, NULL, REQUESTS);
	check(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, MODEL_SIZE));
	add_models(MODELS, MODEL_SIZE, 0);
	for (int round = 0; round < config.rounds; round++) {
		uint64_t before = count_restores();

		check(run_threads(REQUESTS, serve_request, &barrier));
		most = max_size(most, count_restores() - before);
	}
	printf("%d requests at once for %d models in the room of one: %zu switches, at most %d: %s\n",
	       REQUESTS, MODELS, most, SWITCHES_MAX, judge(most <= SWITCHES_MAX));
	remove_models();
	pthread_barrier_destroy(&barrier);
}

/* The shortfall is no multiple of a chunk, so some of the last chunk moves in vain. */
static void count_moved_bytes(void)
{
	size_t shortfall = MODEL_SIZE / 4 + CHUNK / 2, most = 0;

	check(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 2 * MODEL_SIZE - shortfall));
	add_models(2, MODEL_SIZE, BERTH_EVICT_PARTIAL);
	for (int round = 0; round < config.rounds; round++) {
		struct tenant *coming = &models[round % 2], *leaving = &models[!(round % 2)];
		uint64_t before = evict_info(leaving->pool).copied_bytes;

		check(berth_pool_pin_wait(coming->pool, -1) ?: tenant_check(coming));
		most = max_size(most, evict_info(leaving->pool).copied_bytes - before);
		check(berth_pool_unpin(coming->pool));
	}
	printf("a partial eviction for a shortfall of %zu MiB: %zu MiB moved, at most %zu: %s\n",
	       shortfall / MiB, most / MiB, (shortfall + CHUNK) / MiB,
	       judge(most <= shortfall + CHUNK));
	remove_models();
}

void bench_switches(void)
{
	unsetenv("BERTH_GROUP");
	printf("\nModels of %zu MiB in host memory, in one process\n", MODEL_SIZE / MiB);
	count_switches();
	count_moved_bytes();
}
