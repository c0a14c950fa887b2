// SPDX-License-Identifier: MIT
/* Giving back the free pages of chunks that still hold blocks. */
#include "lib/base/addresses.h"
#include "lib/driver/node.h"
#include "lib/pool/pool.h"

static bool may_purge(const struct chunk *chunk)
{
	if (chunk->state != CHUNK_PRESENT || chunk->change || chunk->users || !chunk->mapped ||
	    !chunk->map.buffer->backend->purge)
		return false;
	/* A device that knows the old pages would not follow to the new ones, or would stall. */
	if (!node_is_cpu(chunk->home.spec.node) || chunk->home.spec.flags & BERTH_POOL_RDMA)
		return false;
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		if (chunk->registrations[kind])
			return false;
	return true;
}

/* Only pages that lie wholly in free space go, so no block loses a byte, sealed or not. */
static void purge(struct interval unused)
{
	for_each_chunk(chunk, unused.start, unused.end) {
		uintptr_t start = max_size(unused.start, chunk_start(chunk));
		uintptr_t end = min_size(unused.end, chunk_end(chunk));

		if (may_purge(chunk))
			chunk->map.buffer->backend->purge(&chunk->map, (void *)start, end - start);
	}
}

void pool_purge(struct pool *pool)
{
	pool_assert_locked(pool);
	/* An importer maps whole chunks, and may have given them to a device. */
	if (!pool->pins && !pool->exports && node_is_cpu(pool->home.spec.node))
		heap_walk_free(&pool->heap, page_size(), purge);
}
