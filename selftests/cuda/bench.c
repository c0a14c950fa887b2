// SPDX-License-Identifier: MIT
/*
 * bench [MIB]: Berth on cuda0 beside the driver's own allocators and a plain pinned copy.
 * Each figure is the median of several rounds, in which the rivals take turns.
 */
#include "selftests/cuda/measure.h"

#define PAIR_TARGET 10.0
#define COPY_TARGET 0.9

static struct berth_pool *pool;
static void *stream;
static bool missed;

static const char *verdict(double ratio, double target)
{
	if (on_a_model())
		return "not judged on a model";
	missed |= ratio < target;
	return ratio < target ? "MISSED" : "met";
}

static void pair_berth(size_t size)
{
	void *ptr;

	MUST(berth_alloc(pool, size, 0, &ptr));
	MUST(berth_free(ptr));
}

static void pair_berth_on(size_t size)
{
	void *ptr;

	MUST(berth_alloc_on(pool, size, 0, stream, &ptr));
	MUST(berth_free_on(ptr, stream));
}

static void pair_async(size_t size)
{
	CUdeviceptr ptr;

	MUST(cuda()->MemAllocAsync(&ptr, size, stream));
	MUST(cuda()->MemFreeAsync(ptr, stream));
}

static void pair_plain(size_t size)
{
	CUdeviceptr ptr;

	MUST(cuda()->MemAlloc(&ptr, size));
	MUST(cuda()->MemFree(ptr));
}

/* In nanoseconds. The first pair warms a pool that the last wait may have emptied. */
static double time_pairs(void (*pair)(size_t), size_t size)
{
	double start, took, span = on_a_model() ? 0.001 : 0.05;
	size_t count = 0;

	pair(size);
	start = now();
	do {
		for (int i = 0; i < 64; i++, count++)
			pair(size);
		took = now() - start;
	} while (took < span);
	MUST(cuda_stream_wait(stream));
	return took * 1e9 / (double)count;
}

static void bench_pairs(size_t size)
{
	void (*const pairs[])(size_t) = { pair_berth, pair_berth_on, pair_async, pair_plain };
	double samples[ARRAY_SIZE(pairs)][ROUNDS], ns[ARRAY_SIZE(pairs)];

	for (int round = 0; round < ROUNDS; round++)
		for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
			samples[i][round] = time_pairs(pairs[i], size);
	printf("%10zu", size);
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		ns[i] = median(samples[i]);
		printf(" %16.0f", ns[i]);
	}
	printf("  %.1f times (%s); on a stream %.1f\n", ns[2] / ns[0],
	       verdict(ns[2] / ns[0], PAIR_TARGET), ns[2] / ns[1]);
}

static double time_copy(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	double start = now();

	MUST(cuda()->MemcpyAsync(dst, src, size, stream));
	MUST(cuda_stream_wait(stream));
	return now() - start;
}

static void report_copy(const char *name, size_t size, double *ours, double *plain, bool judged)
{
	double ratio = median(plain) / median(ours), gib = (double)size / GiB;

	printf("%-24s %8.2f %12.2f  %.2f", name, gib / median(ours), gib / median(plain), ratio);
	if (judged)
		printf(" (%s)", verdict(ratio, COPY_TARGET));
	putchar('\n');
}

/* With a kept backup, as the plain copy's buffer is pinned beforehand too. */
static void bench_sleep(size_t size, bool keep)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts),
					 .flags = keep ? BERTH_EVICT_KEEP_BACKUP : 0 };
	double evict[ROUNDS], restore[ROUNDS], down[ROUNDS], up[ROUNDS];
	CUdeviceptr device;
	void *ptr, *pinned;

	MUST(cuda()->MemAlloc(&device, size));
	MUST(cuda()->MemHostAlloc(&pinned, size, 0));
	MUST(berth_pool_set_evict_opts(pool, &opts));
	MUST(berth_alloc(pool, size, 0, &ptr));
	MUST(pattern_write(ptr, size, 1));
	for (int round = 0; round < ROUNDS; round++) {
		double start = now();

		MUST(berth_pool_evict(pool, BERTH_TIER_HOST));
		evict[round] = now() - start;
		MUST(berth_pool_restore(pool));
		restore[round] = now() - start - evict[round];
		down[round] = time_copy((uintptr_t)pinned, device, size);
		up[round] = time_copy(device, (uintptr_t)pinned, size);
	}
	MUST(pattern_check(ptr, size, 1));
	report_copy(keep ? "evict, backup kept" : "evict, backup new", size, evict, down, keep);
	report_copy(keep ? "restore, backup kept" : "restore, backup freed", size, restore, up,
		    keep);
	MUST(berth_free(ptr));
	MUST(cuda()->MemFreeHost(pinned));
	MUST(cuda()->MemFree(device));
}

int main(int argc, char **argv)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = BERTH_CUDA(0) };
	size_t mib = mib_argument(argc, argv);
	char name[256];

	/* So that a run that is stopped has shown its rows so far. */
	setlinebuf(stdout);
	MUST(berth_pool_create(&opts, &pool));
	MUST(cuda_push(0));
	MUST(cuda_stream_create(0, &stream));
	MUST(cuda()->DeviceGetName(name, sizeof(name), 0));
	printf("%s, CUDA %d.%d%s\n", name, cuda()->version / 1000, cuda()->version % 1000 / 10,
	       on_a_model() ? ": times on a model say nothing of a GPU" : "");

	printf("\nA warm allocation and free in ns. Target: %.0f times as fast as cuMemAllocAsync.\n",
	       PAIR_TARGET);
	printf("%10s %16s %16s %16s %16s\n", "bytes", "berth_alloc", "berth_alloc_on",
	       "cuMemAllocAsync", "cuMemAlloc");
	for (size_t size = 256; size <= 16 * MiB; size *= 16)
		bench_pairs(size);
	MUST(berth_pool_trim(pool));

	printf("\nMoving %zu MiB in GiB/s. Target: %.1f of a plain pinned copy.\n", mib,
	       COPY_TARGET);
	printf("%-24s %8s %12s  %s\n", "", "Berth", "pinned copy", "ratio");
	bench_sleep(mib * MiB, false);
	bench_sleep(mib * MiB, true);
	MUST(berth_pool_destroy(pool));
	return missed ? 3 : 0;
}
