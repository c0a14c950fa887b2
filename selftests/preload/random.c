// SPDX-License-Identifier: MIT
/*
 * Programs with several threads allocate in every way, launch, capture and free at random, while
 * the test puts them to sleep and kills them. Each block is compared with what it should hold.
 * SEED in the environment chooses another run, and ROUNDS a longer one.
 */
#include "selftests/preload/tenants.h"

#define PROGRAMS 3
#define THREADS 2
#define BLOCKS 4
/* A program fits alone even with its largest blocks, and three of usual size do not fit together. */
#define BLOCK_MAX (4 * MiB)

enum way {
	PLAIN,
	PITCHED,
	ORDERED,
	OWN_MAPPING,
	NR_WAYS
};

/* The seed and the count of increments are the shadow of its bytes. */
struct block {
	CUdeviceptr ptr;
	size_t size;
	enum way way;
	uint64_t seed;
	uint32_t added;
	void *graph;
};

struct worker {
	uint64_t random;
	CUstream stream;
	struct block blocks[BLOCKS];
};

static uint64_t program_seed;

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

static void create(struct worker *worker, struct block *block)
{
	uint64_t choice = next_random(&worker->random);
	size_t size = choice % 4 ? BLOCK_MAX - (choice >> 8) % MiB : (choice >> 8) % 9000 + 4,
	       pitch;

	*block = (struct block){ .size = align_up(size, 4),
				 .way = (choice >> 40) % NR_WAYS,
				 .seed = choice };
	if (block->way == PLAIN)
		block->ptr = allocate(block->size);
	if (block->way == PITCHED)
		MUST(cuMemAllocPitch_v2(&block->ptr, &pitch, block->size, 1, 4));
	if (block->way == ORDERED)
		MUST(cuMemAllocAsync(&block->ptr, block->size, worker->stream));
	if (block->way == OWN_MAPPING)
		block->ptr = map_own(0, align_up(block->size, 2 * MiB), 2 * MiB, NULL);
	MUST(cuStreamSynchronize(worker->stream));
	fill(block->ptr, block->size, block->seed);
}

static void check(struct worker *worker, const struct block *block)
{
	MUST(cuStreamSynchronize(worker->stream));
	verify(block->ptr, block->size, block->seed, block->added);
}

static void destroy(struct worker *worker, struct block *block)
{
	size_t mapped = align_up(block->size, 2 * MiB);

	check(worker, block);
	if (block->graph)
		MUST(cuda_graph_destroy(block->graph));
	if (block->way == OWN_MAPPING) {
		MUST(cuMemUnmap(block->ptr, mapped));
		MUST(cuMemAddressFree(block->ptr, mapped));
	} else {
		/* The free has to wait for this. */
		increment(worker->stream, block->ptr, 4);
		MUST(block->way == ORDERED ? cuMemFreeAsync(block->ptr, worker->stream) :
					     cuMemFree_v2(block->ptr));
	}
	block->ptr = 0;
}

static void replay(struct worker *worker, struct block *block)
{
	if (!block->graph) {
		MUST(cuStreamBeginCapture_v2(worker->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
		increment(worker->stream, block->ptr, block->size);
		usleep(next_random(&worker->random) % 20000);
		MUST(cuda_capture_end(worker->stream, &block->graph));
	}
	MUST(cuda_graph_launch(block->graph, worker->stream));
	block->added++;
}

static void take_a_step(struct worker *worker)
{
	uint64_t choice = next_random(&worker->random);
	struct block *block = &worker->blocks[choice % BLOCKS];

	switch (block->ptr ? (choice >> 8) % 6 : 6) {
	case 0:
		destroy(worker, block);
		break;
	case 1:
		check(worker, block);
		break;
	case 2:
		replay(worker, block);
		break;
	case 3:
		increment(worker->stream, block->ptr, block->size);
		block->added++;
		break;
	case 6:
		create(worker, block);
		break;
	default:
		usleep((choice >> 16) % 150000);
	}
}

static int work(int thread, const void *index)
{
	struct worker worker = { program_seed + thread };

	use_gpu(0);
	worker.stream = new_stream();
	MUST(cuda_load_kernels());
	for (int i = 0; i < BLOCKS; i++)
		create(&worker, &worker.blocks[i]);
	for (; !has_cue(LAST_CUE); step(*(const int *)index))
		take_a_step(&worker);
	for (int i = 0; i < BLOCKS; i++)
		if (worker.blocks[i].ptr)
			destroy(&worker, &worker.blocks[i]);
	return 0;
}

static void run_program(int index)
{
	MUST(run_threads(THREADS, work, &index));
}

static pid_t start(int index, uint64_t *random)
{
	program_seed = next_random(random);
	return program_start(run_program, index, "BERTH_SHARE_SLICE_MS=30");
}

TEST_F_TIMEOUT(shared, no_byte_is_lost_under_sleeps_and_kills, 900)
{
	uint64_t random = number_from("SEED", 1), restores = 0;
	pid_t pids[PROGRAMS];

	for (int i = 0; i < PROGRAMS; i++)
		pids[i] = start(i, &random);
	for (uint64_t round = 0; round < number_from("ROUNDS", 24); round++) {
		uint64_t choice = next_random(&random);
		int index = choice % PROGRAMS;

		ASSERT_TRUE(goes_on((choice >> 8) % PROGRAMS)) stage_heard(NULL);
		usleep((choice >> 16) % 50000);
		if ((choice >> 40) % 4) {
			/* A program that is still starting, or is waiting for room, may refuse. */
			berth_group_evict(NULL, pids[index], NULL,
					  (choice >> 48) % BERTH_TIER_DISCARD);
			continue;
		}
		restores += pool_of(pids[index]).restores;
		program_kill(pids[index]);
		pids[index] = start(index, &random);
	}
	for (int i = 0; i < PROGRAMS; i++) {
		ASSERT_TRUE(goes_on(i)) stage_heard(NULL);
		restores += pool_of(pids[i]).restores;
	}
	end_all();
	for (int i = 0; i < PROGRAMS; i++)
		ASSERT_EQ(0, program_wait(pids[i]));
	TH_LOG("%llu wakes", (unsigned long long)restores);
	ASSERT_GE(restores, PROGRAMS);
}

TEST_HARNESS_MAIN
