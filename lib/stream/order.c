// SPDX-License-Identifier: MIT
/* Allocating and freeing in the order of a stream or behind a fence. */
#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/pool/events.h"
#include "lib/stream/stream.h"

/* The most that a stream which falls idle can keep from the others. */
#define LOOSE_MAX (256 * MiB)
/* A stream that only frees asks its fences from here on, so that events do not pile up. */
#define BATCHES_UNASKED 256
/* Each berth_free_after() adds one fence and asks this many, so finished ones cannot pile up. */
#define FREE_PATIENCE 2

static int identify(const struct pool *pool, void *handle, struct stream *stream)
{
	const struct home *home = &pool->home;
	int node = home->keeps ? home->keeps : home->spec.node;

	*stream = (struct stream){ backend_of_node(node), node, handle };
	if (unlikely(!stream->backend->stream_info))
		return fail(-EOPNOTSUPP, "%s has no streams; use berth_alloc and berth_free_after",
			    node_text(node).s);
	return stream->backend->stream_info(node, handle, &stream->id, &stream->capturing);
}

/* As stream_lane_reuse(). */
static int reuse(struct pool *pool, const struct stream *stream, size_t size, size_t align,
		 void **ptr)
{
	struct batch *batch;
	struct stream_lane *lane;
	int ret;

	if (!size || !pool->stream || stream->capturing || !pool->open)
		return 0;
	lane = stream_lane_find(pool->stream, stream);
	if (!lane)
		return 0;
	ret = stream_lane_reuse(pool, lane, stream, size, max_size(align, pool->align_mask + 1),
				ptr);
	if (ret)
		return ret;
	/* The stream has moved on to other sizes, so the pool should get its loose blocks back. */
	lane->credit = 0;
	if (list_empty(&lane->loose))
		return 0;
	ret = stream_lane_fence(stream, &batch);
	if (!ret)
		stream_lane_seal(pool->stream, lane, batch);
	return ret;
}

static int mark_captured(void *ptr)
{
	struct block block;
	struct note *note;
	int ret = block_enter(ptr, "berth_alloc_on", &block);

	if (ret)
		return ret;
	note = note_get(&block);
	if (note) {
		note->captured = true;
	} else {
		block_detach(&block, 0);
		block_release(&block);
	}
	pool_unlock(block.pool);
	return note ? 0 : fail_no_metadata();
}

DEFINE_CALL(berth_alloc_on, struct berth_pool *, pool_handle, size_t, size, size_t, align, void *,
	    handle, void **, ptr)
{
	struct stream stream;
	struct pool *pool;
	void *fresh;
	int ret = block_check_request(size, align, ptr) ?: pool_enter(pool_handle, &pool);

	if (ret)
		return ret;
	ret = identify(pool, handle, &stream);
	if (!ret)
		ret = reuse(pool, &stream, size, align, ptr);
	pool_unlock(pool);
	if (likely(ret))
		return ret < 0 ? ret : 0;
	ret = pool_alloc(pool_handle, size, align, (uintptr_t)handle, &fresh, NULL);
	if (!ret && fresh && stream.capturing)
		ret = mark_captured(fresh);
	if (!ret)
		*ptr = fresh;
	return ret;
}

/* Whether it is just what a new block of its pool would be. */
static bool is_reusable(const struct block *block)
{
	const struct pool *pool = block->pool;

	if (block->noted || !pool->open)
		return false;
	if (!pool->dedicated)
		return true;
	return !(pool->home.spec.flags & BERTH_POOL_EXPORTABLE) &&
	       index_chunk(block->addr)->where == pool->where;
}

/* Under a limit others will need the block, and a peer's stream is not drained with the pool's. */
static bool may_stay_loose(const struct pool *pool, const struct stream_lane *lane, size_t capacity)
{
	return lane->credit >= capacity && lane->stream.id && !pool->limit && !pool->peer_count &&
	       lane->loose_bytes + capacity <= LOOSE_MAX;
}

static void take_over(struct deferred *deferred, struct block *block, struct list *list,
		      void *handle)
{
	block_detach(block, (uintptr_t)handle);
	note_end_exports(block);
	deferred->block = *block;
	list_add_tail(&deferred->link, list);
}

