// SPDX-License-Identifier: MIT
/*
 * Sleep to disk, wake, and loading from a file, beside plain direct I/O. Each round has every row
 * and its baseline, which take turns to go first. Both sides are timed with the making of their
 * file and of their pages.
 */
#include <string.h>

#include "selftests/evict/sleep-bench/bench.h"

#define LAYERS 32
/* The counts of blocks are for this size, and scale with it. */
#define FULL_SIZE (2 * GiB)
#define FEW_BLOCKS 1000
#define MANY_BLOCKS 100000
#define STAGING_MAX (128 * MiB)

struct disk_bench {
	int round;
	struct plain_file plain;
	struct berth_pool *pool;
	void *layers[LAYERS];

	struct series write, spill, read, restore;
	struct series sealed_sleep, loaded_sleep, first_layer, whole_wake;
	struct series read_for_load, load_few, load_many;
	uint64_t moved_by_free_sleeps, staging;
};

/* As with the tensors of a model, it is no multiple of a page. */
static size_t layer_size(void)
{
	return config.size / LAYERS - 256;
}

static size_t scaled(size_t count)
{
	return count * config.size / FULL_SIZE;
}

static void write_plainly(struct disk_bench *bench)
{
	bench->write.values[bench->round] = plain_write(&bench->plain);
}

static void spill(struct disk_bench *bench)
{
	bench->spill.values[bench->round] = time_sleep(bench->pool, BERTH_TIER_DISK);
}

static void read_plainly(struct disk_bench *bench)
{
	bench->read.values[bench->round] = plain_read(&bench->plain);
}

static void restore(struct disk_bench *bench)
{
	renew_pages();
	bench->restore.values[bench->round] = time_wake(bench->pool);
}

/* Times a sleep that should have nothing to move, and counts what it does move. */
static double time_free_sleep(struct disk_bench *bench, struct berth_pool *pool)
{
	struct berth_evict_info before = evict_info(pool), after;
	double seconds = time_sleep(pool, BERTH_TIER_DISK);

	after = evict_info(pool);
	bench->moved_by_free_sleeps += after.copied_bytes - before.copied_bytes +
				       after.written_bytes - before.written_bytes;
	return seconds;
}

static void sleep_sealed(struct disk_bench *bench)
{
	BERTH_OPTS(berth_request, request, .tier = BERTH_TIER_DISK);

	check(berth_pool_seal(bench->pool));
	check(berth_save(bench->pool, &request, NULL));
	bench->sealed_sleep.values[bench->round] = time_free_sleep(bench, bench->pool);
}

static void wake_by_layers(struct disk_bench *bench)
{
	double start = now();
	struct berth_job *job;

	check(berth_restore(bench->pool, NULL, &job));
	check(berth_await(bench->layers[0], layer_size()));
	bench->first_layer.values[bench->round] = now() - start;
	check(berth_job_wait(job));
	bench->whole_wake.values[bench->round] = now() - start;
	check(berth_pool_unseal(bench->pool));
}

static void compare_blocks(const struct berth_file_block *blocks, size_t count, const char *file)
{
	char *copy = malloc(blocks->size);

	check_system(copy, "cannot allocate");
	for (const struct berth_file_block *block = blocks; block < blocks + count; block++) {
		check(berth_copy(copy, block->ptr, block->size));
		check(memcmp(copy, file + block->offset, block->size) ? -EILSEQ : 0);
	}
	free(copy);
}

/* The blocks lie end to end, as in a safetensors file, and each starts at an odd offset. */
static struct berth_pool *load(struct disk_bench *bench, size_t count, struct series *seconds)
{
	struct berth_file_block *blocks = calloc(count, sizeof(*blocks));
	size_t size = align_down((config.size - 1) / count, 2);
	struct berth_pool *pool = new_pool(0);
	double start;

