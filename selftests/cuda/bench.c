// SPDX-License-Identifier: MIT
/*
 * Berth on cuda0 beside the driver's own allocators.
 * Each figure is the median of several rounds, in which the rivals take turns.
 */
#include "selftests/cuda/measure.h"

#define PAIR_TARGET 10.0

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

int main(void)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = BERTH_CUDA(0) };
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
	MUST(berth_pool_destroy(pool));
	return missed ? 3 : 0;
}
