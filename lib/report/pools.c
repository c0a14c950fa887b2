// SPDX-License-Identifier: MIT
/* Listing the process's own pools. */
#include "lib/pool/pool.h"

DEFINE_CALL(berth_pool_list, struct berth_pool **, pools, size_t, capacity, size_t *, count)
{
	if (!count || (capacity && !pools))
		return fail(-EINVAL, "the place for the count, or for the pools, is NULL");
	*count = 0;
	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		pool_lock(pool);
		if (pool->handle && pool->health != POOL_FORKED) {
			if (*count < capacity)
				pools[*count] = pool->handle;
			++*count;
		}
		pool_unlock(pool);
	}
	return 0;
}