	check_system(blocks, "cannot allocate");
	for (size_t i = 0; i < count; i++)
		blocks[i] = (struct berth_file_block){ 1 + i * size, size };
	renew_pages();
	start = now();
	check(berth_pool_load(pool, bench->plain.fd, blocks, count, NULL));
	seconds->values[bench->round] = now() - start;
	bench->staging = max_size(bench->staging, evict_info(pool).staging_bytes);
	if (!bench->round)
		compare_blocks(blocks, count, bench->plain.pages);
	free(blocks);
	return pool;
}

static void load_few(struct disk_bench *bench)
{
	struct berth_pool *pool = load(bench, scaled(FEW_BLOCKS), &bench->load_few);

	bench->loaded_sleep.values[bench->round] = time_free_sleep(bench, pool);
	check(berth_pool_destroy(pool));
}

static void load_many(struct disk_bench *bench)
{
	check(berth_pool_destroy(load(bench, scaled(MANY_BLOCKS), &bench->load_many)));
}

static void run_round(struct disk_bench *bench)
{
	bool odd = bench->round % 2;

	(odd ? spill : write_plainly)(bench);
	(odd ? write_plainly : spill)(bench);
	(odd ? restore : read_plainly)(bench);
	(odd ? read_plainly : restore)(bench);
	/* The pool sleeps through the loads, which need its room. */
	sleep_sealed(bench);
	(odd ? load_many : load_few)(bench);
	bench->read_for_load.values[bench->round] = plain_read(&bench->plain);
	(odd ? load_few : load_many)(bench);
	wake_by_layers(bench);
}

static void print_load(const struct disk_bench *bench, size_t count, const struct series *seconds)
{
	char name[64];

	snprintf(name, sizeof(name), "load %zu blocks at odd offsets", scaled(count));
	print_speeds(name, seconds, &bench->read_for_load, AT_LEAST(0.8));
}

static void print_tables(const struct disk_bench *bench)
{
	uint64_t io = evict_info(bench->pool).io;

	printf("%zu MiB to %s and back, by %s and %s I/O; medians of %d rounds\n",
	       (size_t)(config.size / MiB), config.dir,
	       io & BERTH_IO_URING ? "io_uring" : "threads",
	       io & BERTH_IO_DIRECT ? "direct" : "buffered", config.rounds);
	print_heading("plain I/O");
	print_speeds("spill", &bench->spill, &bench->write, AT_LEAST(0.9));
	print_speeds("restore", &bench->restore, &bench->read, AT_LEAST(0.9));
	print_load(bench, FEW_BLOCKS, &bench->load_few);
	print_load(bench, MANY_BLOCKS, &bench->load_many);
	printf("  The loads had %.1f MiB of staging; under %d: %s\n", (double)bench->staging / MiB,
	       (int)(STAGING_MAX / MiB), verdict(bench->staging < STAGING_MAX));
	print_heading("spill");
	print_times("sleep, loaded and checked for changes", &bench->loaded_sleep, &bench->spill,
		    NO_TARGET);
	print_times("sleep, sealed and saved before", &bench->sealed_sleep, &bench->spill,
		    AT_MOST(0.05));
	printf("  These copied or wrote %llu bytes; none: %s\n",
	       (unsigned long long)bench->moved_by_free_sleeps,
	       verdict(!bench->moved_by_free_sleeps));
	print_heading("whole wake");
	print_times("the first of 32 layers is usable", &bench->first_layer, &bench->whole_wake,
		    AT_MOST(0.1));
}

void bench_disk(void)
{
	struct disk_bench bench = { .pool = new_pool(0) };

	plain_open(&bench.plain);
	for (size_t i = 0; i < LAYERS; i++) {
		check(berth_alloc(bench.pool, layer_size(), 0, &bench.layers[i]));
		check(pattern_write(bench.layers[i], layer_size(), i));
	}
	for (; bench.round < config.rounds; bench.round++)
		run_round(&bench);
	for (size_t i = 0; i < LAYERS; i++)
		check(pattern_check(bench.layers[i], layer_size(), i));
	print_tables(&bench);
	check(berth_pool_destroy(bench.pool));
	plain_close(&bench.plain);
}
