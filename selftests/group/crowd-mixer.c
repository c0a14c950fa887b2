// SPDX-License-Identifier: MIT
/*
 * One of a mixed crowd. Its pool waits for room, so no call may fail, but for an allocation under
 * a pin that others block. Its argument is its index, and its standard input the shared state.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "models/control.h"
#include "selftests/group/crowd.h"

/* A block touches at most two chunks, so a pool always fits in the room of @chunks times two. */
#define BLOCKS_MAX 8
#define FILE_SEED 7
/* Seven others go first at most, but a stop or the scheduler may keep a member from the queue. */
#define PASSED_MAX 500

struct known_block {
	void *ptr;
	size_t size;
	uint64_t seed; /* 0 until it has contents. */
};

static struct crowd_state *crowd;
static struct berth_pool *pool;
static struct known_block blocks[BLOCKS_MAX];
static uint64_t random_state;
static int file;

static void must(int ret, const char *action)
{
	if (!ret)
		return;
	printf("# member %d cannot %s: %s\n", getpid(), action,
	       ret == -EILSEQ ? "they differ" : berth_last_error());
	exit(1);
}

static uint64_t below(uint64_t bound)
{
	return next_random(&random_state) % bound;
}

static void check_not_starved(unsigned int turns_before)
{
	unsigned int passed = load_relaxed(&crowd->turns) - turns_before;

	if (passed > load_relaxed(&crowd->most_passed))
		store_relaxed(&crowd->most_passed, passed);
	if (passed <= PASSED_MAX)
		return;
	printf("# member %d was starved for %u turns\n", getpid(), passed);
	exit(1);
}

static void make_file(void)
{
	size_t size = crowd->plan.block_size;
	void *bytes = malloc(size);

	file = open(getenv("BERTH_SPILL_DIR") ?: "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (!bytes || pattern_write(bytes, size, FILE_SEED) || write(file, bytes, size) != size)
		abort();
	free(bytes);
}

static int replace_block(struct known_block *block)
{
	struct berth_file_block loaded = { 0, 8 * (1 + below(crowd->plan.block_size / 8)) };
	unsigned int turns = load_relaxed(&crowd->turns);
	int ret;

	must(berth_free(block->ptr), "free");
	*block = (struct known_block){ .size = loaded.size };
	if (below(2)) {
		ret = berth_alloc(pool, block->size, CROWD_CHUNK, &block->ptr);
	} else {
		ret = berth_pool_load(pool, file, &loaded, 1, NULL);
		*block = (struct known_block){ ret ? NULL : loaded.ptr, loaded.size, FILE_SEED };
	}
	check_not_starved(turns);
	return ret;
}

static void use_blocks(void)
{
	for (struct known_block *block = blocks; block < blocks + BLOCKS_MAX; block++) {
		if (!block->ptr)
			continue;
		if (block->seed)
			must(pattern_check(block->ptr, block->size, block->seed), "find its bytes");
		if (block->seed && below(3))
			continue;
		block->seed = 1 + below(UINT32_MAX);
		must(pattern_write(block->ptr, block->size, block->seed), "write its bytes");
	}
}

static void take_turn(unsigned int nr_blocks)
{
	static uint64_t restores;
	BERTH_OPTS(berth_evict_info, info);
	unsigned int turns;

	if (!below(4))
		must(replace_block(&blocks[below(nr_blocks)]), "get a block");
	turns = load_relaxed(&crowd->turns);
	must(berth_pool_pin_wait(pool, -1), "pin");
	check_not_starved(turns);
	if (!below(8)) {
		int ret = replace_block(&blocks[below(nr_blocks)]);

		must(ret == -EDEADLK ? 0 : ret, "get a block under its pin");
	}
	use_blocks();
	must(berth_pool_evict_info(pool, &info), "describe its pool");
	must(berth_pool_unpin(pool), "unpin");
	if (info.restores != restores)
		__atomic_add_fetch(&crowd->turns, 1, __ATOMIC_RELAXED);
	else
		usleep(below(20000));
	restores = info.restores;
}

int main(int argc, char **argv)
{
	BERTH_OPTS(berth_pool_opts, opts, .chunk_size = CROWD_CHUNK, .wait_ms = -1);
	BERTH_OPTS(berth_evict_opts, evict, .flags = BERTH_EVICT_AUTO);
	unsigned int nr_blocks;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	crowd = mmap(NULL, sizeof(*crowd), PROT_READ | PROT_WRITE, MAP_SHARED, STDIN_FILENO, 0);
	if (argc != 2 || crowd == MAP_FAILED || crowd->plan.chunks > BLOCKS_MAX)
		return 2;
	random_state = getpid();
	opts.node = crowd->plan.node;
	opts.memory = crowd->plan.memory;
	evict.flags |=
		(below(2) ? BERTH_EVICT_PARTIAL : 0) | (below(2) ? BERTH_EVICT_KEEP_BACKUP : 0);
	nr_blocks = 1 + below(crowd->plan.chunks);
	if (model_of(opts.node))
		model_of(opts.node)->allow_leaks();
	make_file();
	must(berth_pool_create(&opts, &pool), "make a pool");
	must(berth_pool_set_evict_opts(pool, &evict), "opt in");
	for (unsigned int i = 0; i < nr_blocks; i++)
		must(replace_block(&blocks[i]), "move in");
	do
		take_turn(nr_blocks);
	while (!load_relaxed(&crowd->over));
	must(berth_pool_validate(pool), "validate its pool");
	must(berth_pool_destroy(pool), "destroy its pool");
	return 0;
}
