// SPDX-License-Identifier: MIT
/* A callback that carries no context, and two threads that steer it to different pools. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>

#include <berth/adapters.h>

static void check(int ret)
{
	if (ret)
		errx(1, "%s", berth_last_error());
}

/* All that a framework would tell its allocator is the size. */
static void *allocate(size_t size)
{
	struct berth_pool *pool;
	void *ptr;

	check(berth_current_get(BERTH_CURRENT_HOST, &pool));
	check(berth_alloc(pool, size, 0, &ptr));
	return ptr;
}

static void *run_framework(void *who)
{
	struct berth_ptr_info block = { .sz = sizeof(block) };
	struct berth_pool_info pool = { .sz = sizeof(pool) };

	check(berth_query(allocate(4096), &block));
	check(berth_pool_info(block.pool, &pool));
	printf("%s: %s\n", (const char *)who, pool.name);
	check(berth_free(block.base));
	return NULL;
}

static struct berth_pool *create(const char *name)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .name = name };
	struct berth_pool *pool;

	check(berth_pool_create(&opts, &pool));
	return pool;
}

int main(void)
{
	struct berth_pool *scratch = create("scratch"), *weights = create("weights");
	pthread_t worker;

	check(berth_current_set_default(BERTH_CURRENT_HOST, scratch));
	check(berth_current_push(BERTH_CURRENT_HOST, weights));
	run_framework("pushed");
	if (pthread_create(&worker, NULL, run_framework, "another thread"))
		errx(1, "cannot start a thread");
	pthread_join(worker, NULL);
	check(berth_current_pop(BERTH_CURRENT_HOST));
	run_framework("popped");

	check(berth_pool_destroy(weights));
	check(berth_pool_destroy(scratch));
	return 0;
}
