// SPDX-License-Identifier: MIT
/*
 * NumPy's data handler. Each array holds the capsule that allocated it, and the
 * capsule holds the pool's owner, so Python cannot drop a pool under an array.
 */
#include <stdio.h>
#include <stdlib.h>

#include "adapters/common.h"
#include "adapters/cpython.h"
#include "adapters/numpy_abi.h"

struct handler {
	struct numpy_handler numpy;
	struct berth_pool *pool;
	void *owner;
	bool waits;
};

static int handler_pool(const struct handler *handler, struct berth_pool **pool)
{
	*pool = pool_if_alive(handler->pool);
	if (!*pool)
		return fail(-ENOENT, "the pool of NumPy's handler %s is destroyed; set another",
			    handler->numpy.name);
	return pool_serves(*pool, BERTH_CURRENT_HOST);
}

/* The thread that could give room may need the GIL. Returns what after_waiting() takes. */
static void *before_waiting(const struct handler *handler)
{
	return handler->waits && python.holds_gil() ? python.release_gil() : NULL;
}

static void *after_waiting(void *thread, int ret, void *ptr)
{
	if (thread)
		python.take_gil(thread);
	return ret ? NULL : ptr;
}

/* NumPy takes NULL for failure whatever the size, so an empty request gets a byte. */
static void *numpy_malloc(void *ctx, size_t size)
{
	void *thread = before_waiting(ctx), *ptr = NULL;
	struct berth_pool *pool;
	int ret = handler_pool(ctx, &pool) ?: berth_alloc(pool, max_size(size, 1), 0, &ptr);

	return after_waiting(thread, ret, ptr);
}

static void *numpy_calloc(void *ctx, size_t count, size_t size)
{
	void *thread, *ptr = NULL;
	struct berth_pool *pool;
	int ret;

	if (!count || !size)
		return numpy_malloc(ctx, 0);
	thread = before_waiting(ctx);
	ret = handler_pool(ctx, &pool) ?: berth_calloc(pool, count, size, 0, &ptr);
	return after_waiting(thread, ret, ptr);
}

static void *numpy_realloc(void *ctx, void *ptr, size_t size)
{
	void *thread = before_waiting(ctx);
	struct berth_pool *pool;
	int ret = handler_pool(ctx, &pool) ?: berth_realloc(pool, max_size(size, 1), 0, &ptr);

	return after_waiting(thread, ret, ptr);
}

static void numpy_free(void *ctx, void *ptr, size_t size __maybe_unused)
{
	const struct handler *handler = ctx;

	/* If the pool has gone, the address may be another's by now. */
	if (pool_if_alive(handler->pool))
		berth_free(ptr);
}

static void destroy_capsule(void *capsule)
{
	struct handler *handler = python.capsule_pointer(capsule, NUMPY_CAPSULE_NAME);
	void *owner = handler->owner;

	free(handler);
	python.decref(owner);
}

static struct handler *new_handler(struct berth_pool *pool, void *owner)
{
	struct berth_pool_info info = { .sz = sizeof(info), .name = "" };
	struct handler *handler = malloc(sizeof(*handler));

	if (!handler)
		return NULL;
	*handler = (struct handler){
		.numpy.version = 1,
		.numpy.allocator = { handler, numpy_malloc, numpy_calloc, numpy_realloc,
				     numpy_free },
		.pool = pool,
		.owner = owner,
		.waits = pool_has_timeout(pool),
	};
	berth_pool_info(pool, &info);
	snprintf(handler->numpy.name, sizeof(handler->numpy.name), "berth:%s", info.name);
	return handler;
}

DEFINE_CALL(berth_numpy_handler, struct berth_pool *, pool, void *, owner, void **, result)
{
	struct handler *handler;
	void *capsule;
	int ret;

	if (!result)
		return fail(-EINVAL, "capsule is NULL; pass a place for the result");
	ret = pool_serves(pool, BERTH_CURRENT_HOST) ?: python_find();
	if (ret)
		return ret;

	handler = new_handler(pool, owner);
	if (!handler)
		return fail_no_metadata();
	capsule = python.capsule_new(handler, NUMPY_CAPSULE_NAME, destroy_capsule);
	if (!capsule) {
		python.clear_error();
		free(handler);
		return fail_no_metadata();
	}
	python.incref(owner);
	*result = capsule;
	return 0;
}
