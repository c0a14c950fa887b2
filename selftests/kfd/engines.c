// SPDX-License-Identifier: MIT
/* Which engine a copy runs on, what it costs beside its bytes, and how copies overlap. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "models/kfd/hazards.h"
#include "selftests/kfd-model/log.h"
#include "selftests/kfd/amd.h"

#define CREATE_QUEUE AMDKFD_IOC_CREATE_QUEUE
#define SIZE (64 * KiB)

static size_t count_lines(const char *prefix)
{
	size_t count = 0;

	for (const char *line = log_text(); (line = log_find(line, prefix));)
		count++;
	return count;
}

/* A fill, and a copy in each direction, within amd0 and to the last GPU. */
static int copy_every_way(char *own, char *other, uint64_t seed)
{
	int ret = berth_fill(own, 1, SIZE) ?: pattern_write(own, SIZE, seed);

	ret = ret ?: berth_copy(own + SIZE, own, SIZE);
	ret = ret ?: berth_copy(other, own + SIZE, SIZE);
	return ret ?: pattern_check(other, SIZE, seed);
}

/* Which engine the driver picks depends on how many queues other processes hold. */
TEST_F(amd, only_uploads_use_engine_0_of_gfx90a)
{
	char *own, *other;

	REQUIRE_MODEL();
	own = NEW_BLOCK(2 * SIZE, .node = AMD0);
	other = NEW_BLOCK(SIZE, .node = self->gpus[self->gpu_count - 1]);
	for (char taken[] = "0"; *taken < '3'; ++*taken) {
		ASSERT_EQ(0, self->model->set("sdma-taken", taken));
		ASSERT_OK(copy_every_way(own, other, *taken));
		ASSERT_OK(berth_pool_trim(LAST_POOL));
	}
	EXPECT_EQ(0, model_kfd_hazards().wrong_engine);
}

static int engine_of_new_queue(void)
{
	const char *line = log_find(log_text(), "queue gpu=0 "), *last = NULL;

	for (; line; line = log_find(line, "queue gpu=0 "))
		last = line;
	return last ? atoi(strstr(last, "engine=") + strlen("engine=")) : -1;
}

TEST_F(amd, each_direction_has_an_engine)
{
	char *block = NEW_BLOCK(SIZE, .node = AMD0);
	int up, down;

	REQUIRE_MODEL();
	log_start();
	ASSERT_OK(pattern_write(block, SIZE, 1));
	up = engine_of_new_queue();
	ASSERT_OK(pattern_check(block, SIZE, 1));
	down = engine_of_new_queue();
	EXPECT_NE(up, down);
	spy_reset();
	ASSERT_OK(pattern_write(block, SIZE, 2));
	ASSERT_OK(pattern_check(block, SIZE, 2));
	EXPECT_EQ(0, spy_count(CREATE_QUEUE) + spy_count(ALLOC) + spy_count(MAP));
}

/* With two engines of one queue each, that leaves one on engine 1, and those for XGMI. */
TEST_F(amd, one_free_queue_is_enough)
{
	char *own, *other;

	REQUIRE_MODEL();
	own = NEW_BLOCK(2 * SIZE, .node = AMD0);
	other = NEW_BLOCK(SIZE, .node = self->gpus[self->gpu_count - 1]);
	ASSERT_EQ(0, self->model->set("sdma-queues", "1") ?: self->model->set("sdma-taken", "1"));
	ASSERT_OK(copy_every_way(own, other, 1));
	spy_reset();
	ASSERT_OK(copy_every_way(own, other, 2));
	EXPECT_EQ(0, spy_count(CREATE_QUEUE));
	EXPECT_EQ(0, model_kfd_hazards().wrong_engine);
}

TEST_F(amd, with_no_queue_left_an_eviction_tells_the_remedy_and_loses_nothing)
{
	char *block = NEW_BLOCK(SIZE, .node = AMD0);

	REQUIRE_MODEL();
	ASSERT_OK(pattern_write(block, SIZE, 1));
	ASSERT_OK(berth_pool_trim(LAST_POOL));
	ASSERT_EQ(0, self->model->set("sdma-queues", "0"));
	ASSERT_FAILS(-ENOMEM, berth_fill(block, 1, SIZE), "no SDMA queue left");
	ASSERT_FAILS(-ENOMEM, berth_pool_evict(LAST_POOL, BERTH_TIER_HOST), "HSA_ENABLE_SDMA=0");
	ASSERT_EQ(0, self->model->set("sdma-queues", NULL));
	EXPECT_OK(pattern_check(block, SIZE, 1));
}

/* Each UNMAP is a heavy flush of every TLB, which running kernels feel too. */
TEST_F(amd, a_spill_does_not_map_its_staging_memory_for_each_piece)
{
	const size_t size = 16 * MiB;
	char *block = NEW_BLOCK(size, .node = AMD0, .flags = BERTH_POOL_DEDICATED);

	ASSERT_OK(berth_fill(block, 7, size));
	spy_reset();
	ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_DISK));
	/* A buffer is unmapped once before it is freed, and no more. */
	EXPECT_LE(spy_count(UNMAP), spy_count(AMDKFD_IOC_FREE_MEMORY_OF_GPU));
	ASSERT_OK(berth_pool_restore(LAST_POOL));
	EXPECT_OK(bytes_check(block + size - MiB, MiB, 7));
}

