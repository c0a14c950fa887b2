// SPDX-License-Identifier: MIT
/*
 * member NODE [KIND NAME]...: holds a pool of 4 MiB for each pair, until its input ends.
 *
 * KIND is manual, auto, pinned, or host for an automatic pool of host memory with priority -3.
 * A shared one is pinned, tells its status, and unpins when it is wanted. A waiting one stays empty
 * while a thread waits for its room.
 * It says "ready" at the start, and at the end whether each pool is "intact", "zeros" or "damaged".
 * It joins a group only through $BERTH_GROUP.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth.h>

#define SIZE (4 << 20)
#define POOLS_MAX 16
#define PATTERN 0xa5

static void must(int ret)
{
	if (ret) {
		fprintf(stderr, "member: %s\n", berth_last_error());
		exit(1);
	}
}

static void give_way(struct berth_pool *pool, const struct berth_want *want, void *data)
{
	must(berth_pool_unpin(pool));
}

static void *wait_for_room(void *pool)
{
	must(berth_pool_pin_with_room(pool, SIZE, -1));
	return NULL;
}

static struct berth_pool *new_pool(int node, const char *kind, const char *name, void **block)
{
	bool host = !strcmp(kind, "host");
	BERTH_OPTS(berth_pool_opts, opts, .name = name, .node = node,
		   .memory = host ? BERTH_MEMORY_HOST : BERTH_MEMORY_DEVICE);
	BERTH_OPTS(berth_evict_opts, evict, .flags = BERTH_EVICT_AUTO, .priority = host ? -3 : 0);
	BERTH_OPTS(berth_pool_status, status, .activity = BERTH_ACTIVITY_BUSY,
		   .waited_ns = 1500000000, .fixed_bytes = 1 << 20, .note = "exported 1 MiB");
	struct berth_pool *pool;
	pthread_t thread;

	must(berth_pool_create(&opts, &pool));
	if (!strcmp(kind, "waiting")) {
		must(pthread_create(&thread, NULL, wait_for_room, pool));
		return pool;
	}
	if (!strcmp(kind, "shared")) {
		evict.wanted = give_way;
		must(berth_pool_set_status(pool, &status));
	}
	must(berth_alloc(pool, SIZE, 0, block));
	must(berth_fill(*block, PATTERN, SIZE));
	if (!strcmp(kind, "pinned") || evict.wanted)
		must(berth_pool_pin(pool));
	if (strcmp(kind, "manual") != 0)
		must(berth_pool_set_evict_opts(pool, &evict));
	return pool;
}

static const char *verdict(struct berth_pool *pool, const void *block)
{
	static unsigned char bytes[SIZE];

	must(berth_pool_pin_wait(pool, -1));
	must(berth_copy(bytes, block, SIZE));
	must(berth_pool_unpin(pool));
	if (memcmp(bytes, bytes + 1, SIZE - 1) != 0 || (*bytes && *bytes != PATTERN))
		return "damaged";
	return *bytes ? "intact" : "zeros";
}

int main(int argc, char **argv)
{
	struct berth_pool *pools[POOLS_MAX];
	void *blocks[POOLS_MAX] = { 0 };
	int node, count = 0;

	if (argc % 2 || argc > 2 + 2 * POOLS_MAX)
		return 2;
	must(berth_node_parse(argv[1], &node));
	for (char **pair = argv + 2; *pair; pair += 2, count++)
		pools[count] = new_pool(node, pair[0], pair[1], &blocks[count]);
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		;
	for (int i = 0; i < count && blocks[i]; i++)
		printf("%s%c", verdict(pools[i], blocks[i]), i + 1 < count ? ' ' : '\n');
	return 0;
}
