// SPDX-License-Identifier: MIT
/* A mostly empty pool beside the same live bytes packed. */
#include "selftests/evict/sleep-bench/bench.h"

#define BLOCK_SIZE MiB
#define STRIDE 80

/* Allocates @count blocks, and keeps one in every @stride. */
static struct berth_pool *scattered_pool(size_t count, size_t stride)
{
	void **blocks = calloc(count, sizeof(*blocks));
	struct berth_pool *pool = new_pool(0);

	check_system(blocks, "cannot allocate");
	for (size_t i = 0; i < count; i++)
		check(berth_alloc(pool, BLOCK_SIZE, 0, &blocks[i]));
	for (size_t i = 0; i < count; i++)
		check(i % stride ? berth_free(blocks[i]) : pattern_write(blocks[i], BLOCK_SIZE, i));
	free(blocks);
	return pool;
}

void bench_scattered(void)
{
	size_t live = max_size(10 * config.size / BLOCK_SIZE / STRIDE, 1);
	struct series spill[2], restore[2];
	uint64_t held = 0;

	for (int run = 0; run < 2 * config.rounds; run++) {
		bool packed = run % 2 != run / 2 % 2;
		size_t stride = packed ? 1 : STRIDE;
		/* Anew each time: an eviction drops the empty chunks for good. */
		struct berth_pool *pool = scattered_pool(live * stride, stride);

		held = max_size(held, pool_stats(pool).held_bytes);
		spill[packed].values[run / 2] = time_sleep(pool, BERTH_TIER_DISK);
		restore[packed].values[run / 2] = time_wake(pool);
		check(berth_pool_destroy(pool));
	}
	printf("%zu MiB live in a pool of %.1f GiB\n", (size_t)(live * BLOCK_SIZE / MiB),
	       (double)held / GiB);
	print_heading("packed");
	print_times("spill, scattered", &spill[0], &spill[1], NO_TARGET);
	print_times("restore, scattered", &restore[0], &restore[1], NO_TARGET);
}
