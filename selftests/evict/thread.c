// SPDX-License-Identifier: MIT
/* Pools that take turns on one budget, from several threads. */
#include <pthread.h>
#include <sys/syscall.h>

#include "selftests/evict/fixture.h"

#define THREADS 3
#define POOLS 6
#define TURNS 25 /* Unless the environment has a number of this name. */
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
	const char *asked = getenv("TURNS");
	long turns = asked ? strtol(asked, NULL, 10) : TURNS;
	int ret = 0;

	for (long turn = 0; !ret && turn < turns; turn++) {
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

/* A thread that keeps using its own blocks of a pool that another keeps changing. */
struct user {
	pthread_t thread;
	struct berth_pool *pool;
	int peer;
	uint64_t random;
	bool *stop;
	char failure[1024];
};

#define UNTIL_RESIDENT(call)                      \
	({                                        \
		int result;                       \
		while ((result = call) == -EBUSY) \
			usleep(100);              \
		result;                           \
	})

static int finished(void *data)
{
	return 1;
}

static int live_one_life(struct user *user)
{
	struct berth_fence fence = { sizeof(fence), NULL, finished, finished };
	uint64_t seed = next_random(&user->random);
	size_t size = 1 + seed % (seed & 1 ? 4 * KiB : 200 * KiB);
	void *block;
	int ret = UNTIL_RESIDENT(berth_calloc(user->pool, 1, size, 0, &block));

	ret = ret ?: UNTIL_RESIDENT(bytes_check(block, size, 0));
	ret = ret ?: UNTIL_RESIDENT(pattern_write(block, size, seed));
	if (!ret && seed & 2)
		ret = UNTIL_RESIDENT(
			berth_make_resident(block, &user->peer, 1, BERTH_ACCESS_READ_WRITE));
	ret = ret ?: UNTIL_RESIDENT(berth_realloc(NULL, 2 * size, 0, &block));
	ret = ret ?: UNTIL_RESIDENT(pattern_check(block, size, seed));
	return ret ?: seed & 4 ? berth_free_after(block, &fence) : berth_free(block);
}

static void *use_until_stopped(void *data)
{
	struct user *user = data;
	int ret = 0;

	while (!ret && !load_relaxed(user->stop))
		ret = live_one_life(user);
	if (ret)
		snprintf(user->failure, sizeof(user->failure), "%d: %s", ret, berth_last_error());
	return NULL;
}

static void change_under_users(struct __test_metadata *_metadata, struct tenant *tenant, int node,
			       int peer)
{
	struct user users[THREADS];
	bool stop = false;
	int ret = 0;

	ASSERT_OK(tenant_add(tenant, 1, SIZE));
	for (int i = 0; i < THREADS; i++) {
		users[i] = (struct user){
			.pool = tenant->pool, .peer = peer, .random = i, .stop = &stop
		};
		ASSERT_EQ(0, pthread_create(&users[i].thread, NULL, use_until_stopped, &users[i]));
	}
	for (int turn = 0; !ret && turn < TURNS / 3; turn++) {
		ret = berth_pool_migrate(tenant->pool, turn % 2 ? node : peer);
		ret = ret == -EOPNOTSUPP ? 0 : ret;
		usleep(500);
		ret = ret ?: tenant_cycle(tenant, turn % 4 ? BERTH_TIER_HOST : BERTH_TIER_DISK);
		ret = ret ?: berth_pool_trim(tenant->pool);
	}
	EXPECT_OK(ret);
	store_relaxed(&stop, true);
	for (int i = 0; i < THREADS; i++) {
		pthread_join(users[i].thread, NULL);
		EXPECT_STREQ("", users[i].failure);
	}
	EXPECT_EQ(SIZE, pool_stats(tenant->pool).live_bytes);
}

TEST_F(evict, blocks_come_and_go_while_their_pool_sleeps_and_moves)
{
	int peer = find_peer(variant->node, variant->memory) ?: variant->node;

	ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
	change_under_users(_metadata, &self->weights, variant->node, peer);
	change_under_users(_metadata, &self->others[0], variant->node, peer);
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
