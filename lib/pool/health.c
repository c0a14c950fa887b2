// SPDX-License-Identifier: MIT
/* What a caller is told of a pool that cannot be used at all. */
#include "lib/pool/pool.h"

int pool_refuse_handle(const struct berth_pool *handle)
{
	if (!handle)
		return fail(-EINVAL, "the pool is NULL; get one from berth_pool_create()");
	return fail(-EINVAL, "that pool has been destroyed; create a new one");
}

int pool_refuse_health(const struct pool *pool)
{
	switch (pool->health) {
	case POOL_FORKED:
		return fail(
			-ENODEV,
			"pool \"%s\" stayed with the parent at fork(); create pools in the child, or exec",
			pool->name);
	case POOL_LOST:
		return fail(
			-EIO,
			"a device failed or timed out on pool \"%s\" and may still write to it; restart the process",
			pool->name);
	case POOL_STRANDED:
		return fail(
			-EIO,
			"a migration of pool \"%s\" was cut short, and part of it is kept in host memory; repeat the migration",
			pool->name);
	default:
		return fail(-EINVAL, "that pool has been destroyed; create a new one");
	}
}
