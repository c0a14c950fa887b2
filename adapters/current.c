// SPDX-License-Identifier: MIT
/*
 * The current pool. A destroyed pool's handle goes stale and is passed over, so
 * destroying a pool needs no word to the threads that have it pushed.
 */
#include <stdlib.h>

#include "adapters/common.h"
#include "lib/base/fork.h"

struct pushed {
	struct pushed *below;
	int node;
	struct berth_pool *pool;
};

struct device {
	struct node_record record;
	struct berth_pool *chosen;   /* by berth_current_set_default() */
	struct berth_pool *built_in; /* "default" */
};

/* For those who add a device or make its built-in pool. */
DEFINE_GLOBAL_LOCK(devices_lock, RANK_OUTER);
static struct node_record *devices;

static __thread struct pushed *top;
static pthread_once_t exit_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static int exit_key_error;

/* All CPU nodes are one device. */
static int to_device(int *node)
{
	char name[BERTH_NODE_NAME_MAX];

	if (*node == BERTH_CURRENT_HOST || BERTH_NODE_KIND(*node) == BERTH_KIND_CPU) {
		*node = BERTH_CURRENT_HOST;
		return 0;
	}
	return berth_node_name(*node, name, sizeof(name));
}

static void thread_exit(void *unused __maybe_unused)
{
	while (top) {
		struct pushed *below = top->below;

		free(top);
		top = below;
	}
}

static void create_exit_key(void)
{
	exit_key_error = pthread_key_create(&exit_key, thread_exit);
}

static int watch_thread_exit(void)
{
	int err;

	pthread_once(&exit_once, create_exit_key);
	err = exit_key_error ? exit_key_error : pthread_setspecific(exit_key, &top);
	if (err)
		return fail(-ENOMEM, "no thread-specific data for the current pool: %s; free some",
			    errno_text(err).s);
	return 0;
}

DEFINE_CALL(berth_current_push, int, node, struct berth_pool *, pool)
{
	struct pushed *pushed;
	int ret;

	ret = to_device(&node);
	if (!ret)
		ret = pool_serves(pool, node);
	if (!ret)
		ret = watch_thread_exit();
	if (ret)
		return ret;
	pushed = malloc(sizeof(*pushed));
	if (!pushed)
		return fail_no_metadata();
	*pushed = (struct pushed){ top, node, pool };
	top = pushed;
	return 0;
}

DEFINE_CALL(berth_current_pop, int, node)
{
	int ret = to_device(&node);

	if (ret)
		return ret;
	for (struct pushed **link = &top; *link; link = &(*link)->below) {
		struct pushed *pushed = *link;

		if (pushed->node == node) {
			*link = pushed->below;
			free(pushed);
			return 0;
		}
	}
	return fail(-ENOENT,
		    "this thread has no pool pushed for that node; pop once for each push");
}

DEFINE_CALL(berth_current_set_default, int, node, struct berth_pool *, pool)
{
	struct device *device;
	int ret;

	ret = to_device(&node);
	if (!ret && pool)
		ret = pool_serves(pool, node);
	if (ret)
		return ret;

	pthread_mutex_lock(&devices_lock);
	device = node_record_get(&devices, node, sizeof(*device));
	if (device)
		store_release(&device->chosen, pool);
	pthread_mutex_unlock(&devices_lock);
	return device ? 0 : fail_no_metadata();
}

static struct berth_pool *pushed_pool(int node)
{
	struct berth_pool *pool = NULL;

	for (struct pushed *pushed = top; pushed && !pool; pushed = pushed->below)
		if (pushed->node == node)
			pool = pool_if_alive(pushed->pool);
	return pool;
}

static struct berth_pool *default_pool(int node)
{
	struct device *device = node_record_find(&devices, node);
	struct berth_pool *pool;

	if (!device)
		return NULL;
	pool = pool_if_alive(load_acquire(&device->chosen));
	return pool ? pool : pool_if_alive(load_acquire(&device->built_in));
}

/* Under devices_lock. */
static int make_default_pool(int node, struct berth_pool **pool)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .name = "default", .node = node };
	struct device *device = node_record_get(&devices, node, sizeof(*device));
	int ret;

	if (!device)
		return fail_no_metadata();
	*pool = default_pool(node);
	if (*pool)
		return 0;
	ret = berth_pool_create(&opts, pool);
	if (!ret)
		store_release(&device->built_in, *pool);
	return ret;
}

DEFINE_CALL(berth_current_get, int, node, struct berth_pool **, result)
{
	struct berth_pool *pool;
	int ret;

	if (!result)
		return fail(-EINVAL, "pool is NULL; pass a place for the result");
	ret = to_device(&node);
	if (ret)
		return ret;

	pool = pushed_pool(node);
	if (!pool)
		pool = default_pool(node);
	if (!pool) {
		pthread_mutex_lock(&devices_lock);
		ret = make_default_pool(node, &pool);
		pthread_mutex_unlock(&devices_lock);
	}
	/* It may have migrated since it was chosen. */
	if (!ret)
		ret = pool_serves(pool, node);
	if (!ret)
		*result = pool;
	return ret;
}
