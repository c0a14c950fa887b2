// SPDX-License-Identifier: MIT
/* Evicting and awaiting every chunk of a pool by itself, beside the same in a tenth of the pool. */
#include "selftests/evict/sleep-bench/bench.h"

#define CHUNK (2 * MiB)
/* The count is for this size, and scales with it. */
#define FULL_SIZE (2 * GiB)
#define FEW_CHUNKS 2000

/* The blocks are never touched, so they take no RAM, and only the bookkeeping is timed. */
static double time_parts(size_t count)
{
	void **blocks = calloc(count, sizeof(*blocks));
	struct berth_pool *pool = new_pool(CHUNK);
	double start, seconds;

	check_system(blocks, "cannot allocate");
	for (size_t i = 0; i < count; i++)
		check(berth_alloc(pool, CHUNK, 0, &blocks[i]));
	start = now();
	for (size_t i = 0; i < count; i++) {
		struct berth_range range = { blocks[i], CHUNK };
		BERTH_OPTS(berth_request, request, .ranges = &range, .range_count = 1);

		check(berth_evict(pool, &request, NULL));
	}
	check_system(!pool_stats(pool).held_bytes, "some chunks were not evicted");
	for (size_t i = 0; i < count; i++)
		check(berth_await(blocks[i], CHUNK));
	seconds = now() - start;
	check(berth_pool_destroy(pool));
	free(blocks);
	return seconds;
}

void bench_parts(void)
{
	size_t count = FEW_CHUNKS * config.size / FULL_SIZE;
	struct series few, many;
	char name[64];

	for (int round = 0; round < config.rounds; round++) {
		few.values[round] = time_parts(count);
		many.values[round] = time_parts(10 * count);
	}
	snprintf(name, sizeof(name), "evict and await %zu chunks one by one", 10 * count);
	print_heading("a tenth");
	print_times(name, &many, &few, AT_MOST(15));
}
