// SPDX-License-Identifier: MIT
/* Pools that take turns on one budget, from several threads. */
#include <pthread.h>
#include <sys/syscall.h>

#include "selftests/evict/fixture.h"

#define THREADS 3
#define POOLS 6
#define TURNS 25
#define SIZE (40 * KiB)

struct model {
	struct tenant tenant;
	pthread_mutex_t lock; /* of @seed and the block's contents */
	uint64_t seed;
	int unregistered; /* changed by the callbacks, which never overlap */
};

struct worker {
	pthread_t thread;
	struct model *models;
	uint64_t random;
	char failure[1024];
};

static void before_remap(struct berth_pool *pool, void *data)
{
	((struct model *)data)->unregistered++;
}

static void after_remap(struct berth_pool *pool, void *data)
{
	((struct model *)data)->unregistered--;
}

static int use(struct model *model)
{
	void *scratch;
	int ret = berth_alloc(model->tenant.pool, 1000, 0, &scratch);

	if (ret)
		return ret;
	pthread_mutex_lock(&model->lock);
	ret = pattern_check(model->tenant.blocks[0], SIZE, model->seed);
	if (!ret)
		ret = pattern_write(model->tenant.blocks[0], SIZE, ++model->seed);
	pthread_mutex_unlock(&model->lock);
	return ret ? ret : berth_free(scratch);
}

static int take_turn(struct model *model)
{
	int ret = berth_pool_pin(model->tenant.pool);

	if (!ret)
		ret = use(model);
	return ret ? ret : berth_pool_unpin(model->tenant.pool);
}

/* Another thread may have it pinned. */
static int evict_in_background(struct model *model, bool cancel)
{
	struct berth_job *job;
	int ret = berth_pool_evict_start(model->tenant.pool, BERTH_TIER_DISK, &job);

	if (!ret && cancel)
		ret = berth_job_cancel(job);
	if (!ret)
		ret = berth_job_wait(job);
	return ret == -EBUSY || ret == -ECANCELED ? 0 : ret;
}

static void *work(void *data)
{
	struct worker *worker = data;
	int ret = 0;

	for (int turn = 0; !ret && turn < TURNS; turn++) {
		struct model *model = &worker->models[next_random(&worker->random) % POOLS];

		ret = turn % 5 == 4 ? evict_in_background(model, turn % 2) : take_turn(model);
	}
	if (ret)
		snprintf(worker->failure, sizeof(worker->failure), "%d: %s", ret,
			 berth_last_error());
	return NULL;
}

/* There is room for a pool for each thread, so no pin may fail. */
TEST_F(evict, pools_take_turns_on_one_budget)
{
	struct worker workers[THREADS];
	struct model models[POOLS];
	uint64_t evictions = 0;

	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, THREADS * 2 * MiB));
	for (struct model *model = models; model < models + POOLS; model++) {
		struct berth_evict_opts *opts =
			EVICT_OPTS(.flags = BERTH_EVICT_AUTO, .before_remap = before_remap,
				   .after_remap = after_remap, .data = model);

		*model = (struct model){ .lock = PTHREAD_MUTEX_INITIALIZER };
		ASSERT_OK(berth_pool_create(POOL_OPTS(), &model->tenant.pool));
		ASSERT_OK(berth_pool_set_evict_opts(model->tenant.pool, opts));
		ASSERT_OK(tenant_add(&model->tenant, 1, SIZE));
		model->seed = (uintptr_t)model->tenant.blocks[0];
	}
	for (int i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ .models = models, .random = i };
		ASSERT_EQ(0, pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++) {
		pthread_join(workers[i].thread, NULL);
		EXPECT_STREQ("", workers[i].failure);
	}

	EXPECT_EQ(THREADS * 2 * MiB, node_usage(variant->node, variant->memory).peak_held);
	for (struct model *model = models; model < models + POOLS; model++) {
		EXPECT_EQ(is_evicted(&model->tenant), model->unregistered);
		EXPECT_OK(take_turn(model));
		evictions += evict_info(model->tenant.pool).evictions;
		EXPECT_OK(tenant_destroy(&model->tenant));
	}
	EXPECT_GT(evictions, POOLS);
}

static void *come_and_go(void *pool_opts)
{
	int ret = 0;

	for (int i = 0; !ret && i < TURNS / 2; i++) {
		struct tenant tenant = { 0 };

		ret = berth_pool_create(pool_opts, &tenant.pool) ||
		      berth_pool_set_evict_opts(tenant.pool,
						EVICT_OPTS(.flags = BERTH_EVICT_AUTO)) ||
		      berth_pool_pin(tenant.pool) || tenant_add(&tenant, 1, SIZE) ||
		      berth_pool_unpin(tenant.pool) || sched_yield() ||
		      berth_pool_destroy(tenant.pool);
	}
	return ret ? strdup(berth_last_error()) : NULL;
}

TEST_F(evict, a_pool_can_be_destroyed_while_another_wants_its_room)
{
	struct berth_pool_opts *opts = POOL_OPTS(.name = "passing");
	pthread_t thread;
	void *failure;

	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 4 * MiB));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	ADD_POOL(0, .name = "second");
	ASSERT_OK(berth_pool_set_evict_opts(self->others[0].pool,
					    EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	ASSERT_OK(tenant_add(&self->others[0], 1, SIZE));

	ASSERT_EQ(0, pthread_create(&thread, NULL, come_and_go, opts));
	for (int turn = 0; turn < TURNS; turn++) {
		struct tenant *tenant = turn % 2 ? &self->weights : &self->others[0];

		EXPECT_OK(berth_pool_pin(tenant->pool));
		EXPECT_OK(tenant_check(tenant));
		EXPECT_OK(berth_pool_unpin(tenant->pool));
	}
	pthread_join(thread, &failure);
	ASSERT_EQ(NULL, failure) TH_LOG("%s", (char *)failure);
}

/* Large enough for helper threads to fault pages in, with threads for the disk as well. */
TEST_F(evict, the_librarys_own_threads_keep_in_step)
{
	ASSERT_OK(tenant_add(&self->weights, 1, 20 * MiB + 1));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = 17 * MiB)));
	ASSERT_EQ(0, refuse_call(SYS_io_uring_setup, -1, EPERM));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_AUTO));
}

TEST_HARNESS_MAIN
