// SPDX-License-Identifier: MIT
/*
 * In the "tiers" guest: sleeping and waking in a cgroup that is short. Each call
 * succeeds or gives -ENOMEM. The guest fails if anything is killed.
 */
#include <pthread.h>
#include <sys/mman.h>

#include "selftests/guest/tiers.h"

#define RANKS 8
#define SMALL_BLOCKS 100
#define SMALL_SIZE (40 * KiB)

#define FILL(block, size)                                         \
	do {                                                      \
		ASSERT_OK(placed_alloc(block, 0, 0, NULL, size)); \
		placed_touch(block);                              \
	} while (0)

#define ASSERT_OK_OR_SHORT(call)                                                      \
	do {                                                                          \
		int ret = (call);                                                     \
                                                                                      \
		ASSERT_TRUE(!ret || ret == -ENOMEM) TH_LOG("%s", berth_last_error()); \
	} while (0)

/* Whatever happened under the limit, nothing is lost. */
#define ASSERT_WAKES_WITHOUT_LIMIT(pool)                         \
	do {                                                     \
		ASSERT_EQ(0, cgroup_enter("memory.max", "max")); \
		ASSERT_OK(berth_pool_restore(pool));             \
	} while (0)

TEST(a_restore_counts_its_staging)
{
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("memory.max", "120M"));
	FILL(&block, 100 * MiB);
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_DISK));
	ASSERT_OK_OR_SHORT(berth_pool_restore(block.pool));
	ASSERT_WAKES_WITHOUT_LIMIT(block.pool);
	ASSERT_TRUE(placed_intact(&block));
}

/* Each small block lies in a transparent huge page of its own. */
TEST(a_restore_counts_the_pages_that_it_touches_and_not_the_live_bytes)
{
	void *small[SMALL_BLOCKS], *gaps[SMALL_BLOCKS];
	struct berth_pool *pool;

	ASSERT_EQ(0, cgroup_enter("memory.max", "max"));
	ASSERT_OK(berth_pool_create(NULL, &pool));
	for (int i = 0; i < SMALL_BLOCKS; i++) {
		ASSERT_OK(berth_alloc(pool, SMALL_SIZE, 0, &small[i]));
		ASSERT_OK(berth_alloc(pool, 2 * MiB, 0, &gaps[i]));
		ASSERT_OK(pattern_write(small[i], SMALL_SIZE, i));
	}
	for (int i = 0; i < SMALL_BLOCKS; i++)
		ASSERT_OK(berth_free(gaps[i]));
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, cgroup_enter("memory.max", "64M"));
	ASSERT_OK_OR_SHORT(berth_pool_restore(pool));
	ASSERT_WAKES_WITHOUT_LIMIT(pool);
	for (int i = 0; i < SMALL_BLOCKS; i++)
		ASSERT_OK(pattern_check(small[i], SMALL_SIZE, i));
}

TEST(of_two_restores_that_do_not_fit_together_one_succeeds)
{
	struct berth_job *jobs[2];
	struct placed blocks[2];
	int first, second;

	ASSERT_EQ(0, cgroup_enter("memory.max", "150M"));
	for (int i = 0; i < 2; i++) {
		FILL(&blocks[i], 80 * MiB);
		ASSERT_OK(berth_pool_evict(blocks[i].pool, BERTH_TIER_DISK));
	}
	for (int i = 0; i < 2; i++)
		ASSERT_OK(berth_pool_restore_start(blocks[i].pool, &jobs[i]));
	first = berth_job_wait(jobs[0]);
	second = berth_job_wait(jobs[1]);
	ASSERT_TRUE(!first || !second);
	ASSERT_EQ(-ENOMEM, first + second);
	for (int i = 0; i < 2; i++) {
		ASSERT_WAKES_WITHOUT_LIMIT(blocks[i].pool);
		ASSERT_TRUE(placed_intact(&blocks[i]));
	}
}

TEST(memory_high_sends_a_backup_to_disk)
{
	struct berth_evict_info info = { .sz = sizeof(info) };
	struct placed block;

	ASSERT_EQ(0, cgroup_enter("memory.high", "96M"));
	FILL(&block, 64 * MiB);
	ASSERT_OK(berth_pool_evict(block.pool, BERTH_TIER_AUTO));
	ASSERT_OK(berth_pool_evict_info(block.pool, &info));
	ASSERT_GE(info.disk_bytes, 32 * MiB);
}

FIXTURE(ranks)
{
	pthread_barrier_t *barrier;
};

FIXTURE_VARIANT(ranks)
{
	enum berth_tier tier;
};

FIXTURE_VARIANT_ADD(ranks, automatic){ BERTH_TIER_AUTO };
FIXTURE_VARIANT_ADD(ranks, host){ BERTH_TIER_HOST };
FIXTURE_VARIANT_ADD(ranks, disk){ BERTH_TIER_DISK };

FIXTURE_SETUP(ranks)
{
	pthread_barrierattr_t shared;

	self->barrier = mmap(NULL, sizeof(*self->barrier), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	ASSERT_EQ(0, pthread_barrier_init(self->barrier, &shared, RANKS));
	ASSERT_EQ(0, cgroup_enter("memory.max", "176M"));
}

FIXTURE_TEARDOWN(ranks)
{
}

/* Returns the errno of the eviction. No rank exits, and so frees its memory, before all are done. */
static int sleep_with_the_others(pthread_barrier_t *barrier, enum berth_tier tier)
{
	struct placed block;
	int ret = placed_alloc(&block, 0, 0, NULL, 16 * MiB);

	if (!ret)
		placed_touch(&block);
	pthread_barrier_wait(barrier);
	if (!ret)
		ret = berth_pool_evict(block.pool, tier);
	pthread_barrier_wait(barrier);
	return -ret;
}

TEST_F_TIMEOUT(ranks, sleep_at_the_same_moment, 120)
{
	int status;

	for (int i = 0; i < RANKS; i++) {
		if (!fork())
			_exit(sleep_with_the_others(self->barrier, variant->tier));
	}
	for (int i = 0; i < RANKS; i++) {
		ASSERT_LT(0, wait(&status));
		ASSERT_TRUE(WIFEXITED(status));
		/* Only RAM alone may be too little. */
		if (variant->tier != BERTH_TIER_HOST || WEXITSTATUS(status) != ENOMEM)
			ASSERT_EQ(0, WEXITSTATUS(status));
	}
}

TEST_HARNESS_MAIN
