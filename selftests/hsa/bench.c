// SPDX-License-Identifier: MIT
/*
 * What a dispatch and a warm allocation cost a HIP program: bench [ROUNDS]. Run it on one model
 * with and without "berth run --share". Each time is the median of nine batches.
 */
#include <time.h>

#include "preload/hsa/rocr.h"
#include "selftests/hsa/client.h"

#define BATCHES 9
#define DISPATCHES_PER_ROUND 1000

static void *library;
static struct rocr_queue *queue;
static uint64_t gpu, unused_signal;
static struct rocr_calls rocr;
static int (*hip_malloc)(void **, size_t), (*hip_free)(void *);

static int find_gpu(uint64_t agent, void *unused)
{
	uint32_t type;

	if (!gpu && !CALL(library, hsa_agent_get_info, agent, ROCR_AGENT_DEVICE, &type) &&
	    type == ROCR_DEVICE_GPU)
		gpu = agent;
	return 0;
}

/* These are the two calls of a dispatch that the front wraps, with no packet between them. */
static void dispatch(void)
{
	rocr.queue_add_write_index_screlease(queue, 0);
	rocr.signal_store_screlease(unused_signal, 0);
}

static void allocate_and_free(void)
{
	void *ptr;

	if (hip_malloc(&ptr, 4 * MiB) || hip_free(ptr))
		abort();
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median_ns(void (*work)(void), long count)
{
	double times[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		struct timespec start, end;

		clock_gettime(CLOCK_MONOTONIC, &start);
		for (long i = 0; i < count; i++)
			work();
		clock_gettime(CLOCK_MONOTONIC, &end);
		times[batch] = ((double)(end.tv_sec - start.tv_sec) * 1e9 +
				(double)(end.tv_nsec - start.tv_nsec)) /
			       (double)count;
	}
	qsort(times, BATCHES, sizeof(times[0]), compare);
	return times[BATCHES / 2];
}

static uint64_t memory_ioctls(void)
{
	static const char *const names[] = { "ALLOC_MEMORY_OF_GPU", "FREE_MEMORY_OF_GPU",
					     "MAP_MEMORY_TO_GPU", "UNMAP_MEMORY_FROM_GPU" };
	uint64_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		count += model_kfd()->calls_named(names[i]);
	return count;
}

int main(int argc, char **argv)
{
	long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
	double dispatch_ns, pair_ns;
	uint64_t before;

	library = open_hip();
	if (!library || !model_kfd() || rounds <= 0) {
		fprintf(stderr, "bench: it needs HIP in $BERTH_CLIENTS, and berth-model\n");
		return EXIT_FAILURE;
	}
	hip_malloc = dlsym(library, "hipMalloc");
	hip_free = dlsym(library, "hipFree");
	rocr.queue_add_write_index_screlease =
		dlsym(library, "hsa_queue_add_write_index_screlease");
	rocr.signal_store_screlease = dlsym(library, "hsa_signal_store_screlease");
	allocate_and_free();
	/* A signal that only GPUs wait for takes a store with no ioctl, as a doorbell does. */
	if (CALL(library, hsa_iterate_agents, find_gpu, NULL) ||
	    CALL(library, hsa_queue_create, gpu, 64U, 0U, NULL, NULL, ~0U, ~0U, &queue) ||
	    CALL(library, hsa_signal_create, 0L, 1U, &gpu, &unused_signal))
		return EXIT_FAILURE;
	dispatch_ns = median_ns(dispatch, rounds * DISPATCHES_PER_ROUND);
	before = memory_ioctls();
	pair_ns = median_ns(allocate_and_free, rounds);
	printf("%-14s a dispatch's calls %6.1f ns; hipMalloc and hipFree of 4 MiB %8.0f ns, %.2f ioctls\n",
	       getenv("BERTH_SHARE_JOB") ? "with --share:" : "plain:", dispatch_ns, pair_ns,
	       (double)(memory_ioctls() - before) / (double)(rounds * BATCHES));
	return EXIT_SUCCESS;
}
