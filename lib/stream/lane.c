// SPDX-License-Identifier: MIT
/* Lanes, and reuse of a block on the stream that freed it. */
#include <stdlib.h>

#include "lib/base/error.h"
#include "lib/stream/stream.h"

/* It comes last, since it declares a "leaf", and the index has variables of that name. */
#include <search.h>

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

static int compare_streams(const void *left, const void *right)
{
	const struct stream *a = left, *b = right;

	if (a->id != b->id)
		return a->id < b->id ? -1 : 1;
	if (a->node != b->node)
		return a->node < b->node ? -1 : 1;
	if (a->id || a->handle == b->handle)
		return 0;
	return (uintptr_t)a->handle < (uintptr_t)b->handle ? -1 : 1;
}

struct stream_lane *stream_lane_find(struct stream_state *state, const struct stream *stream)
{
	struct stream **found;

	if (likely(state->recent && !compare_streams(&state->recent->stream, stream)))
		return state->recent;
	found = tfind(stream, &state->tree, compare_streams);
	if (!found)
		return NULL;
	return state->recent = container_of(*found, struct stream_lane, stream);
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
	if (!tsearch(&lane->stream, &state->tree, compare_streams)) {
		free(lane);
		return NULL;
	}
	list_add_tail(&lane->link, &state->lanes);
	state->nr_lanes++;
	return state->recent = lane;
}

void stream_lane_tidy(struct stream_state *state, struct stream_lane *lane)
{
	if (lane->nr_batches)
		return;
	state->nr_lanes -= !lane->resting;
	list_del(&lane->link);
	if (!list_empty(&lane->loose)) {
		lane->resting = true;
		list_add(&lane->link, &state->resting);
		return;
	}
	if (state->recent == lane)
		state->recent = NULL;
	tdelete(&lane->stream, &state->tree, compare_streams);
	free(lane);
}

void stream_lanes_prune(struct stream_state *state)
{
	struct stream_lane *lane, *next;

	list_for_each_entry_safe(lane, next, &state->resting, link)
		stream_lane_tidy(state, lane);
	list_for_each_entry_safe(lane, next, &state->lanes, link)
		stream_lane_tidy(state, lane);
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

	/* Without an id the stream must wait for the fence, which its caller may be releasing. */
	if (!lane->stream.id && deferred->batch->in_call.holder)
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
	if (batch && list_empty(&batch->blocks) && !batch->in_call.holder) {
		if (batch->fence.release)
			batch->fence.release(batch->fence.data);
		stream_batch_free(pool->stream, batch);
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
