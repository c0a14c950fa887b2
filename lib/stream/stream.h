/* SPDX-License-Identifier: MIT */
/*
 * Blocks that are freed, but that queued work may still use.
 *
 * They wait in batches, each behind one fence, and a stream's batches form its
 * lane. Until its fence has finished, a block can be reused only from its lane.
 *
 * Recording an event costs several times what the rest of a free does. So a
 * stream that keeps reusing its own blocks leaves them loose, with no fence, and
 * its next fence covers them. That needs a call that names the stream, since it
 * may have been destroyed: whoever else wants loose blocks must drain the GPU.
 *
 * All is under the pool's lock.
 */
#ifndef LIB_STREAM_STREAM_H
#define LIB_STREAM_STREAM_H

#include "lib/pool/block.h"

#define NR_LANE_BINS 64

/* A caller's stream, for the length of the call. */
struct stream {
	const struct backend *backend;
	int node;
	void *handle;
	uint64_t id; /* 0: the driver cannot tell it from an earlier one with that handle */
	bool capturing;
};

struct deferred {
	struct list link; /* in a batch, or among loose, captured or spare ones */
	struct list bin;  /* in its lane's bins, if it may be reused */
	struct batch *batch;
	struct block block;
};

struct batch {
	struct list link; /* in lane->batches */
	struct list age;  /* in state->batches */
	struct list blocks;
	struct stream_lane *lane;
	struct berth_fence fence;
	uint64_t serial;
	unsigned int epoch;	/* Of the process that made it. */
	struct holding in_call; /* Held by a thread that is calling the fence, without the lock. */
};

struct stream_lane {
	struct list link; /* in state->lanes or state->resting */
	struct stream stream;
	struct list batches;
	size_t nr_batches;
	bool resting;
	struct list loose;
	size_t loose_bytes;
	size_t credit; /* bytes reused since its last miss, less those left loose again */
	struct list bins[NR_LANE_BINS];
};

struct stream_state {
	void *tree;	     /* Every stream's lane, for tsearch(3). */
	struct list lanes;   /* Those that may have batches, in the order of their next poll. */
	struct list resting; /* Those that have none, and that polls therefore pass over. */
	size_t nr_lanes;     /* In @lanes. */
	struct stream_lane *recent;
	struct stream_lane unordered; /* Callers' fences, which finish in any order. In no list. */
	struct list batches;	      /* Of all lanes, by serial. */
	size_t nr_batches;
	size_t sweep_after; /* So many more batches must finish before all are polled again. */
	struct list captured;
	struct list spare;
	size_t nr_spare;
	uint64_t serial;
};

/* lib/stream/defer.c */

/* Makes pool->stream if need be. NULL without memory, as for the next two. */
struct stream_state *stream_state_get(struct pool *pool);
struct deferred *stream_deferred_get(struct pool *pool);
struct batch *stream_batch_get(void);
void stream_deferred_put(struct stream_state *state, struct deferred *deferred);
/* Gives the blocks on a list back to the pool, or to state->captured if a graph may use them. */
void stream_deferred_release(struct pool *pool, struct list *blocks);
/* No graph is left. A block that is also behind a fence stays there. */
void stream_release_captured(struct pool *pool);
/* Queues @batch, whose fence is set, on @lane, and moves @blocks into it. */
void stream_batch_queue(struct stream_state *state, struct batch *batch, struct stream_lane *lane,
			struct list *blocks);
void stream_batch_free(struct stream_state *state, struct batch *batch);
void stream_state_free(struct pool *pool);

/* Takes over a detached block whose note says that it is captured. */
void stream_keep_captured(struct block *block);

/* lib/stream/lane.c */

void stream_lane_init(struct stream_lane *lane);
struct stream_lane *stream_lane_find(struct stream_state *state, const struct stream *stream);
/* Makes it if need be; NULL without memory. */
struct stream_lane *stream_lane_get(struct stream_state *state, const struct stream *stream);
/* Frees a stream's lane if it holds nothing, and lets it rest if it holds only loose blocks. */
void stream_lane_tidy(struct stream_state *state, struct stream_lane *lane);
/* Does that to every lane. */
void stream_lanes_prune(struct stream_state *state);
/* Lets the lane's stream have the block again before its fence has finished. */
void stream_lane_offer(struct stream_lane *lane, struct deferred *deferred);
/* Revives an offered block that fits. 1: done; 0: there is none; or an errno. */
int stream_lane_reuse(struct pool *pool, struct stream_lane *lane, const struct stream *stream,
		      size_t size, size_t align, void **ptr);
/* A fence behind @stream's work, for stream_lane_seal(), which puts the loose blocks behind it. */
int stream_lane_fence(const struct stream *stream, struct batch **batch);
void stream_lane_seal(struct stream_state *state, struct stream_lane *lane, struct batch *batch);

/* lib/stream/reclaim.c */

/* Releases blocks until @patience fences of @lane were pending. Drops the lock meanwhile. */
bool stream_lane_poll(struct pool *pool, struct stream_lane *lane, size_t patience);

#endif
