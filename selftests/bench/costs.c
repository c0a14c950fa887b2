// SPDX-License-Identifier: MIT
/*
 * What calls cost beside a pile of things that they have nothing to do with. "costs PILE COUNT"
 * prints a JSON object of nanoseconds for each call, from the fastest of several batches. With
 * "once" added it runs one batch of each, so that Valgrind can count what counted_batch() does.
 *
 * The pile of streams needs cuda0. The others are on the host, where no model adds its own cost.
 */
#include <berth.h>
#include <errno.h>
#include <string.h>

#include "selftests/bench/timing.h"
#include "selftests/cuda/gpu.h"

#define MUST(call) require(!(call), #call)

/* Piles of blocks, fences and streams are in @busy. Calls on a whole pool use @small. */
static struct berth_pool *busy, *small;
static struct berth_pool_opts opts = { .sz = sizeof(opts) };
static void *streams[2], *known;

static void *take(struct berth_pool *pool, size_t size)
{
	void *block = NULL;

	berth_alloc(pool, size, 0, &block);
	require(block, "an allocation");
	return block;
}

static struct berth_pool *new_pool(void)
{
	struct berth_pool *pool;

	MUST(berth_pool_create(&opts, &pool));
	return pool;
}

static void pair_on(void *stream)
{
	void *block;

	MUST(berth_alloc_on(busy, 256, 0, stream, &block));
	MUST(berth_free_on(block, stream));
}

static int say_no(void *data)
{
	return 0;
}

static int say_yes(void *data)
{
	return 1;
}

static void add_pool(void)
{
	take(new_pool(), 256);
}

/* A slot, an extent, and a hole that cannot merge. */
static void add_block(void)
{
	static void *hole;
	void *next = take(busy, 40 * KiB);

	take(busy, 256);
	take(busy, 40 * KiB);
	MUST(berth_free(hole));
	hole = next;
}

/* It finishes only when it is waited for. */
static void add_fence(void)
{
	BERTH_OPTS(berth_fence, pending, .poll = say_no, .wait = say_no);

	MUST(berth_free_after(take(busy, 256), &pending));
}

/* The second pair reuses the block, after which the stream keeps it with no fence. */
static void add_stream(void)
{
	void *stream;

	MUST(cuda_stream_create(0, &stream));
	pair_on(stream);
	pair_on(stream);
	MUST(cuda()->StreamDestroy(stream));
}

static void small_pair(void)
{
	MUST(berth_free(take(busy, 256)));
}

static void large_pair(void)
{
	MUST(berth_free(take(busy, 4 * MiB)));
}

static void fenced_pair(void)
{
	BERTH_OPTS(berth_fence, finished, .poll = say_yes, .wait = say_no);

	MUST(berth_free_after(take(busy, 256), &finished));
}

static void query(void)
{
	BERTH_OPTS(berth_ptr_info, info);

	MUST(berth_query(known, &info));
}

static void stats(void)
{
	BERTH_OPTS(berth_pool_stats, figures);

	MUST(berth_pool_stats(busy, &figures));
}

static void pool_life(void)
{
	struct berth_pool *pool = new_pool();

	take(pool, 256);
	MUST(berth_pool_destroy(pool));
}

static void trim(void)
{
	MUST(berth_free(take(small, 4 * MiB)));
	MUST(berth_pool_trim(small));
}

static void sleep_and_wake(void)
{
	MUST(berth_pool_evict(small, BERTH_TIER_HOST));
	MUST(berth_pool_restore(small));
}

static void refuse(void)
{
	void *block;

	require(berth_alloc(small, 64 * MiB, 0, &block) == -ENOMEM, "a refusal");
}

static void pool_refusal(void)
{
	MUST(berth_pool_set_limit(small, 32 * MiB));
	refuse();
	MUST(berth_pool_set_limit(small, 0));
}

