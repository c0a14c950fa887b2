// SPDX-License-Identifier: MIT
/*
 * The kernels that the model can run. Each is a twin in C of the PTX kernel of the same name, in
 * cuda/ or selftests/cuda/. A twin reaches memory through the GPU's page table.
 */
#include <string.h>

#include "models/cuda/driver.h"

#define CELL_SIZE (64 * KiB)
#define FINGERPRINT_THREADS 256

static uint32_t words[CELL_SIZE / sizeof(uint32_t)];

/* berth_fingerprint(cells, key, sums) */
static bool prepare_fingerprint(struct work *work, void **arguments, size_t blocks, size_t threads)
{
	work->src = *(CUdeviceptr *)arguments[0];
	work->argument = *(CUdeviceptr *)arguments[1];
	work->dst = *(CUdeviceptr *)arguments[2];
	work->size = blocks * CELL_SIZE;
	return threads == FINGERPRINT_THREADS;
}

__attribute__((no_sanitize("address", "thread", "undefined"))) static void
hash_words(const uint32_t *key, uint64_t *sums)
{
	uint64_t first = 0, second = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i += 2) {
		first += (uint64_t)(words[i] + key[i]) * (words[i + 1] + key[i + 1]);
		second += (uint64_t)(words[i] + key[i + 4]) * (words[i + 1] + key[i + 5]);
	}
	sums[0] = first;
	sums[1] = second;
}

static int run_fingerprint(int gpu, const struct work *work)
{
	static uint32_t key[ARRAY_SIZE(words) + 4];
	int ret = space_read(gpu, key, work->argument, sizeof(key));
	uint64_t sums[2];

	for (size_t cell = 0; cell < work->size / CELL_SIZE && !ret; cell++) {
		ret = space_read(gpu, words, work->src + cell * CELL_SIZE, CELL_SIZE);
		hash_words(key, sums);
		ret = ret ?: space_write(gpu, work->dst + cell * sizeof(sums), sums, sizeof(sums));
	}
	return ret;
}

/* increment(words, count) */
static bool prepare_increment(struct work *work, void **arguments, size_t blocks, size_t threads)
{
	work->src = *(CUdeviceptr *)arguments[0];
	work->size = min_size(*(uint32_t *)arguments[1], blocks * threads) * sizeof(uint32_t);
	return true;
}

static int run_increment(int gpu, const struct work *work)
{
	int ret = 0;

	for (size_t done = 0; done < work->size && !ret; done += sizeof(words)) {
		size_t size = min_size(work->size - done, sizeof(words));

		ret = space_read(gpu, words, work->src + done, size);
		for (size_t i = 0; i < size / sizeof(*words); i++)
			words[i]++;
		ret = ret ?: space_write(gpu, work->src + done, words, size);
	}
	return ret;
}

/* await(word) */
static bool prepare_await(struct work *work, void **arguments, size_t blocks __maybe_unused,
			  size_t threads __maybe_unused)
{
	work->src = *(CUdeviceptr *)arguments[0];
	work->size = sizeof(uint32_t);
	return true;
}

static int run_await(int gpu, const struct work *work)
{
	uint32_t word = 0;

	return space_read(gpu, &word, work->src, sizeof(word)) ?: word ? 0 : STILL_RUNNING;
}

/* spin(nanoseconds). It only lasts, and stands for any long kernel. */
static bool prepare_spin(struct work *work, void **arguments, size_t blocks __maybe_unused,
			 size_t threads __maybe_unused)
{
	work->duration = *(uint64_t *)arguments[0];
	return true;
}

static const struct twin twins[] = {
	{ "berth_fingerprint", prepare_fingerprint, run_fingerprint },
	{ "increment", prepare_increment, run_increment },
	{ "await", prepare_await, run_await },
	{ "spin", prepare_spin },
};

const struct twin *twin_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
		if (!strcmp(twins[i].name, name))
			return &twins[i];
	return NULL;
}
