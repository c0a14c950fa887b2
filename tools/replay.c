// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "tools/cli.h"
#include "tools/replay.h"
#include "tools/verify.h"

/* Reports that @action failed at the current line of the trace. */
static int stop(struct replay *replay, const char *action, const char *cause)
{
	progress_clear(&replay->progress);
	return job_error("%s:%" PRIu64 ": %s%s%s", replay->name, replay->trace.line, action,
			 *action ? ": " : "", cause);
}

static bool has_cap(const struct replay *replay, uint64_t cap)
{
	return replay->info.caps & cap;
}

static int read_stats(struct replay *replay)
{
	replay->stats.sz = sizeof(replay->stats);
	if (berth_pool_stats(replay->pool, &replay->stats))
		return stop(replay, "", berth_last_error());
	return 0;
}

static const char *alloc_block(struct replay *replay, struct id_record *block)
{
	const char *cause;
	void *stream;

	if (!streams_usable(&replay->streams))
		return berth_alloc(replay->pool, block->size, 0, &block->ptr) ? berth_last_error() :
										NULL;
	cause = streams_get(&replay->streams, block->stream, &stream);
	if (!cause && berth_alloc_on(replay->pool, block->size, 0, stream, &block->ptr))
		cause = berth_last_error();
	return cause;
}

static const char *free_block(struct replay *replay, void *ptr, uint64_t stream_id)
{
	const char *cause;
	void *stream;

	if (!streams_usable(&replay->streams))
		return berth_free(ptr) ? berth_last_error() : NULL;
	cause = streams_get(&replay->streams, stream_id, &stream);
	if (!cause && berth_free_on(ptr, stream))
		cause = berth_last_error();
	return cause;
}

static int play_event(struct replay *replay, const struct trace_event *event)
{
	bool direct = has_cap(replay, BERTH_CAP_CPU_ACCESS);
	struct id_record *block = event->block;
	const char *cause = NULL;

	if (event->alloc) {
		cause = alloc_block(replay, block);
		if (!cause && replay->verify)
			cause = verify_write(block, direct);
		return cause ? stop(replay, "alloc", cause) : 0;
	}
	if (replay->verify) {
		cause = verify_pattern(block, direct);
		replay->checks++;
	}
	if (!cause)
		cause = free_block(replay, block->ptr, event->stream);
	return cause ? stop(replay, "free", cause) : 0;
}

/* With @discarded the blocks must hold zeros, and get their patterns again. */
static int verify_all(struct replay *replay, const char *when, bool discarded)
{
	bool direct = has_cap(replay, BERTH_CAP_CPU_ACCESS);
	struct id_record *block = NULL;
	const char *cause = NULL;

	if (!replay->verify)
		return 0;
	while (!cause && (block = idmap_next(&replay->trace.live, block))) {
		cause = (discarded ? verify_zeros : verify_pattern)(block, direct);
		if (!cause && discarded)
			cause = verify_write(block, direct);
		replay->checks++;
	}
	if (!cause && berth_pool_validate(replay->pool))
		cause = berth_last_error();
	return cause ? stop(replay, when, cause) : 0;
}

/* On a terminal these two run in the background, so that a long one shows its progress. */
static int evict(struct replay *replay)
{
	struct berth_job *job;

	if (!replay->progress.on)
		return berth_pool_evict(replay->pool, replay->tier);
	return berth_pool_evict_start(replay->pool, replay->tier, &job) ?:
		       progress_follow(&replay->progress, &replay->trace, "evicting", job);
}

static int restore(struct replay *replay)
{
	struct berth_job *job;

	if (!replay->progress.on)
		return berth_pool_restore(replay->pool);
	return berth_pool_restore_start(replay->pool, &job) ?:
		       progress_follow(&replay->progress, &replay->trace, "restoring", job);
}

static int evict_and_restore(struct replay *replay)
{
	struct berth_evict_info info = { .sz = sizeof(info) };

	if (evict(replay) || berth_pool_evict_info(replay->pool, &info))
		return stop(replay, "evict", berth_last_error());
	if (read_stats(replay))
		return EXIT_FAILURE;
	if (replay->plot)
		plot_eviction(replay->plot, replay->stats.held_bytes);
	replay->evictions++;
	replay->evicted_to_ram += info.ram_bytes;
	replay->evicted_to_disk += info.disk_bytes;
	replay->discarded += info.discarded_bytes;
	if (restore(replay))
		return stop(replay, "restore", berth_last_error());
	return verify_all(replay, "after restore", replay->tier == BERTH_TIER_DISCARD);
}

static int play(struct replay *replay)
{
	struct trace *trace = &replay->trace;
	struct trace_event event;
	int ret;

	while ((ret = trace_next(trace, &event)) > 0) {
		if (play_event(replay, &event) || (replay->plot && read_stats(replay)))
			return EXIT_FAILURE;
		if (replay->plot)
			plot_event(replay->plot, trace->live_bytes, replay->stats.held_bytes);
		if (replay->evict_every && trace->events % replay->evict_every == 0 &&
		    evict_and_restore(replay))
			return EXIT_FAILURE;
		progress_update(&replay->progress, trace);
	}
	if (ret)
		return stop(replay, "", trace->error);
	replay->left_blocks = trace->live.count;
	replay->stream_count = replay->streams.by_id.count;
	return verify_all(replay, "at the end", false) ?: read_stats(replay);
}

static int prepare_pool(struct replay *replay)
{
	struct berth_evict_opts evict = { .sz = sizeof(evict), .ram_limit = replay->ram_limit };
	const char *cause = NULL;

	replay->info.sz = sizeof(replay->info);
	if (berth_pool_info(replay->pool, &replay->info) ||
	    (replay->ram_limit && berth_pool_set_evict_opts(replay->pool, &evict)))
		return library_error();
	if (has_cap(replay, BERTH_CAP_STREAMS))
		cause = streams_start(&replay->streams);
	return cause ? job_error("%s: %s", node_label(replay->info.node).s, cause) : 0;
}

static int play_in_new_pool(struct replay *replay)
{
	double start;
	int status;

	if (berth_pool_create(&replay->opts, &replay->pool))
		return library_error();
	status = prepare_pool(replay);
	start = seconds_now();
	if (!status)
		status = play(replay);
	replay->seconds = seconds_now() - start;
	progress_clear(&replay->progress);
	/* The first failure is the one to tell. */
	if (berth_pool_destroy(replay->pool) && !status)
		status = library_error();
	return status;
}

int replay_run(struct replay *replay, FILE *file)
{
	int status;

	progress_start(&replay->progress, file);
	if (trace_open(&replay->trace, file)) {
		status = stop(replay, "", replay->trace.error);
	} else {
		const char *cause = streams_load(&replay->streams, replay->opts.node);

		status = cause ? job_error("%s: %s", node_label(replay->opts.node).s, cause) :
				 play_in_new_pool(replay);
		streams_close(&replay->streams);
	}
	trace_close(&replay->trace);
	return status;
}