static int free_on_lane(struct block *block, struct deferred *deferred, const struct stream *stream)
{
	struct pool *pool = block->pool;
	struct stream_lane *lane = stream_lane_get(pool->stream, stream);
	size_t capacity = block_capacity(block);
	bool reusable = is_reusable(block);
	struct batch *batch = NULL;

	if (!lane)
		return fail_no_metadata();
	if (reusable && may_stay_loose(pool, lane, capacity)) {
		lane->credit -= capacity;
		lane->loose_bytes += capacity;
	} else {
		int ret = stream_lane_fence(stream, &batch);

		if (ret)
			return ret;
	}
	take_over(deferred, block, &lane->loose, stream->handle);
	if (reusable)
		stream_lane_offer(lane, deferred);
	if (batch)
		stream_lane_seal(pool->stream, lane, batch);
	if (lane->nr_batches > BATCHES_UNASKED)
		stream_lane_poll(pool, lane, FREE_PATIENCE);
	return 0;
}

/* No queued work can be using a block that has no byte present. */
static bool is_evicted(const struct block *block)
{
	if (likely(!block->pool->nr_absent))
		return false;
	for_each_chunk(chunk, block->addr, block->addr + block->size)
		if (chunk->state != CHUNK_SAVED && chunk->state != CHUNK_EMPTY)
			return false;
	return true;
}

static int free_on(struct block *block, void *handle)
{
	struct pool *pool = block->pool;
	struct deferred *deferred;
	bool evicted = is_evicted(block);
	struct stream stream;
	int ret = identify(pool, handle, &stream);

	if (ret)
		return ret;
	deferred = stream_deferred_get(pool);
	if (!deferred)
		return fail_no_metadata();
	if (stream.capturing || (evicted && block_is_captured(block))) {
		take_over(deferred, block, &pool->stream->captured, handle);
		return 0;
	}
	/* Eviction has waited for the work, and the backup should go now. */
	if (evicted) {
		block_detach(block, (uintptr_t)handle);
		block_release(block);
	} else {
		ret = free_on_lane(block, deferred, &stream);
		if (!ret)
			return 0;
	}
	stream_deferred_put(pool->stream, deferred);
	return ret;
}

DEFINE_CALL(berth_free_on, void *, ptr, void *, stream)
{
	struct block block;
	int ret;

	if (!ptr)
		return 0;
	ret = block_enter(ptr, "berth_free_on", &block);
	if (ret)
		return ret;
	ret = free_on(&block, stream);
	pool_unlock(block.pool);
	return ret;
}

static int free_after(struct block *block, const struct berth_fence *fence)
{
	struct pool *pool = block->pool;
	struct deferred *deferred = stream_deferred_get(pool);
	struct batch *batch = deferred ? stream_batch_get() : NULL;
	struct stream_state *state = pool->stream;
	DEFINE_LIST(blocks);

	if (!batch) {
		if (deferred)
			stream_deferred_put(state, deferred);
		return fail_no_metadata();
	}
	batch->fence = *fence;
	take_over(deferred, block, &blocks, NULL);
	stream_batch_queue(state, batch, &state->unordered, &blocks);
	stream_lane_poll(pool, &state->unordered, FREE_PATIENCE);
	return 0;
}

DEFINE_CALL(berth_free_after, void *, ptr, const struct berth_fence *, theirs)
{
	struct berth_fence fence;
	struct block block;
	int ret = sized_in(&fence, theirs);

	if (ret)
		return ret;
	if (!fence.poll || !fence.wait)
		return fail(-EINVAL, "berth_free_after needs a fence that has poll and wait");
	if (!ptr) {
		if (fence.release)
			fence.release(fence.data);
		return 0;
	}
	ret = block_enter(ptr, "berth_free_after", &block);
	if (ret)
		return ret;
	ret = free_after(&block, &fence);
	pool_unlock(block.pool);
	return ret;
}

DEFINE_CALL(berth_pool_release_captured, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	stream_release_captured(pool);
	pool_unlock(pool);
	return 0;
}

DEFINE_CALL(berth_node_drain, int, node)
{
	const struct backend *backend;
	int ret = node_open(node, &backend);

	if (ret || node_is_cpu(node))
		return ret;
	if (!backend->drain)
		return fail(-EOPNOTSUPP,
			    "the queues of %s are the program's; wait on their signals",
			    node_text(node).s);
	return backend->drain(node);
}
