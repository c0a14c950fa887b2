// SPDX-License-Identifier: MIT
/* The records of deferred frees. */
#include <stdlib.h>

#include "lib/base/fork.h"
#include "lib/pool/events.h"
#include "lib/stream/stream.h"

/* Enough to keep malloc() out of a stream's steady state. */
#define SPARE_MAX 64

struct stream_state *stream_state_get(struct pool *pool)
{
	struct stream_state *state = pool->stream;

	if (likely(state))
		return state;
	state = calloc(1, sizeof(*state));
	if (!state)
		return NULL;
	list_init(&state->lanes);
	list_init(&state->resting);
	list_init(&state->batches);
	list_init(&state->captured);
	list_init(&state->spare);
	stream_lane_init(&state->unordered);
	store_release(&pool->stream, state);
	return state;
}

/* Nothing is deferred any more. */
void stream_state_free(struct pool *pool)
{
	struct stream_state *state = pool->stream;
	struct deferred *deferred, *next;

	stream_lanes_prune(state);
	list_for_each_entry_safe(deferred, next, &state->spare, link)
		free(deferred);
	store_release(&pool->stream, NULL);
	free(state);
}

struct deferred *stream_deferred_get(struct pool *pool)
{
	struct stream_state *state = stream_state_get(pool);
	struct deferred *deferred;

	if (!state)
		return NULL;
	if (state->nr_spare) {
		deferred = list_first_entry(&state->spare, struct deferred, link);
		list_del(&deferred->link);
		state->nr_spare--;
		return deferred;
	}
	deferred = calloc(1, sizeof(*deferred));
	if (deferred) {
		list_init(&deferred->link);
		list_init(&deferred->bin);
	}
	return deferred;
}

void stream_deferred_put(struct stream_state *state, struct deferred *deferred)
{
	list_del(&deferred->link);
	list_del(&deferred->bin);
	deferred->batch = NULL;
	if (state->nr_spare == SPARE_MAX) {
		free(deferred);
		return;
	}
	list_add(&deferred->link, &state->spare);
	state->nr_spare++;
}

void stream_deferred_release(struct pool *pool, struct list *blocks)
{
	struct deferred *deferred, *next;

	list_for_each_entry_safe(deferred, next, blocks, link) {
		if (block_is_captured(&deferred->block)) {
			list_del(&deferred->link);
			list_add_tail(&deferred->link, &pool->stream->captured);
			deferred->batch = NULL;
			continue;
		}
		block_release(&deferred->block);
		stream_deferred_put(pool->stream, deferred);
	}
}

void stream_release_captured(struct pool *pool)
{
	notes_end_capture(pool);
	if (pool->stream)
		stream_deferred_release(pool, &pool->stream->captured);
}

struct batch *stream_batch_get(void)
{
	struct batch *batch = calloc(1, sizeof(*batch));

	if (batch) {
		list_init(&batch->blocks);
		holding_init(&batch->in_call);
		batch->epoch = process_epoch();
	}
	return batch;
}

void stream_batch_queue(struct stream_state *state, struct batch *batch, struct stream_lane *lane,
			struct list *blocks)
{
	struct deferred *deferred, *next;

	list_for_each_entry_safe(deferred, next, blocks, link) {
		list_del(&deferred->link);
		list_add_tail(&deferred->link, &batch->blocks);
		deferred->batch = batch;
	}
	batch->lane = lane;
	batch->serial = ++state->serial;
	list_add_tail(&batch->link, &lane->batches);
	lane->nr_batches++;
	list_add_tail(&batch->age, &state->batches);
	state->nr_batches++;
	if (lane->resting) {
		lane->resting = false;
		list_move_tail(&lane->link, &state->lanes);
		state->nr_lanes++;
	}
}

void stream_batch_free(struct stream_state *state, struct batch *batch)
{
	list_del(&batch->age);
	state->nr_batches--;
	state->sweep_after -= !!state->sweep_after;
	list_del(&batch->link);
	batch->lane->nr_batches--;
	free(batch);
}

/* With no memory for a record, the block stays out of use until the pool is destroyed. */
void stream_keep_captured(struct block *block)
{
	struct deferred *deferred = stream_deferred_get(block->pool);

	note_end_exports(block);
	if (!deferred)
		return;
	deferred->block = *block;
	list_add_tail(&deferred->link, &block->pool->stream->captured);
}
