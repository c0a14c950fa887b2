// SPDX-License-Identifier: MIT
/*
 * A GPU's pool sleeps to RAM and wakes, beside the speed of its link and beside the calls that
 * vLLM makes. On a model only what is timed runs in slow motion, and its time is scaled back.
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/common/costs.h"
#include "selftests/evict/sleep-bench/bench.h"

/*
 * Each chunk costs driver calls, so its size decides the result. The pool here has one block,
 * which from 256 MiB up gets chunks of 128 MiB by default. The other sizes are what smaller blocks
 * get: on average in a pool of 70 GB, and in one of up to 8 GiB.
 */
static const struct chunking {
	size_t size;
	const char *name;
} chunkings[] = {
	{ 0, "the default" },
	{ 42 * MiB, "a chunk_size of 42 MiB, as for small blocks in 70 GB" },
	{ 16 * MiB, "a chunk_size of 16 MiB, as for small blocks in 8 GiB" },
};

/*
 * The CUDA model takes fingerprints on the CPU, a thousand times slower than the GPU that it charges
 * for. So sleeps and wakes that take them run in slower motion, and one that does little else slowest.
 */
#define KEPT_SLOWDOWN 4
#define UNCHANGED_SLOWDOWN 20

/* Enough for all the threads of a pipeline to get a piece. */
#define WARM_UP_SIZE (64 * MiB)

struct cycle_times {
	struct series sleep, wake;
};

struct link_times {
	struct cycle_times link, fresh, newly_kept, kept, vllm;
	struct series unchanged, swap, vllm_first_sleep;
};

/* The slowdown that is in force, by which times are divided. */
static unsigned int slowdown = 1;

/* 0 is the model's own speed. Nothing happens on hardware. */
static void slow_down(unsigned int factor)
{
	char text[16];

	if (!config.slowdown)
		return;
	snprintf(text, sizeof(text), "%u", factor);
	check(model_of(config.node)->set("timed", text));
	slowdown = factor ?: 1;
}

static double start_clock(unsigned int factor)
{
	slow_down(factor);
	return now();
}

static double stop_clock(double start)
{
	double seconds = (now() - start) / slowdown;

	slow_down(0);
	return seconds;
}

static struct tenant new_tenant(size_t chunk_size, size_t size)
{
	struct tenant tenant = { new_pool(chunk_size) };

	check(tenant_add(&tenant, 1, size));
	return tenant;
}

/*
 * A process pins its staging and makes its queues once. That takes milliseconds, which would be
 * nothing beside 70 GB but much of a small pool's time. Two pipelines run, as in a switch, and
 * slowly enough for each of their threads to get work. Both pools end asleep.
 */
static void warm_up(const struct tenant *pair)
{
	struct berth_job *job;

	check(berth_pool_restore(pair[0].pool));
	check(berth_pool_evict(pair[1].pool, BERTH_TIER_HOST));
	slow_down(config.slowdown / 2);
	check(berth_pool_restore_start(pair[1].pool, &job));
	check(berth_pool_evict(pair[0].pool, BERTH_TIER_HOST));
	check(berth_job_wait(job));
	slow_down(0);
	check(berth_pool_evict(pair[1].pool, BERTH_TIER_HOST));
}

static void time_cycle(struct berth_pool *pool, struct cycle_times *times, int round)
{
	BERTH_OPTS(berth_evict_opts, opts);

	check(berth_pool_get_evict_opts(pool, &opts));
	slow_down(config.slowdown *
		  (opts.flags & BERTH_EVICT_KEEP_BACKUP && model_cuda() ? KEPT_SLOWDOWN : 1));
	times->sleep.values[round] = time_sleep(pool, BERTH_TIER_HOST) / slowdown;
	times->wake.values[round] = time_wake(pool) / slowdown;
	slow_down(0);
}

/* A sleep in which every piece differs follows. The bytes end as they were. */
static void change_all(const struct tenant *tenant)
{
	check(pattern_write(tenant->blocks[0], config.size, 1));
	check(berth_pool_evict(tenant->pool, BERTH_TIER_HOST) ?: berth_pool_restore(tenant->pool));
	check(pattern_write(tenant->blocks[0], config.size, (uintptr_t)tenant->blocks[0]));
}

static double time_unchanged(struct berth_pool *pool)
{
	double start = start_clock(config.slowdown * (model_cuda() ? UNCHANGED_SLOWDOWN : 1));
	double seconds;

	check(berth_pool_evict(pool, BERTH_TIER_HOST));
	seconds = stop_clock(start);
	check(berth_pool_restore(pool));
	return seconds;
}

