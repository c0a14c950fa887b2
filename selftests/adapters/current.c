// SPDX-License-Identifier: MIT
/* The current pool. */
#include <pthread.h>

#include <berth/adapters.h>

#include "selftests/lib/harness.h"

static struct berth_pool *current(int node)
{
	struct berth_pool *pool = NULL;

	berth_current_get(node, &pool);
	return pool;
}

static bool is_built_in(struct berth_pool *pool)
{
	struct berth_pool_info info = { .sz = sizeof(info) };

	return !berth_pool_info(pool, &info) && !strcmp(info.name, "default");
}

FIXTURE(current)
{
	struct berth_pool *a, *b;
	pthread_barrier_t step;
	int node;
	struct berth_pool *seen[3]; /* by the other thread */
};

BACKEND_VARIANTS(current);

FIXTURE_SETUP(current)
{
	REQUIRE_NODE(variant->node);
	self->node = variant->node;
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "a"), &self->a));
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "b"), &self->b));
}

FIXTURE_TEARDOWN(current)
{
	ASSERT_OK(berth_pool_destroy(self->a));
	ASSERT_OK(berth_pool_destroy(self->b));
}

TEST_F(current, pushes_come_before_the_default_and_that_before_the_built_in_pool)
{
	struct berth_pool *built_in = current(self->node);

	ASSERT_TRUE(is_built_in(built_in));
	ASSERT_OK(berth_current_set_default(self->node, self->a));
	ASSERT_EQ(self->a, current(self->node));
	ASSERT_OK(berth_current_push(self->node, self->b));
	ASSERT_OK(berth_current_push(self->node, built_in));
	ASSERT_EQ(built_in, current(self->node));
	ASSERT_OK(berth_current_pop(self->node));
	ASSERT_EQ(self->b, current(self->node));
	ASSERT_OK(berth_current_pop(self->node));
	ASSERT_EQ(self->a, current(self->node));
	ASSERT_FAILS(-ENOENT, berth_current_pop(self->node), "once for each push");
	ASSERT_OK(berth_current_set_default(self->node, NULL));
	ASSERT_EQ(built_in, current(self->node));
}

TEST_F(current, each_device_has_its_own)
{
	int other = self->node + 1;
	struct berth_pool *host;

	ASSERT_OK(berth_pool_create(NULL, &host));
	ASSERT_OK(berth_current_push(self->node, self->a));
	if (self->node == BERTH_CPU(0)) {
		ASSERT_EQ(self->a, current(BERTH_CURRENT_HOST));
		ASSERT_EQ(self->a, current(other));
		return;
	}
	ASSERT_OK(berth_current_push(BERTH_CURRENT_HOST, host));
	ASSERT_EQ(self->a, current(self->node));
	ASSERT_NE(self->a, current(other));
	ASSERT_OK(berth_current_pop(self->node));
	ASSERT_EQ(host, current(BERTH_CURRENT_HOST));
	ASSERT_TRUE(is_built_in(current(self->node)));
}

/* It ends with a pool still pushed. */
static void *push_and_look(void *data)
{
	FIXTURE_DATA(current) *self = data;

	self->seen[0] = current(self->node);
	berth_current_push(self->node, self->b);
	self->seen[1] = current(self->node);
	pthread_barrier_wait(&self->step);
	pthread_barrier_wait(&self->step);
	self->seen[2] = current(self->node);
	return NULL;
}

TEST_F(current, a_pool_destroyed_under_another_thread_is_passed_over)
{
	struct berth_pool *first = self->b, *mine = current(self->node);
	pthread_t thread;

	ASSERT_OK(berth_current_set_default(self->node, self->a));
	ASSERT_OK(berth_current_push(self->node, mine));
	pthread_barrier_init(&self->step, NULL, 2);
	ASSERT_EQ(0, pthread_create(&thread, NULL, push_and_look, self));
	pthread_barrier_wait(&self->step);
	ASSERT_EQ(mine, current(self->node));

	/* The new pool may get the old one's handle, and must not inherit its place. */
	ASSERT_OK(berth_pool_destroy(self->b));
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->b));
	pthread_barrier_wait(&self->step);
	pthread_join(thread, NULL);
	ASSERT_EQ(self->a, self->seen[0]);
	ASSERT_EQ(first, self->seen[1]);
	ASSERT_EQ(self->a, self->seen[2]);
}

TEST_F(current, destroyed_defaults_are_replaced)
{
	ASSERT_OK(berth_current_set_default(self->node, self->a));
	ASSERT_OK(berth_pool_destroy(self->a));
	self->a = NULL;
	ASSERT_TRUE(is_built_in(current(self->node)));
	ASSERT_OK(berth_pool_destroy(current(self->node)));
	ASSERT_TRUE(is_built_in(current(self->node)));
}

TEST_F(current, a_pool_that_the_device_cannot_use_is_refused)
{
	struct berth_pool *pool;

	ASSERT_FAILS(-EINVAL, berth_current_push(BERTH_CUDA(77), self->a), "not cuda77");
	ASSERT_FAILS(-EINVAL, berth_current_set_default(BERTH_CUDA(77), self->a), "not cuda77");
	ASSERT_FAILS(-EINVAL, berth_current_push(self->node, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_current_push(3, self->a), "BERTH_CPU(n)");
	ASSERT_EQ(-ENODEV, berth_current_get(BERTH_CUDA(77), &pool));
	if (variant->memory == BERTH_MEMORY_DEVICE)
		ASSERT_FAILS(-EINVAL, berth_current_push(BERTH_CURRENT_HOST, self->a),
			     "CPU cannot reach");
	else
		ASSERT_OK(berth_current_push(BERTH_CURRENT_HOST, self->a));
}

TEST_HARNESS_MAIN