TEST_F(amd, a_batch_flushes_and_fences_once)
{
	const size_t size = 8 * MiB;
	char *device = NEW_BLOCK(size, .node = AMD0, .chunk_size = 2 * MiB);
	char *pinned =
		NEW_BLOCK(size, .node = AMD0, .memory = BERTH_MEMORY_HOST, .chunk_size = 2 * MiB);
	char *plain = NEW_BLOCK(size, .node = self->cpu);
	bool gfx12 = !strncmp(node_info(self, AMD0).target, "gfx12", strlen("gfx12"));

	REQUIRE_MODEL();
	log_start();
	ASSERT_OK(berth_copy(device, pinned, size));
	/* This waits for the engine to log the fence that it has just written. */
	self->model->read(0, NULL, NULL, 0);
	EXPECT_GE(count_lines("sdma gpu=0 copy"), 4);
	EXPECT_LE(count_lines("sdma gpu=0 poll"), 1);
	EXPECT_LE(count_lines("sdma gpu=0 gcr"), 2);
	EXPECT_EQ(1, count_lines("sdma gpu=0 fence"));
	EXPECT_EQ(gfx12, count_lines("sdma gpu=0 fence 00130005"));

	/* Each staging slot needs a fence, but no flush. */
	log_start();
	ASSERT_OK(berth_copy(device, plain, size));
	EXPECT_LE(count_lines("sdma gpu=0 poll"), 1);
	EXPECT_LE(count_lines("sdma gpu=0 gcr"), 2);
}

struct copier {
	pthread_t thread;
	char *dst, *src;
	int result;
};

static void *copy(void *data)
{
	struct copier *copier = data;

	copier->result = berth_copy(copier->dst, copier->src, SIZE);
	return NULL;
}

static uint64_t bytes_submitted(uint64_t *const *pointers, size_t count)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += load_acquire(pointers[i]);
	return sum;
}

/* The engines stand still, so a copy gets into a ring only if no earlier one keeps it out. */
TEST_F(amd, copies_of_several_threads_are_in_flight_together)
{
	struct copier copiers[4];
	uint64_t *pointers[8];
	size_t count = 0;

	REQUIRE_MODEL();
	for (size_t i = 0; i < ARRAY_SIZE(copiers); i++) {
		char *device = NEW_BLOCK(SIZE, .node = AMD0);
		char *host = NEW_BLOCK(SIZE, .node = AMD0, .memory = BERTH_MEMORY_HOST);

		copiers[i] = (struct copier){ .dst = i % 2 ? host : device,
					      .src = i % 2 ? device : host };
		ASSERT_OK(pattern_write(copiers[i].src, SIZE, i));
		ASSERT_OK(pattern_check(copiers[i].src, SIZE, i));
	}
	for (; count < min_size(spy_count(CREATE_QUEUE), ARRAY_SIZE(pointers)); count++)
		pointers[count] =
			(uint64_t *)spy_call(CREATE_QUEUE, count).queue.write_pointer_address;

	ASSERT_EQ(0, self->model->set("sdma-hang", "1"));
	for (size_t i = 0; i < ARRAY_SIZE(copiers); i++) {
		uint64_t before = bytes_submitted(pointers, count);

		ASSERT_EQ(0, pthread_create(&copiers[i].thread, NULL, copy, &copiers[i]));
		for (int naps = 0; bytes_submitted(pointers, count) == before && naps < 6000;
		     naps++)
			usleep(1000);
		EXPECT_NE(before, bytes_submitted(pointers, count));
	}
	ASSERT_EQ(0, self->model->set("sdma-hang", NULL));
	for (size_t i = 0; i < ARRAY_SIZE(copiers); i++) {
		pthread_join(copiers[i].thread, NULL);
		EXPECT_EQ(0, copiers[i].result);
		EXPECT_OK(pattern_check(copiers[i].dst, SIZE, i));
	}
}

static int load_and_sleep(void)
{
	struct berth_pool *pool;
	void *block;

	return berth_pool_create(OPTS(.node = AMD0), &pool) ?:
		       berth_alloc(pool, MiB, 0, &block)    ?:
		       pattern_write(block, MiB, 1)	    ?:
							      berth_pool_evict(pool, BERTH_TIER_HOST);
}

/* With one queue on each engine, the queues of a few sleepers would be all that the GPU has. */
TEST_F(amd, sleeping_processes_leave_the_queues_to_others)
{
	int asleep[2], stay[2], status;
	char failed;

	REQUIRE_MODEL();
	ASSERT_EQ(0, self->model->set("sdma-queues", "1"));
	ASSERT_EQ(0, pipe(asleep) || pipe(stay));
	for (int i = 0; i < 10; i++) {
		if (!fork()) {
			self->model->allow_leaks();
			close(stay[1]);
			failed = !!load_and_sleep();
			_exit(write(asleep[1], &failed, 1) != 1 || read(stay[0], &failed, 1));
		}
		ASSERT_EQ(1, read(asleep[0], &failed, 1));
		ASSERT_EQ(0, failed);
	}
	close(stay[1]);
	while (wait(&status) > 0)
		EXPECT_EQ(0, status);
}

TEST_F(amd, a_sparse_commit_waits_once_for_many_steps)
{
	struct berth_pool *pool;
	void *block;

	REQUIRE_MODEL();
	ASSERT_OK(berth_pool_create(OPTS(.node = AMD0), &pool));
	ASSERT_OK(berth_alloc_sparse(pool, 128 * MiB, 0, &block));
	log_start();
	ASSERT_OK(berth_commit(block, 128 * MiB));
	EXPECT_EQ(3, count_lines("sdma gpu=0 fence"));
	EXPECT_OK(bytes_check((char *)block + 127 * MiB, MiB, 0));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_HARNESS_MAIN
