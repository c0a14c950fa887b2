/* SPDX-License-Identifier: MIT */
/* Running a trace through a pool. */
#ifndef TOOLS_REPLAY_H
#define TOOLS_REPLAY_H

#include <berth.h>

#include "tools/plot.h"
#include "tools/progress.h"
#include "tools/streams.h"
#include "tools/trace.h"

struct replay {
	/* What to do. */
	const char *name; /* of the trace, for messages */
	struct berth_pool_opts opts;
	bool verify;
	uint64_t evict_every; /* 0: never */
	enum berth_tier tier;
	uint64_t ram_limit; /* 0: the library's default */
	struct plot *plot;  /* or NULL */

	/* What happened. */
	struct trace trace;
	struct berth_pool_info info;
	struct berth_pool_stats stats;
	uint64_t left_blocks; /* never freed by the trace */
	uint64_t evictions;
	uint64_t evicted_to_ram, evicted_to_disk, discarded; /* bytes, over all evictions */
	uint64_t checks;				     /* of a block's contents */
	size_t stream_count;
	double seconds;

	struct berth_pool *pool;
	struct streams streams;
	struct progress_line progress;
};

/* Returns the exit code, having reported a failure. */
int replay_run(struct replay *replay, FILE *file);

#endif
