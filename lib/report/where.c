// SPDX-License-Identifier: MIT
/* Where the host pages of a pool are. The kernel is slow to tell, so it is asked unlocked. */
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/base/error.h"
#include "lib/base/sized.h"
#include "lib/pool/pool.h"
#include "numa/numa.h"

/* A pool's chunks of host pages at one moment, by address. */
struct host_chunks {
	struct stretch *stretches;
	size_t count;
	struct placement *placement; /* The pool's own, or NULL for a GPU's memory. */
};

static int compare_stretches(const void *a, const void *b)
{
	const struct stretch *x = a, *y = b;

	return (x->start > y->start) - (x->start < y->start);
}

static int host_chunks_get(struct berth_pool *handle, struct host_chunks *chunks)
{
	struct chunk *chunk;
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	chunks->count = 0;
	chunks->stretches = calloc(pool->nr_chunks + 1, sizeof(*chunks->stretches));
	if (!chunks->stretches) {
		pool_unlock(pool);
		return fail_no_metadata();
	}
	list_for_each_entry(chunk, &pool->chunks, link)
		if (chunk->home.spec.placement)
			chunks->stretches[chunks->count++] =
				(struct stretch){ chunk_start(chunk), chunk_end(chunk) };
	chunks->placement = placement_get(pool->home.spec.placement);
	pool_unlock(pool);
	qsort(chunks->stretches, chunks->count, sizeof(*chunks->stretches), compare_stretches);
	return 0;
}

static void host_chunks_put(struct host_chunks *chunks)
{
	placement_put(chunks->placement);
	free(chunks->stretches);
}

DEFINE_CALL(berth_pool_where, struct berth_pool *, pool, struct berth_pages_info *, entries,
	    size_t *, count)
{
	struct host_chunks chunks;
	int ret = host_chunks_get(pool, &chunks);

	if (ret)
		return ret;
	ret = host_where(chunks.stretches, chunks.count, entries, count);
	host_chunks_put(&chunks);
	return ret;
}

DEFINE_CALL(berth_pool_placement, struct berth_pool *, pool, struct berth_placement_info *, info)
{
	struct berth_placement_info answer;
	struct host_chunks chunks;
	int ret = sized_can_out(info);

	if (ret)
		return ret;
	ret = host_chunks_get(pool, &chunks);
	if (ret)
		return ret;
	if (chunks.placement)
		ret = placement_report(chunks.placement, chunks.stretches, chunks.count, &answer);
	else
		ret = fail(-EOPNOTSUPP,
			   "the pool is a GPU's own memory, which has no NUMA placement");
	host_chunks_put(&chunks);
	return ret ? ret : sized_out(info, &answer);
}
