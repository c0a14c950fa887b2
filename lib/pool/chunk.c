// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "lib/pool/annotate.h"
#include "lib/base/error.h"
#include "lib/pool/pool.h"
#include "lib/base/stable.h"

static struct stable_list unused_chunks;

int chunk_map(struct chunk *chunk)
{
	int ret;

	if (!chunk->mapped) {
		ret = chunk_reset_access(chunk);
		if (ret)
			return ret;
		chunk->pool->driver_calls++;
		ret = chunk->map.buffer->backend->map(&chunk->map);
		if (ret)
			return ret;
		chunk->mapped = true;
	}
	return chunk_sync_access(chunk);
}

int chunk_unmap(struct chunk *chunk)
{
	int ret;

	if (!chunk->mapped)
		return 0;
	if (chunk->pool->broken)
		return fail(
			-EIO,
			"a device may still write to the %s at %p, so they stay; restart the process",
			size_text(chunk->map.size).s, chunk->map.addr);
	ret = chunk_unpin(chunk);
	if (ret)
		return ret;
	annotate_usable(chunk_start(chunk), chunk->map.size);
	chunk->pool->driver_calls++;
	ret = chunk->map.buffer->backend->unmap(&chunk->map);
	chunk->mapped = ret != 0;
	/* A driver that refuses may have ended the access first, so it is given anew either way. */
	chunk->ready = false;
	chunk_forget_grants(chunk);
	return ret;
}

int chunk_back(struct chunk *chunk)
{
	int ret = 0;

	if (!chunk->map.buffer) {
		ret = backing_check_limit(chunk->pool, chunk->map.size);
		if (!ret)
			ret = backing_create(chunk->pool, &chunk->home, chunk->map.addr,
					     chunk->map.size, &chunk->map.buffer);
	}
	return ret ? ret : chunk_map(chunk);
}

int chunk_unback(struct chunk *chunk)
{
	int ret = chunk_unmap(chunk);

	if (!ret && chunk->map.buffer) {
		backing_release(chunk->pool, &chunk->home, chunk->map.buffer);
		chunk->map.buffer = NULL;
	}
	return ret;
}

void chunk_swap(struct chunk *chunk, struct home *home, struct buffer **buffer)
{
	struct buffer *old_buffer = chunk->map.buffer;
	struct home old_home = chunk->home;

	chunk->home = *home;
	*home = old_home;
	store_release(&chunk->where, home_where(&chunk->home));
	if (buffer) {
		chunk->map.buffer = *buffer;
		*buffer = old_buffer;
	}
}

int chunk_add(struct berth_pool *pool, struct range *range, uintptr_t addr, size_t size,
	      struct chunk **created)
{
	struct saved_error cause;
	struct chunk *chunk;
	int ret;

	ret = index_prepare(addr, size);
	if (ret)
		return ret;
	chunk = stable_get(&unused_chunks, sizeof(*chunk));
	if (!chunk)
		return fail_no_metadata();
	store_release(&chunk->pool, pool);
	chunk->range = range;
	home_copy(&chunk->home, &pool->home);
	store_release(&chunk->where, home_where(&chunk->home));
	chunk->map = (struct mapping){ .addr = (void *)addr, .size = size };
	list_add_tail(&chunk->link, &pool->chunks);
	pool->nr_chunks++;
	index_set_chunk(addr, size, chunk);

	ret = chunk_back(chunk);
	if (ret) {
		error_save(&cause);
		chunk_destroy(chunk);
		error_restore(&cause);
		return ret;
	}
	annotate_unusable(addr, size);
	*created = chunk;
	return 0;
}

int chunk_destroy(struct chunk *chunk)
{
	int ret = chunk_unback(chunk);

	if (ret)
		return ret;
	index_set_chunk(chunk_start(chunk), chunk->map.size, NULL);
	list_del(&chunk->link);
	chunk->pool->nr_chunks--;
	home_exit(&chunk->home);
	free(chunk->claims);
	chunk->claims = NULL;
	chunk->nr_claims = 0;
	stable_put(&unused_chunks, chunk);
	return 0;
}
