// SPDX-License-Identifier: MIT
/* Eviction and migration of a pool with blocks behind fences, and fences that call the library. */
#include <pthread.h>
#include <semaphore.h>

#include "selftests/evict/fixture.h"

#define SIZE (2 * MiB)

/* Work that finishes when it is waited for, unless @hook fails. */
struct work {
	int (*hook)(struct work *work);
	struct berth_pool *pool;
	void *block;
	bool done;
	int results[4];

	pthread_t thread;
	sem_t asked;
};

static int work_poll(void *data)
{
	return ((struct work *)data)->done;
}

static int work_wait(void *data)
{
	struct work *work = data;
	int ret = work->hook ? work->hook(work) : 0;

	work->done = !ret;
	return ret;
}

static int free_behind(struct berth_pool *pool, struct work *work)
{
	struct berth_fence fence = { sizeof(fence), work, work_poll, work_wait };
	void *block;

	work->done = false;
	return berth_alloc(pool, SIZE, 0, &block) ?: berth_free_after(block, &fence);
}

/* Moves @pool to where it is: a whole migration on any machine, if its memory can migrate. */
static int migrate_on_the_spot(struct berth_pool *pool, int node)
{
	return berth_pool_can_migrate(pool, node) == -EOPNOTSUPP ? berth_pool_trim(pool) :
								   berth_pool_migrate(pool, node);
}

TEST_F(evict, an_export_ends_when_its_block_is_freed_behind_a_fence)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct tenant *tenant = &self->others[0];
	static struct work work;
	struct berth_fence fence = { sizeof(fence), &work, work_poll, work_wait };
	void *block;

	if (berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE), &tenant->pool) ==
	    -EOPNOTSUPP)
		SKIP(return, "this memory cannot be exported");
	ASSERT_OK(berth_alloc(tenant->pool, SIZE, 0, &block));
	ASSERT_OK(berth_export(block, &share));
	ASSERT_EQ(0, close(share.fd));
	ASSERT_OK(berth_free_after(block, &fence));
	ASSERT_OK(berth_pool_evict(tenant->pool, BERTH_TIER_HOST));
	ASSERT_TRUE(work.done);
}

static int read_signal(struct work *work)
{
	uint64_t value;

	return berth_copy(&value, work->block, sizeof(value));
}

TEST_F(evict, a_fence_may_keep_its_signal_in_the_pool)
{
	static struct work work = { read_signal };

	ASSERT_OK(berth_alloc(self->pool, 8, 0, &work.block));
	ASSERT_OK(free_behind(self->pool, &work));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	ASSERT_TRUE(work.done);
	ASSERT_OK(free_behind(self->pool, &work));
	ASSERT_OK(migrate_on_the_spot(self->pool, variant->node));
	ASSERT_TRUE(work.done);
}

static void end_registrations(struct berth_pool *pool, void *data)
{
	struct work *work = data;

	work->results[0] = work->done;
}

TEST_F(evict, registrations_outlast_the_work_behind_a_fence)
{
	static struct work work;

	ASSERT_OK(berth_pool_set_evict_opts(
		self->pool, EVICT_OPTS(.before_remap = end_registrations, .data = &work)));
	ASSERT_OK(free_behind(self->pool, &work));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_TRUE(work.results[0]);
}

static int allocate_elsewhere(struct work *work)
{
	work->results[0] = berth_alloc(work->pool, SIZE, 0, &work->block);
	return 0;
}

TEST_F(evict, a_fence_does_not_wait_for_the_eviction_that_waits_for_it)
{
	static struct work work = { allocate_elsewhere };

	ADD_POOL(0);
	work.pool = self->others[0].pool;
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, SIZE));
	ASSERT_OK(free_behind(self->pool, &work));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
	ASSERT_EQ(-ENOMEM, work.results[0]);
}

static int evict_under_the_work(struct work *work)
{
	struct berth_job *job;

	work->results[0] = berth_pool_evict(work->pool, BERTH_TIER_HOST);
	work->results[1] = berth_pool_evict_start(work->pool, BERTH_TIER_HOST, &job);
	if (!work->results[0] || work->results[1])
		return 0;
	work->block = job;
	work->results[1] = berth_job_wait(job);
	return 0;
}

TEST_F(evict, a_fence_cannot_evict_the_memory_that_it_guards)
{
	static struct work work = { evict_under_the_work };
	void *block;

	work.pool = self->pool;
	ASSERT_OK(berth_pool_set_limit(self->pool, SIZE));
	ASSERT_OK(free_behind(self->pool, &work));
	/* It waits for the fence, and then races with the job. */
	berth_alloc(self->pool, SIZE, 0, &block);
	ASSERT_EQ(-EDEADLK, work.results[0]);
	ASSERT_EQ(-EDEADLK, work.results[1]);
	ASSERT_OK(berth_job_wait(work.block));
}

/* Runs on a thread of its own, while the migration goes on to wait for it. */
static int poll_slowly(void *data)
{
	struct work *work = data;

	sem_post(&work->asked);
	usleep(50000);
	work->results[0] = read_signal(work);
	work->results[1] = berth_pool_restore(work->pool);
	work->results[2] = berth_pool_destroy(work->pool);
	return 1;
}

static void *free_late(void *data)
{
	struct berth_fence fence = { sizeof(fence), data, poll_slowly, work_wait };
	struct work *work = data;
	void *block;

	work->results[3] =
		berth_alloc(work->pool, SIZE, 0, &block) ?: berth_free_after(block, &fence);
	return NULL;
}

static void start_late_free(struct berth_pool *pool, void *data)
{
	struct work *work = data;

	if (!pthread_create(&work->thread, NULL, free_late, work))
		sem_wait(&work->asked);
}

TEST_F(evict, a_fence_does_not_wait_for_the_migration_that_waits_for_it)
{
	static struct work work;

	if (berth_pool_can_migrate(self->pool, variant->node) == -EOPNOTSUPP)
		SKIP(return, "this memory has nowhere to migrate to");
	work.pool = self->pool;
	ASSERT_EQ(0, sem_init(&work.asked, 0, 0));
	ASSERT_OK(berth_alloc(self->pool, 8, 0, &work.block));
	ASSERT_OK(berth_pool_set_evict_opts(
		self->pool, EVICT_OPTS(.before_remap = start_late_free, .data = &work)));
	ASSERT_OK(berth_pool_migrate(self->pool, variant->node));
	ASSERT_EQ(0, pthread_join(work.thread, NULL));
	ASSERT_TRUE(!work.results[0] || work.results[0] == -EBUSY);
	ASSERT_EQ(-EDEADLK, work.results[1]);
	ASSERT_EQ(-EDEADLK, work.results[2]);
	ASSERT_EQ(0, work.results[3]);
}

static int time_out(struct work *work)
{
	return -ETIMEDOUT;
}

TEST_F(evict, a_pool_that_could_not_be_destroyed_still_takes_turns)
{
	static struct work work = { time_out };

	ADD_POOL(0);
	ASSERT_OK(berth_pool_set_evict_opts(
		self->pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO, .auto_tier = BERTH_TIER_DISK)));
	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	ASSERT_OK(free_behind(self->pool, &work));
	ASSERT_FAILS(-ETIMEDOUT, berth_pool_destroy(self->pool), "fence");
	work.hook = NULL;
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 2 * SIZE));
	ASSERT_OK(tenant_add(&self->others[0], 1, 2 * SIZE));
	ASSERT_EVICTED(&self->weights);
}

TEST_HARNESS_MAIN
