// SPDX-License-Identifier: MIT
/*
 * A model server that shares its GPU with other programs: chat NODE
 *
 * It answers each line of its standard input. Its pool opts in to automatic eviction, and is
 * pinned only during a request, so in between another member of the group may take the room.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth.h>

#define LAYERS 6
#define LAYER_SIZE ((size_t)4 << 20)
#define PATIENCE_MS 60000

static void check(int ret)
{
	if (ret) {
		fprintf(stderr, "chat: %s\n", berth_last_error());
		exit(1);
	}
}

/* Stands for the kernels, which would be given the same pointers every time. */
static void infer(void *const *layers)
{
	static unsigned char seen[LAYER_SIZE], expected[LAYER_SIZE];

	for (int i = 0; i < LAYERS; i++) {
		check(berth_copy(seen, layers[i], LAYER_SIZE));
		memset(expected, 'a' + i, LAYER_SIZE);
		if (memcmp(seen, expected, LAYER_SIZE) != 0) {
			fprintf(stderr, "chat: layer %d has lost its weights\n", i);
			exit(1);
		}
	}
}

static void serve(struct berth_pool *pool, void *const *layers)
{
	BERTH_OPTS(berth_evict_info, before);

	check(berth_pool_evict_info(pool, &before));
	check(berth_pool_pin_wait(pool, PATIENCE_MS));
	infer(layers);
	check(berth_pool_unpin(pool));
	printf("chat (C): was %s, weights intact at %p\n",
	       before.state == BERTH_STATE_RESIDENT ? "awake" : "asleep", layers[0]);
}

int main(int argc, char **argv)
{
	BERTH_OPTS(berth_pool_opts, opts, .name = "chat");
	BERTH_OPTS(berth_evict_opts, evict, .flags = BERTH_EVICT_AUTO);
	struct berth_pool *pool;
	void *layers[LAYERS];

	setvbuf(stdout, NULL, _IOLBF, 0);
	check(berth_node_parse(argc > 1 ? argv[1] : "cpu0", &opts.node));
	check(berth_group_join(NULL)); /* NULL means $BERTH_GROUP. */
	check(berth_pool_create(&opts, &pool));
	for (int i = 0; i < LAYERS; i++) {
		check(berth_alloc(pool, LAYER_SIZE, 0, &layers[i]));
		check(berth_fill(layers[i], 'a' + i, LAYER_SIZE));
	}
	/* From here on the pool may sleep at any time, so it is used only while pinned. */
	check(berth_pool_set_evict_opts(pool, &evict));
	puts("chat (C): loaded");

	for (int c; (c = getchar()) != EOF;)
		if (c == '\n')
			serve(pool, layers);
	check(berth_pool_destroy(pool));
	return 0;
}
