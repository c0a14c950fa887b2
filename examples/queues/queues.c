// SPDX-License-Identifier: MIT
/*
 * A runtime that owns its queues, and takes all of its memory from Berth: queues [NODE]
 *
 * It uploads through its own SDMA queue, frees the source behind a signal, and puts the data to
 * sleep and wakes it. runtime.c has the queues. A copy of this folder builds with:
 *
 *	cc -D_GNU_SOURCE -idirafter compat -o queues *.c $(pkg-config --cflags --libs berth)
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define PIECE (1 << 20)
#define PIECES 2

static int poll_signal(void *runtime)
{
	return runtime_is_idle(runtime);
}

static int wait_for_signal(void *runtime)
{
	runtime_wait(runtime);
	return 0;
}

/* Berth cannot see the queues, so before an eviction it asks their owner to finish. */
static int quiesce(struct berth_pool *pool, void *runtime)
{
	(void)pool;
	runtime_wait(runtime);
	puts("quiesced");
	return 0;
}

/* Returns while the copy may still run. Berth reuses the source only after the signal. */
static void upload(struct runtime *runtime, struct berth_pool *pinned, char *dst, int byte)
{
	struct berth_fence fence = {
		.sz = sizeof(fence), .data = runtime, .poll = poll_signal, .wait = wait_for_signal
	};
	void *source;

	check(berth_alloc(pinned, PIECE, 0, &source));
	memset(source, byte, PIECE);
	runtime_upload(runtime, dst, source, PIECE);
	check(berth_free_after(source, &fence));
	printf("queued a copy to %p, and freed its source behind a signal\n", (void *)dst);
}

static void verify(const char *data)
{
	static char found[PIECES * PIECE];

	check(berth_copy(found, data, sizeof(found)));
	for (size_t i = 0; i < sizeof(found); i++) {
		if (found[i] != (char)('a' + i / PIECE)) {
			fprintf(stderr, "queues: byte %zu is wrong\n", i);
			exit(1);
		}
	}
	puts("the data is intact");
}

static void sleep_and_wake(struct berth_pool *pool)
{
	struct berth_evict_info info = { .sz = sizeof(info) };

	check(berth_pool_evict(pool, BERTH_TIER_HOST));
	check(berth_pool_evict_info(pool, &info));
	printf("asleep: the driver has %llu MiB back\n",
	       (unsigned long long)info.returned_bytes >> 20);
	check(berth_pool_restore(pool));
	puts("awake");
}

int main(int argc, char **argv)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts) };
	struct runtime runtime;
	struct berth_evict_opts evict = { .sz = sizeof(evict),
					  .quiesce = quiesce,
					  .data = &runtime };
	struct berth_pool *device, *pinned;
	void *data;

	check(berth_node_parse(argc > 1 ? argv[1] : "amd0", &opts.node));
	runtime_start(&runtime, opts.node);
	printf("an SDMA queue, an AQL queue and an event on KFD node %u, which has %u CUs\n",
	       runtime.gpu.topology_node, runtime.gpu.cu_count);

	check(berth_pool_create(&opts, &device));
	check(berth_pool_set_evict_opts(device, &evict));
	opts.memory = BERTH_MEMORY_HOST;
	check(berth_pool_create(&opts, &pinned));
	check(berth_alloc(device, PIECES * PIECE, 0, &data));

	upload(&runtime, pinned, data, 'a');
	sleep_and_wake(device);
	/* The address is the same, so the queues go on as if nothing had happened. */
	upload(&runtime, pinned, (char *)data + PIECE, 'b');
	runtime_wait(&runtime);
	verify(data);

	check(berth_pool_destroy(pinned));
	check(berth_pool_destroy(device));
	runtime_stop(&runtime);
	return 0;
}