/* A kept backup is pinned in the background, on the drivers where that is done at all. */
static void wait_until_pinned(struct berth_pool *pool)
{
	struct berth_evict_info info = evict_info(pool);
	uint64_t before;

	do {
		before = info.pinned_bytes;
		usleep(100000);
		info = evict_info(pool);
	} while (info.pinned_bytes != before);
}

/* A pin wakes @coming, for which @leaving must make room. */
static double time_swap(const struct tenant *leaving, const struct tenant *coming)
{
	const struct berth_evict_opts *opts =
		EVICT_OPTS(.flags = BERTH_EVICT_AUTO, .auto_tier = BERTH_TIER_HOST);
	double start, seconds;

	check(berth_pool_set_evict_opts(leaving->pool, opts));
	check(berth_pool_set_evict_opts(coming->pool, opts));
	check(berth_node_set_limit(config.node, BERTH_MEMORY_DEVICE, config.size / 4 * 5));
	/* The host has the work of both directions to do. */
	start = start_clock(2 * config.slowdown);
	check(berth_pool_pin(coming->pool));
	seconds = stop_clock(start);
	check(berth_pool_unpin(coming->pool));
	check(berth_node_set_limit(config.node, BERTH_MEMORY_DEVICE, 0));
	return seconds;
}

/* Returns the number of chunks in a pool. To save time, some rows are only for the default. */
static size_t time_berth(size_t chunk_size, const struct tenant *pair, struct link_times *times,
			 int round)
{
	struct tenant tenant = new_tenant(chunk_size, config.size), other = { 0 };
	size_t chunks = pool_stats(tenant.pool).chunks;

	warm_up(pair);
	time_cycle(tenant.pool, &times->fresh, round);
	if (!chunk_size) {
		check(berth_pool_evict(tenant.pool, BERTH_TIER_HOST));
		other = new_tenant(chunk_size, config.size);
		times->swap.values[round] = time_swap(&other, &tenant);
	}
	check(berth_pool_set_evict_opts(tenant.pool, EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP)));
	if (chunk_size)
		check(berth_pool_evict(tenant.pool, BERTH_TIER_HOST) ?:
			      berth_pool_restore(tenant.pool));
	else
		time_cycle(tenant.pool, &times->newly_kept, round);
	change_all(&tenant);
	wait_until_pinned(tenant.pool);
	time_cycle(tenant.pool, &times->kept, round);
	if (!chunk_size)
		times->unchanged.values[round] = time_unchanged(tenant.pool);
	check(tenant_check(&tenant));
	check(tenant_destroy(&tenant));
	check(tenant_destroy(&other));
	return chunks;
}

static double time_copy(void *to, const void *from)
{
	double start = now();

	check(berth_copy(to, from, config.size));
	return now() - start;
}

/* A simulated link has the rate in the table, and a real one that of one large pinned copy. */
static void time_link(char *pinned, struct cycle_times *times, int round)
{
	const struct cost *costs = model_kfd() ? mi300x_costs : h100_costs;
	double gb = (double)config.size / 1e9;
	struct tenant tenant;

	if (config.slowdown) {
		times->sleep.values[round] = gb / costs[COST_DOWNLOAD].gb_per_s;
		times->wake.values[round] = gb / costs[COST_UPLOAD].gb_per_s;
		return;
	}
	tenant = new_tenant(256 * MiB, config.size);
	times->sleep.values[round] = time_copy(pinned, tenant.blocks[0]);
	times->wake.values[round] = time_copy(tenant.blocks[0], pinned);
	check(tenant_destroy(&tenant));
}

/*
 * vLLM's device_allocator/cumem.py takes each allocation in turn. Its sleep copies one to pinned
 * memory, waits, unmaps and releases it. Its wake creates, maps, sets access, copies and waits.
 * Freeing and allocating in a dedicated pool makes those calls, on any driver. Here it has as
 * many allocations as Berth has chunks, and its backup is pinned already, as from its second sleep.
 */
