// SPDX-License-Identifier: MIT
/* What a child of fork() can do with its parent's pools. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "selftests/lib/harness.h"

#define SIZE (3 * MiB)

FIXTURE(fork)
{
	struct berth_pool *host, *other;
	void *ptr;
};

BACKEND_VARIANTS(fork);

FIXTURE_SETUP(fork)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(NULL, &self->host));
	ASSERT_OK(berth_alloc(self->host, SIZE, 0, &self->ptr));
	ASSERT_OK(pattern_write(self->ptr, SIZE, 1));
}

FIXTURE_TEARDOWN(fork)
{
	EXPECT_OK(berth_pool_destroy(self->other));
	EXPECT_OK(berth_pool_destroy(self->host));
}

/* Evaluates @result, an int, in a child. 0 if it was 0 there. */
#define IN_CHILD(result)                                \
	({                                              \
		int status = -1;                        \
		pid_t pid = fork();                     \
		if (!pid) {                             \
			alarm(20);                      \
			_exit(!!(result));              \
		}                                       \
		waitpid(pid, &status, 0) < 0 || status; \
	})

static int use_host_pool(struct berth_pool *pool, void *inherited)
{
	void *ptr;

	return pattern_check(inherited, SIZE, 1)	 ?:
		       pattern_write(inherited, SIZE, 2) ?:
		       berth_alloc(pool, 100, 0, &ptr)	 ?:
		       berth_free(inherited)		 ?:
		       berth_pool_trim(pool)		 ?:
		       berth_pool_validate(pool)	 ?:
							   berth_pool_destroy(pool);
}

TEST_F(fork, a_host_pool_works_in_the_child_and_stays_private)
{
	void *ptr;

	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->other));
	ASSERT_OK(berth_alloc(self->other, 100, 0, &ptr));
	ASSERT_EQ(0, IN_CHILD(use_host_pool(self->host, self->ptr)));
	ASSERT_OK(pattern_check(self->ptr, SIZE, 1));
}

static int is_turned_away(struct berth_pool *pool, void *inherited)
{
	void *ptr;

	return berth_alloc(pool, 100, 0, &ptr) != -ENODEV ||
	       !strstr(berth_last_error(), "fork()") || berth_free(inherited) != -ENODEV ||
	       berth_fill(inherited, 0, 100) != -ENODEV ||
	       berth_pool_evict(pool, BERTH_TIER_DISCARD) != -ENODEV ||
	       berth_pool_destroy(pool) != -ENODEV;
}

/* Memory of the child's own that landed there would pass for the pool's. */
static bool address_is_free(void *ptr)
{
	return mmap((void *)align_down((uintptr_t)ptr, getpagesize()), getpagesize(), PROT_NONE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED;
}

TEST_F(fork, memory_that_a_child_would_share_is_refused_there)
{
	uint64_t flags = variant->node == BERTH_CPU(0) ? BERTH_POOL_EXPORTABLE : 0;
	void *ptr;

	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = flags), &self->other));
	ASSERT_OK(berth_alloc(self->other, 100, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, 100, 3));
	ASSERT_EQ(0, IN_CHILD(is_turned_away(self->other, ptr)));
	ASSERT_EQ(0, IN_CHILD(address_is_free(ptr)));
	ASSERT_OK(pattern_check(ptr, 100, 3));
}

static bool stop;

static void *churn(void *pool)
{
	void *blocks[16] = { 0 };
	uint64_t state = 1;

	while (!__atomic_load_n(&stop, __ATOMIC_RELAXED)) {
		uint64_t choice = next_random(&state);
		void **block = &blocks[choice % ARRAY_SIZE(blocks)];

		if (berth_free(*block) ||
		    berth_alloc(pool, (size_t)64 << choice / 16 % 17, 0, block))
			abort();
	}
	return NULL;
}

TEST_F(fork, while_other_threads_allocate)
{
	pthread_t threads[2];

	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->other));
	ASSERT_EQ(0, pthread_create(&threads[0], NULL, churn, self->host));
	ASSERT_EQ(0, pthread_create(&threads[1], NULL, churn, self->other));
	for (int i = 0; i < 20; i++)
		EXPECT_EQ(0, IN_CHILD(use_host_pool(self->host, self->ptr)));
	__atomic_store_n(&stop, true, __ATOMIC_RELAXED);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_join(threads[i], NULL));
	ASSERT_OK(berth_pool_validate(self->host));
	ASSERT_OK(berth_pool_validate(self->other));
}

TEST_HARNESS_MAIN
