// SPDX-License-Identifier: MIT
/* One of a crowd. Its argument is its index, and its standard input the shared state. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "models/control.h"
#include "selftests/group/crowd.h"

#define CHUNKS_MAX 16

static struct crowd_state *crowd;
static uint32_t own_bit;
static struct berth_pool *pool;
static void *blocks[CHUNKS_MAX];
static uint64_t seed;

static void must(int ret, const char *action)
{
	if (!ret)
		return;
	printf("# member %d cannot %s: %s\n", getpid(), action,
	       ret == -EILSEQ ? "they differ" : berth_last_error());
	exit(1);
}

static void note_eviction(struct berth_pool *evicted, void *data)
{
	__atomic_and_fetch(&crowd->residents, ~own_bit, __ATOMIC_SEQ_CST);
}

/* This holds the library to the limit without trusting its ledger. */
static void note_residence(void)
{
	uint32_t bits = __atomic_or_fetch(&crowd->residents, own_bit, __ATOMIC_SEQ_CST);
	uint32_t living = bits & ~(bits >> CROWD) & ((1U << CROWD) - 1);

	if (crowd->plan.no_limit || __builtin_popcount(living) <= CROWD_ROOM)
		return;
	printf("# the limit is passed: the members %#x are resident at once\n", living);
	exit(1);
}

/* This pool's allocations do not wait, so they need pools that stay unpinned for a while. */
static void rest(void)
{
	static uint64_t random;

	random += getpid();
	usleep(next_random(&random) % 100000);
}

static void write_blocks(void)
{
	seed += CHUNKS_MAX;
	for (unsigned int i = 0; i < crowd->plan.chunks; i++)
		must(pattern_write(blocks[i], crowd->plan.block_size, seed + i), "write its bytes");
}

/* With no wait_ms, a newcomer goes round the queue until it has all. */
static void move_in(void)
{
	const struct crowd_plan *plan = &crowd->plan;
	BERTH_OPTS(berth_pool_opts, opts, .node = plan->node, .memory = plan->memory,
		   .chunk_size = CROWD_CHUNK);
	BERTH_OPTS(berth_evict_opts, evict, .flags = BERTH_EVICT_AUTO,
		   .before_remap = note_eviction);
	unsigned int count = 0;

	if (model_of(plan->node))
		model_of(plan->node)->allow_leaks();
	must(berth_pool_create(&opts, &pool), "make a pool");
	must(berth_pool_set_evict_opts(pool, &evict), "opt in");
	while (count < plan->chunks) {
		int ret = 0;

		must(berth_pool_pin_wait(pool, -1), "pin");
		while (count < plan->chunks && !ret) {
			ret = berth_alloc(pool, plan->block_size, CROWD_CHUNK, &blocks[count]);
			count += !ret;
		}
		must(ret == -ENOMEM ? 0 : ret, "allocate");
		if (!ret)
			write_blocks();
		must(berth_pool_unpin(pool), "unpin");
		if (ret)
			rest();
	}
}

static void take_turn(void)
{
	static uint64_t restores;
	BERTH_OPTS(berth_evict_info, info);

	must(berth_pool_pin_wait(pool, -1), "pin");
	note_residence();
	for (unsigned int i = 0; i < crowd->plan.chunks; i++)
		must(pattern_check(blocks[i], crowd->plan.block_size, seed + i), "find its bytes");
	write_blocks();
	must(berth_pool_evict_info(pool, &info), "describe its pool");
	must(berth_pool_unpin(pool), "unpin");
	if (info.restores != restores)
		__atomic_add_fetch(&crowd->turns, 1, __ATOMIC_RELAXED);
	else
		rest();
	restores = info.restores;
}

int main(int argc, char **argv)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	crowd = mmap(NULL, sizeof(*crowd), PROT_READ | PROT_WRITE, MAP_SHARED, STDIN_FILENO, 0);
	if (argc != 2 || crowd == MAP_FAILED || crowd->plan.chunks > CHUNKS_MAX)
		return 2;
	own_bit = 1U << strtoul(argv[1], NULL, 10);
	seed = (uint64_t)getpid() << 32;
	move_in();
	do
		take_turn();
	while (!load_relaxed(&crowd->over));
	note_eviction(pool, NULL);
	must(berth_pool_validate(pool), "validate its pool");
	must(berth_pool_destroy(pool), "destroy its pool");
	return 0;
}
