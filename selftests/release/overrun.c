// SPDX-License-Identifier: MIT
/* overrun SIZE USE: a user's program with a bug, or with none, for a checker to judge. */
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <berth.h>

#define ROUNDS 200

static struct berth_pool *pool;
static volatile char *block;
static size_t size;
static bool done;

static void must(int ret)
{
	if (ret)
		exit(2);
}

static void fill(void *data)
{
	memset((void *)block, 1, size);
}

static void evict_and_restore(void)
{
	must(berth_pool_evict(pool, BERTH_TIER_HOST));
	must(berth_pool_restore(pool));
}

static int pending(void *data)
{
	return 0;
}

/* The fence's work writes the block after the restore, once trim waits for it. */
static void free_behind_fence(void)
{
	struct berth_fence fence = { sizeof(fence), NULL, pending, pending, fill };

	must(berth_pool_evict(pool, BERTH_TIER_HOST));
	must(berth_free_after((void *)block, &fence));
	must(berth_pool_restore(pool));
	must(berth_pool_trim(pool));
}

/* Runs @other on a thread while this one repeats @step. */
static void beside(void *(*other)(void *), void (*step)(void))
{
	pthread_t thread;

	must(pthread_create(&thread, NULL, other, NULL));
	for (int i = 0; i < ROUNDS; i++)
		step();
	__atomic_store_n(&done, true, __ATOMIC_RELAXED);
	must(pthread_join(thread, NULL));
}

static void *keep_writing(void *unused)
{
	for (unsigned int i = 1; !__atomic_load_n(&done, __ATOMIC_RELAXED); i++) {
		block[size - 1] = 1;
		if (i % 1024 == 0)
			sched_yield();
	}
	return NULL;
}

static void migrate(void)
{
	must(berth_pool_migrate(pool, BERTH_CPU(0)));
}

static void export(void)
{
	struct berth_share share = { sizeof(share) };

	must(berth_export((void *)block, &share));
	must(close(share.fd));
	must(berth_unexport((void *)block));
}

static void *keep_exporting(void *unused)
{
	while (!__atomic_load_n(&done, __ATOMIC_RELAXED)) {
		export();
		sched_yield();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *use = argc == 3 ? argv[2] : "";
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = BERTH_CPU(0) };
	volatile char *neighbour;

	size = argc == 3 ? strtoul(argv[1], NULL, 0) : 0;
	must(!size);
	if (strstr(use, "export"))
		opts.flags = BERTH_POOL_DEDICATED | BERTH_POOL_EXPORTABLE;
	must(berth_pool_create(&opts, &pool));
	must(berth_alloc(pool, size, 0, (void **)&block));
	must(berth_alloc(pool, size, 0, (void **)&neighbour));
	fill(NULL);
	evict_and_restore();
	must(block[size - 1] != 1);

	if (!strcmp(use, "none")) {
		must(berth_free((void *)block));
	} else if (!strcmp(use, "write-while-migrating")) {
		beside(keep_writing, migrate);
	} else if (!strcmp(use, "export-twice-at-once")) {
		beside(keep_exporting, export);
	} else if (!strcmp(use, "write-behind-fence")) {
		free_behind_fence();
	} else if (!strcmp(use, "past-end")) {
		block[size] = 1;
	} else if (!strcmp(use, "past-end-of-export")) {
		export();
		block[size] = 1;
	} else if (!strcmp(use, "after-free")) {
		must(berth_free((void *)block));
		block[0] = 1;
	} else if (!strcmp(use, "after-fence")) {
		free_behind_fence();
		block[0] = 1;
	} else if (!strcmp(use, "past-end-after-fence")) {
		free_behind_fence();
		block[size] = 1;
	} else if (!strcmp(use, "freed-before-restore")) {
		must(berth_free((void *)neighbour));
		evict_and_restore();
		neighbour[0] = 1;
	} else {
		return 2;
	}
	must(berth_pool_destroy(pool));
	return 0;
}