static void node_refusal(void)
{
	struct berth_pool_info info = { .sz = sizeof(info) };

	MUST(berth_pool_info(small, &info));
	MUST(berth_node_set_limit(info.node, info.memory, 1));
	refuse();
	MUST(berth_node_set_limit(info.node, info.memory, 0));
}

static void stream_pair(void)
{
	pair_on(streams[0]);
}

static void two_stream_pairs(void)
{
	pair_on(streams[0]);
	pair_on(streams[1]);
}

/* What Berth asks the driver in a warm pair, to see a capture or a reused handle. */
static void driver_calls(void)
{
	for (int i = 0; i < 2; i++) {
		CUstreamCaptureStatus status;
		unsigned long long id;
		CUcontext context;

		MUST(cuda_calls.StreamIsCapturing(streams[0], &status));
		MUST(cuda_calls.StreamGetCtx(streams[0], &context));
		MUST(cuda_calls.StreamGetId(streams[0], &id));
	}
}

static const struct pile {
	const char *name;
	void (*add)(void);
} piles[] = {
	{ "pools", add_pool },
	{ "blocks", add_block },
	{ "fences", add_fence },
	{ "streams", add_stream },
};

static const struct work {
	const char *name;
	void (*call)(void);
	size_t count; /* The calls in a batch. */
	bool needs_streams;
} works[] = {
	{ "pair, 256 B", small_pair, 10000 },
	{ "pair, 4 MiB", large_pair, 1000 },
	{ "query", query, 10000 },
	{ "stats", stats, 1000 },
	{ "pair on a stream", stream_pair, 1000, true },
	{ "its driver calls", driver_calls, 1000, true },
	{ "pairs on two streams", two_stream_pairs, 1000, true },
	{ "pair behind a fence", fenced_pair, 1000 },
	{ "create, use and destroy a pool", pool_life, 10 },
	{ "grow and trim a pool", trim, 10 },
	{ "evict and restore a pool", sleep_and_wake, 2 },
	{ "refusal by a pool's limit", pool_refusal, 10 },
	{ "refusal by a node's limit", node_refusal, 2 },
};

static void run_batch(const struct work *work)
{
	for (size_t i = 0; i < work->count; i++)
		work->call();
}

void counted_batch(const struct work *work);

__noinline void counted_batch(const struct work *work)
{
	run_batch(work);
}

static void report(bool once)
{
	const char *separator = "{";

	for (const struct work *work = works; work < works + ARRAY_SIZE(works); work++) {
		double best = 0;

		if (work->needs_streams && !streams[0])
			continue;
		run_batch(work);
		if (once)
			counted_batch(work);
		else
			fastest(best)
				run_batch(work);
		printf("%s\"%s\": {\"ns\": %g, \"count\": %zu}", separator, work->name,
		       best / (double)work->count, work->count);
		separator = ", ";
	}
	puts("}");
}

static void run(const struct pile *pile, size_t count, bool once)
{
	if (pile->add == add_stream) {
		opts.node = BERTH_CUDA(0);
		require(cuda() && cuda()->StreamGetId, "finding CUDA 12");
		MUST(cuda_push(0));
		MUST(cuda_stream_create(0, &streams[0]) || cuda_stream_create(0, &streams[1]));
	}
	busy = new_pool();
	small = new_pool();
	known = take(small, 256);
	while (count--)
		pile->add();
	report(once);
	MUST(berth_pool_destroy(busy) || berth_pool_destroy(small));
}

int main(int argc, char **argv)
{
	bool once = argc == 4 && !strcmp(argv[3], "once");

	for (size_t i = 0; (argc == 3 || once) && i < ARRAY_SIZE(piles); i++) {
		if (strcmp(argv[1], piles[i].name) != 0)
			continue;
		run(&piles[i], strtoul(argv[2], NULL, 0), once);
		return 0;
	}
	fprintf(stderr, "usage: %s pools|blocks|fences|streams COUNT [once]\n", argv[0]);
	return 2;
}
