// SPDX-License-Identifier: MIT
/* What a sleep moves when its backup has outlived the wake, beside what a first sleep moves. */
#include <fcntl.h>
#include <unistd.h>

#include "selftests/evict/sleep-bench/bench.h"

#define ONE_BYTE_COST_MAX (8 * MiB)

/* Returns the larger of the bytes that the sleep copied and those that it wrote. */
static uint64_t cycle(struct berth_pool *pool, enum berth_tier tier)
{
	struct berth_evict_info before = evict_info(pool), after;

	check(berth_pool_evict(pool, tier) ?: berth_pool_restore(pool));
	after = evict_info(pool);
	return max_size(after.copied_bytes - before.copied_bytes,
			after.written_bytes - before.written_bytes);
}

static void invert(char *place)
{
	char byte;

	check(berth_copy(&byte, place, 1));
	byte = (char)~byte;
	check(berth_copy(place, &byte, 1));
}

/* The @block has pattern 1, and a backup. @full is what a sleep moves without one. */
static void print_row(const char *name, struct berth_pool *pool, char *block, enum berth_tier tier,
		      uint64_t full)
{
	uint64_t unchanged = cycle(pool, tier), one_byte;

	invert(block + config.size / 2);
	one_byte = cycle(pool, tier);
	invert(block + config.size / 2);
	check(pattern_check(block, config.size, 1));
	printf("  %-24s %10.1f MiB %10llu bytes %10.1f MiB  %s\n", name, (double)full / MiB,
	       (unsigned long long)unchanged, (double)one_byte / MiB,
	       judge(!unchanged && one_byte <= ONE_BYTE_COST_MAX));
}

/* Also stores the bytes in @fd, unless that is -1. Returns what the first sleep moved. */
static uint64_t bench_kept(const char *name, enum berth_tier tier, int fd)
{
	struct berth_file_block block = { 1, config.size };
	struct berth_pool *pool = new_pool(0);
	uint64_t full;

	check(berth_pool_set_evict_opts(pool, EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP)));
	check(berth_alloc(pool, block.size, 0, &block.ptr));
	check(pattern_write(block.ptr, block.size, 1));
	full = cycle(pool, tier);
	print_row(name, pool, block.ptr, tier, full);
	check(fd < 0 ? 0 : berth_pool_store(pool, fd, &block, 1, NULL));
	check(berth_pool_destroy(pool));
	return full;
}

void bench_changes(void)
{
	int fd = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	struct berth_file_block block = { 1, config.size };
	int kind = BERTH_NODE_KIND(config.node);
	struct berth_pool *pool;
	uint64_t full;

	check_system(fd >= 0, "cannot make a file in the folder");
	printf("Bytes that a sleep of %zu MiB moves, with no seal; none, and at most %d MiB\n",
	       (size_t)(config.size / MiB), (int)(ONE_BYTE_COST_MAX / MiB));
	printf("  %-24s %14s %16s %14s\n", "", "no backup", "unchanged", "one byte");
	/* A GPU without fingerprints fills a backup in RAM again, which is cheaper than comparing. */
	if (kind != BERTH_KIND_AMD && kind != BERTH_KIND_HIP)
		bench_kept("backup kept in RAM", BERTH_TIER_HOST, -1);
	full = bench_kept("backup kept on disk", BERTH_TIER_DISK, fd);
	pool = new_pool(0);
	check(berth_pool_load(pool, fd, &block, 1, NULL));
	print_row("loaded from a file", pool, block.ptr, BERTH_TIER_AUTO, full);
	check(berth_pool_destroy(pool));
	close(fd);
}
