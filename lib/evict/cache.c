// SPDX-License-Identifier: MIT
/* The backups of present bytes are caches, so their RAM goes first when somebody needs RAM. */
#include "lib/evict/backup.h"
#include "lib/evict/state.h"

/* The pool is in no change, so no other thread has its store or its images. */
static uint64_t drop_from_pool(struct pool *pool, int node, uint64_t bytes)
{
	uint64_t dropped = ram_drop_some_spare(&pool->evict->store, node, bytes);
	struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (dropped < bytes && chunk->backup && !chunk->backup->image.memory_is_absent)
			dropped += image_drop_ram(&chunk->backup->image, node, bytes - dropped);
	return dropped;
}

uint64_t backups_drop_cached(int node, uint64_t bytes)
{
	uint64_t dropped = 0;

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		pool_lock(pool);
		if (dropped < bytes && pool->health == POOL_SOUND && !pool->change && pool->evict &&
		    load_relaxed(&pool->evict->store.ram_bytes))
			dropped += drop_from_pool(pool, node, bytes - dropped);
		pool_unlock(pool);
	}
	/* The pages must be back before anybody looks at the machine's free RAM again. */
	if (dropped)
		chores_finish();
	return dropped;
}