static void time_vllm(char *pinned, size_t count, struct cycle_times *times, int round)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = config.node, .flags = BERTH_POOL_DEDICATED);
	size_t step = align_up(config.size / count, 2 * MiB);
	void **blocks = calloc(count, sizeof(*blocks));
	struct berth_pool *pool;
	double start;

	check_system(blocks, "cannot allocate");
	check(berth_pool_create(&opts, &pool));
	/* This makes the queues, and maps the pinned memory. */
	check(berth_alloc(pool, 2 * MiB, 0, blocks));
	check(berth_copy(*blocks, pinned, 2 * MiB) ?: berth_copy(pinned, *blocks, 2 * MiB));
	check(berth_free(*blocks));

	start = start_clock(config.slowdown);
	for (size_t at = 0; at < config.size; at += step) {
		size_t size = min_size(step, config.size - at);

		check(berth_alloc(pool, size, 0, &blocks[at / step]));
		check(berth_copy(blocks[at / step], pinned + at, size));
	}
	times->wake.values[round] = stop_clock(start);
	start = start_clock(config.slowdown);
	for (size_t at = 0; at < config.size; at += step) {
		check(berth_copy(pinned + at, blocks[at / step], min_size(step, config.size - at)));
		check(berth_free(blocks[at / step]));
	}
	times->sleep.values[round] = stop_clock(start);
	check_system(!pool_stats(pool).held_bytes, "a free in a dedicated pool released nothing");
	check(berth_pool_destroy(pool));
	free(blocks);
}

/* Pinning is so slow that it needs less slow motion. */
static void time_baselines(size_t chunks, struct link_times *times, int round)
{
	char *pinned = map_huge_pages(config.size);
	double start, pinning;

	memset(pinned, 1, config.size);
	start = start_clock(config.slowdown / SLOWDOWN_MIN);
	check(berth_host_lock(pinned, config.size, &config.node, 1, NULL));
	pinning = stop_clock(start);
	time_link(pinned, &times->link, round);
	time_vllm(pinned, chunks, &times->vllm, round);
	times->vllm_first_sleep.values[round] = pinning + times->vllm.sleep.values[round];
	check(berth_host_unlock(pinned, config.size));
	munmap(pinned, config.size);
}

static void print_table(const struct link_times *times, bool all_rows)
{
	const struct series *down = &times->link.sleep, *up = &times->link.wake;
	/* The faster one, so that a slow wake does not flatter the switch. */
	const struct series *wake = median(&times->fresh.wake) < median(&times->kept.wake) ?
					    &times->fresh.wake :
					    &times->kept.wake;

	print_heading("the link");
	print_speeds("sleep", &times->fresh.sleep, down, AT_LEAST(0.9));
	print_speeds("wake", &times->fresh.wake, up, AT_LEAST(0.9));
	if (all_rows) {
		print_speeds("first sleep that keeps its backup", &times->newly_kept.sleep, down,
			     AT_LEAST(0.9));
		print_speeds("wake at once after that", &times->newly_kept.wake, up, AT_LEAST(0.9));
	}
	print_speeds("sleep, backup kept and all changed", &times->kept.sleep, down,
		     AT_LEAST(0.95));
	print_speeds("wake, backup kept", &times->kept.wake, up, AT_LEAST(0.95));
	print_speeds("vLLM's calls: first sleep", &times->vllm_first_sleep, down, NO_TARGET);
	print_speeds("vLLM's calls: later sleep", &times->vllm.sleep, down, NO_TARGET);
	print_speeds("vLLM's calls: wake", &times->vllm.wake, up, NO_TARGET);
	if (!all_rows)
		return;
	/* Only CUDA has fingerprints. Elsewhere the bytes are copied again. */
	print_heading("full copy");
	print_times("sleep, backup kept and unchanged", &times->unchanged, down,
		    BERTH_NODE_KIND(config.node) == BERTH_KIND_CUDA ? AT_MOST(0.15) : NO_TARGET);
	print_heading("one wake");
	print_times("switch, with room for one and a quarter", &times->swap, wake, AT_MOST(1.25));
}

void bench_link(void)
{
	size_t small = min_size(WARM_UP_SIZE, config.size);
	struct tenant pair[] = { new_tenant(0, small), new_tenant(0, small) };

	print_host_rates();
	for (size_t i = 0; i < ARRAY_SIZE(chunkings); i++) {
		struct link_times times;
		size_t chunks = 0;

		for (int round = 0; round < config.rounds; round++) {
			chunks = time_berth(chunkings[i].size, pair, &times, round);
			time_baselines(chunks, &times, round);
		}
		printf("%zu MiB in %zu chunks: %s\n", (size_t)(config.size / MiB), chunks,
		       chunkings[i].name);
		print_table(&times, !chunkings[i].size);
	}
	check(tenant_destroy(&pair[0]));
	check(tenant_destroy(&pair[1]));
}
