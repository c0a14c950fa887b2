// SPDX-License-Identifier: MIT
/* Lanes, and reuse of a block on the stream that freed it. */
#include <stdlib.h>

#include "lib/base/error.h"
#include "lib/stream/stream.h"

/* Eight bins for each doubling of size; sizes 256 times apart share one. */
#define BIN_SHIFT 3
#define PROBES_MAX 8

void stream_lane_init(struct stream_lane *lane)
{
	list_init(&lane->batches);
	list_init(&lane->loose);
	for (size_t i = 0; i < NR_LANE_BINS; i++)
		list_init(&lane->bins[i]);
}

static bool lane_serves(const struct stream_lane *lane, const struct stream *stream)
{
	return lane->stream.id == stream->id && lane->stream.node == stream->node &&
	       (stream->id || lane->stream.handle == stream->handle);
}

struct stream_lane *stream_lane_find(struct stream_state *state, const struct stream *stream)
{
	struct stream_lane *lane;

	if (likely(state->recent && lane_serves(state->recent, stream)))
		return state->recent;
	list_for_each_entry(lane, &state->lanes, link)
		if (lane_serves(lane, stream))
			return state->recent = lane;
	return NULL;
}

struct stream_lane *stream_lane_get(struct stream_state *state, const struct stream *stream)
{
	struct stream_lane *lane = stream_lane_find(state, stream);

	if (lane)
		return lane;
	lane = calloc(1, sizeof(*lane));
	if (!lane)
		return NULL;
	stream_lane_init(lane);
	lane->stream = *stream;
	list_add_tail(&lane->link, &state->lanes);
	return state->recent = lane;
}

void stream_lanes_prune(struct stream_state *state)
{
	struct stream_lane *lane, *next;

	list_for_each_entry_safe(lane, next, &state->lanes, link) {
		if (lane == &state->unordered || lane->nr_batches || !list_empty(&lane->loose))
			continue;
		if (state->recent == lane)
			state->recent = NULL;
		list_del(&lane->link);
		free(lane);
	}
}

static size_t bin_of(size_t capacity)
{
	unsigned int shift = ilog2(capacity) - BIN_SHIFT;

	return ((size_t)shift << BIN_SHIFT) + (capacity >> shift);
}

void stream_lane_offer(struct stream_lane *lane, struct deferred *deferred)
{
	size_t bin = bin_of(block_capacity(&deferred->block));

	list_add(&deferred->bin, &lane->bins[bin % NR_LANE_BINS]);
}

static bool fits(const struct stream_lane *lane, const struct deferred *deferred, size_t size,
		 size_t align)
{
	size_t capacity = block_capacity(&deferred->block);

	/* Without an id the stream must wait for the fence, which its claimer may be releasing. */
	if (!lane->stream.id && deferred->batch->claim.holder)
		return false;
	return capacity >= size && capacity - size <= size / 4 &&
	       !(deferred->block.addr & (align - 1));
}

static struct deferred *find_fit(struct stream_lane *lane, size_t size, size_t align)
{
	size_t first = bin_of(size);
	struct deferred *deferred;

	for (size_t bin = first; bin <= first + 1; bin++) {
		unsigned int probes = 0;

		list_for_each_entry(deferred, &lane->bins[bin % NR_LANE_BINS], bin) {
			if (fits(lane, deferred, size, align))
				return deferred;
			if (++probes == PROBES_MAX)
				break;
		}
	}
	return NULL;
}

/* The least that the pool would set aside for a new block of @size. */
static size_t least_capacity(const struct pool *pool, size_t size, size_t align)
{
	if (pool->dedicated)
		return align_up(size, pool->home.traits.granule);
	return size <= SMALL_MAX && align <= SMALL_MAX ? align_up(size, align) :
							 extent_size_for(size);
}

int stream_lane_reuse(struct pool *pool, struct stream_lane *lane, const struct stream *stream,
		      size_t size, size_t align, void **ptr)
{
	struct deferred *deferred = find_fit(lane, least_capacity(pool, size, align), align);
	struct batch *batch;
	size_t capacity;

	if (!deferred)
		return 0;
	batch = deferred->batch;
	if (!stream->id) {
		/* This costs nothing if the handle is still the same stream's. */
		int ret = stream->backend->stream_wait(stream->node, stream->handle, &batch->fence);

		if (ret)
			return ret;
	}
	capacity = block_capacity(&deferred->block);
	lane->credit += capacity;
	if (!batch)
		lane->loose_bytes -= capacity;
	block_revive(&deferred->block, size, (uintptr_t)stream->handle);
	*ptr = (void *)deferred->block.addr;
	stream_deferred_put(pool->stream, deferred);
	if (batch && list_empty(&batch->blocks) && !batch->claim.holder) {
		if (batch->fence.release)
			batch->fence.release(batch->fence.data);
		stream_batch_free(batch);
	}
	return 1;
}

int stream_lane_fence(const struct stream *stream, struct batch **result)
{
	struct batch *batch = stream_batch_get();
	int ret;

	if (!batch)
		return fail_no_metadata();
	ret = stream->backend->stream_fence(stream->node, stream->handle, &batch->fence);
	if (ret)
		free(batch);
	else
		*result = batch;
	return ret;
}

void stream_lane_seal(struct stream_state *state, struct stream_lane *lane, struct batch *batch)
{
	stream_batch_queue(state, batch, lane, &lane->loose);
	lane->loose_bytes = 0;
}
