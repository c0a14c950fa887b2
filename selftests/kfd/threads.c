// SPDX-License-Identifier: MIT
/* Residency and copies on shared chunks and shared engines, from several threads. */
#include <pthread.h>

#include "selftests/kfd/amd.h"

#define NR_THREADS 4
#define ROUNDS 100
#define SIZE (64 * KiB)

struct worker {
	pthread_t thread;
	const struct model_control *model;
	int gpu;
	char *own, *other;
	int result;
};

static int run_workers(struct worker *workers, void *(*work)(void *))
{
	int ret = 0;

	for (int i = 0; i < NR_THREADS; i++) {
		if (pthread_create(&workers[i].thread, NULL, work, &workers[i]))
			abort();
	}
	for (int i = 0; i < NR_THREADS; i++) {
		pthread_join(workers[i].thread, NULL);
		if (!ret)
			ret = workers[i].result;
	}
	return ret;
}

/* The copy maps the chunk too, and must not take it from those who have asked for it. */
static void *come_and_go(void *data)
{
	struct worker *worker = data;
	int ret = 0;

	for (int i = 0; i < ROUNDS && !ret; i++) {
		ret = berth_make_resident(worker->own, &worker->gpu, 1, BERTH_ACCESS_READ_WRITE);
		if (!ret)
			ret = berth_copy(worker->other, worker->own, SIZE);
		if (!ret && worker->model && !model_access(worker->model, worker->gpu, worker->own))
			ret = -EFAULT;
		if (!ret)
			ret = berth_make_unresident(worker->own, &worker->gpu, 1);
		if (!ret)
			ret = berth_copy(worker->own, worker->other, SIZE);
	}
	worker->result = ret;
	return NULL;
}

TEST_F(amd, blocks_of_one_chunk_keep_each_others_access)
{
	struct worker workers[NR_THREADS];
	struct berth_pool *shared;

	REQUIRE_TWO_GPUS();
	NEW_BLOCK(1, .node = AMD0,
		  .memory = link_info(self, AMD1, AMD0, 0).reach ? BERTH_MEMORY_DEVICE :
								   BERTH_MEMORY_HOST);
	shared = LAST_POOL;
	for (int i = 0; i < NR_THREADS; i++) {
		workers[i] = (struct worker){ .model = self->model,
					      .gpu = AMD1,
					      .other = NEW_BLOCK(SIZE, .node = AMD1) };
		ASSERT_OK(berth_alloc(shared, SIZE, 0, (void **)&workers[i].own));
		ASSERT_OK(pattern_write(workers[i].own, SIZE, i));
	}
	ASSERT_EQ(1, pool_stats(shared).chunks);
	ASSERT_EQ(0, run_workers(workers, come_and_go));
	for (int i = 0; i < NR_THREADS; i++)
		EXPECT_OK(pattern_check(workers[i].own, SIZE, i));
	EXPECT_GPU(NONE, AMD1, workers[0].own);
}

/* Trimming takes idle queues away from under the other threads. */
static void *copy_and_trim(void *data)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct worker *worker = data;
	int ret = berth_query(worker->own, &info);

	for (int i = 0; i < ROUNDS && !ret; i++) {
		uint64_t seed = (uintptr_t)worker + i;

		ret = pattern_write(worker->own, SIZE, seed);
		if (!ret)
			ret = berth_copy(worker->other, worker->own, SIZE);
		if (!ret)
			ret = pattern_check(worker->other, SIZE, seed);
		if (!ret && i % 25 == 0)
			ret = berth_pool_trim(info.pool);
	}
	worker->result = ret;
	return NULL;
}

TEST_F(amd, copies_in_both_directions_share_the_engines)
{
	const int ends[] = { AMD0, self->gpus[self->gpu_count - 1] };
	struct worker workers[NR_THREADS];

	for (int i = 0; i < NR_THREADS; i++) {
		workers[i].own = NEW_BLOCK(SIZE, .node = ends[i % 2]);
		workers[i].other = NEW_BLOCK(SIZE, .node = ends[!(i % 2)]);
	}
	EXPECT_EQ(0, run_workers(workers, copy_and_trim));
}

TEST_HARNESS_MAIN
