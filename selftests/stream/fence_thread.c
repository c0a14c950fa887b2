// SPDX-License-Identifier: MIT
/* Threads that free behind fences while others trim and migrate the pool. */
#include <pthread.h>

#include "selftests/lib/harness.h"

#define THREADS 4
#define ROUNDS 1500

/* Its work is to fill the block when it finishes, which spoils any block that came too early. */
struct work {
	void *block;
	size_t size;
	int polls_left;
};

static struct berth_pool *pool;
static int pending, running = THREADS;

static int work_poll(void *data)
{
	struct work *work = data;

	return --work->polls_left <= 0;
}

static int work_wait(void *data)
{
	return 0;
}

static void work_release(void *data)
{
	struct work *work = data;

	memset(work->block, 0, work->size);
	free(work);
	__atomic_sub_fetch(&pending, 1, __ATOMIC_RELAXED);
}

static int use_block(uint64_t *random)
{
	struct berth_fence fence = { sizeof(fence), NULL, work_poll, work_wait, work_release };
	struct work work = { .size = 1 + next_random(random) % (80 * KiB),
			     .polls_left = (int)(next_random(random) % 5) };
	int ret = berth_alloc(pool, work.size, 0, &work.block);

	ret = ret ?: pattern_write(work.block, work.size, *random);
	ret = ret ?: pattern_check(work.block, work.size, *random);
	fence.data = ret ? NULL : malloc(sizeof(work));
	if (!fence.data)
		return ret ?: -ENOMEM;
	memcpy(fence.data, &work, sizeof(work));
	__atomic_add_fetch(&pending, 1, __ATOMIC_RELAXED);
	return berth_free_after(work.block, &fence);
}

static void *churn(void *seed)
{
	uint64_t random = (uintptr_t)seed;
	intptr_t ret = 0;

	for (int i = 0; i < ROUNDS && !ret; i++)
		ret = use_block(&random);
	__atomic_sub_fetch(&running, 1, __ATOMIC_RELAXED);
	return (void *)ret;
}

TEST(every_fence_is_released_once_and_no_block_is_reused_early)
{
	pthread_t threads[THREADS];
	void *ret;

	ASSERT_OK(berth_pool_create(&(struct berth_pool_opts){ .sz = sizeof(struct berth_pool_opts),
							       .node = BERTH_CPU(0),
							       .limit = 8 * MiB },
				    &pool));
	for (uintptr_t i = 0; i < THREADS; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, churn, (void *)i));
	while (load_relaxed(&running)) {
		EXPECT_OK(berth_pool_trim(pool));
		EXPECT_OK(berth_pool_migrate(pool, BERTH_CPU(0)));
		usleep(2000);
	}
	for (int i = 0; i < THREADS; i++) {
		pthread_join(threads[i], &ret);
		EXPECT_EQ(0, (intptr_t)ret);
	}
	ASSERT_OK(berth_pool_validate(pool));
	ASSERT_OK(berth_pool_destroy(pool));
	ASSERT_EQ(0, pending);
}

TEST_HARNESS_MAIN
