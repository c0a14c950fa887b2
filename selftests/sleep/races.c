// SPDX-License-Identifier: MIT
/*
 * Owners allocate, load, write, seal, store and free blocks, each against a shadow copy, while
 * other threads evict, restore, save and migrate their pool, whole and in parts.
 */
#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define OWNERS 2
#define CHANGERS 2
#define BLOCKS_EACH 5
/* Each changer goes on until so many of its changes have succeeded, and each owner has had its steps. */
#define CHANGES 60
#define STEPS_MIN 100

struct entry {
	char *ptr; /* NULL: there is no block. Changers load this and @size atomically. */
	size_t size;
	char *shadow;
};

static struct world {
	struct berth_pool *pool;
	int node, peer;
	uint64_t seed;
	struct entry entries[OWNERS * BLOCKS_EACH];
	int changers_done, owners_behind, migrations;
	bool failed;
} world;

static uint64_t draw(uint64_t *random, uint64_t below)
{
	return next_random(random) % below;
}

static bool is_host_pool(void)
{
	return world.node == BERTH_CPU(0);
}

static int compare(struct entry *entry, uint64_t *random __maybe_unused)
{
	char *copy = malloc(entry->size);
	int ret = copy ? berth_copy(copy, entry->ptr, entry->size) : -ENOMEM;

	if (!ret && memcmp(copy, entry->shadow, entry->size) != 0)
		ret = -EILSEQ;
	free(copy);
	return ret;
}

static int scribble(struct entry *entry, uint64_t *random)
{
	size_t at = draw(random, entry->size), size = 1 + draw(random, entry->size - at) % 5000;
	int ret = berth_unseal(entry->ptr);

	memset(entry->shadow + at, (int)draw(random, 256), size);
	if (ret || !is_host_pool())
		return ret ?: berth_copy(entry->ptr + at, entry->shadow + at, size);
	memcpy(entry->ptr + at, entry->shadow + at, size);
	return 0;
}

/* The file is sometimes spoilt afterwards, which must cost no byte while the block is present. */
static int store(struct entry *entry, uint64_t *random)
{
	struct berth_file_block block = { draw(random, 9000), entry->size, entry->ptr };
	int fd = weights_create(NULL, 0);
	int ret = berth_pool_store(world.pool, fd, &block, 1, NULL);

	if (!ret && !draw(random, 3))
		ret = ftruncate(fd, 0);
	close(fd);
	return ret;
}

static int with_bytes(struct entry *entry, uint64_t *random,
		      int (*use)(struct entry *entry, uint64_t *random))
{
	int ret = berth_pool_pin_lazy(world.pool);

	if (ret)
		return ret;
	ret = berth_await(entry->ptr, entry->size) ?: use(entry, random);
	return berth_pool_unpin(world.pool) ?: ret;
}

/* A pool that is evicted as a whole takes no block, so this pins it. */
static int create(struct entry *entry, uint64_t *random)
{
	struct berth_file_block block = { draw(random, 9000),
					  1 + draw(random, (size_t)96 << draw(random, 16)) };
	int ret = berth_pool_pin(world.pool);

	entry->shadow = malloc(block.size);
	if (ret || !entry->shadow || pattern_write(entry->shadow, block.size, block.offset))
		return ret ?: -ENOMEM;
	if (draw(random, 2)) {
		int fd = weights_create(&block, 1);

		ret = berth_pool_load(world.pool, fd, &block, 1, NULL);
		close(fd);
	} else {
		ret = berth_alloc(world.pool, block.size, 0, &block.ptr) ?:
			      berth_copy(block.ptr, entry->shadow, block.size);
	}
	store_relaxed(&entry->size, block.size);
	store_relaxed(&entry->ptr, block.ptr);
	return berth_pool_unpin(world.pool) ?: ret;
}

static int destroy(struct entry *entry)
{
	void *block = entry->ptr;

	store_relaxed(&entry->ptr, NULL);
	free(entry->shadow);
	entry->shadow = NULL;
	return berth_free(block);
}

/* Frees and seals take no pin, so that they fall into the changes. */
static int own_step(struct entry *entry, uint64_t *random)
{
	if (!entry->ptr)
		return create(entry, random);
	switch (draw(random, 12)) {
	case 0:
		return destroy(entry);
	case 1 ... 3:
		return berth_seal(entry->ptr);
	case 4 ... 5:
		return berth_unseal(entry->ptr);
	case 6 ... 8:
		return with_bytes(entry, random, scribble);
	case 9:
		return with_bytes(entry, random, store);
	default:
		return with_bytes(entry, random, compare);
	}
}

static int own(int index, uint64_t *random)
{
	struct entry *entries = world.entries + index * BLOCKS_EACH;
	int ret = 0;

	for (int step = 1;
	     !ret && !load_acquire(&world.failed) && load_acquire(&world.changers_done) < CHANGERS;
	     step++) {
		ret = own_step(&entries[draw(random, BLOCKS_EACH)], random);
		if (step == STEPS_MIN)
			__atomic_sub_fetch(&world.owners_behind, 1, __ATOMIC_RELEASE);
		usleep(draw(random, 4000));
	}
	return ret;
}

static int migrate(uint64_t *random)
{
	BERTH_OPTS(berth_placement, placement,
		   .pages = draw(random, 2) ? BERTH_PAGES_BASE : BERTH_PAGES_TRANSPARENT);
	int ret = berth_pool_restore(world.pool);

	if (ret || (!is_host_pool() && !world.peer))
		return ret;
	ret = is_host_pool() ?
		      berth_pool_place(world.pool, &placement) :
		      berth_pool_migrate(world.pool, draw(random, 2) ? world.peer : world.node);
	__atomic_add_fetch(&world.migrations, !ret, __ATOMIC_RELAXED);
	return ret;
}

static int request_change(uint64_t *random)
{
	int (*const calls[])(struct berth_pool *, const struct berth_request *,
			     struct berth_job **) = { berth_evict, berth_evict, berth_restore,
						      berth_save };
	struct berth_range ranges[ARRAY_SIZE(world.entries)];
	BERTH_OPTS(berth_request, request, .tier = draw(random, BERTH_TIER_DISCARD),
		   .ranges = draw(random, 2) ? ranges : NULL);
	struct berth_job *job;
	int ret;

	for (size_t i = 0; request.ranges && i < ARRAY_SIZE(ranges); i++) {
		struct berth_range range = { load_relaxed(&world.entries[i].ptr),
					     load_relaxed(&world.entries[i].size) };

		if (range.addr && draw(random, 8))
			ranges[request.range_count++] = range;
	}
	ret = calls[draw(random, ARRAY_SIZE(calls))](world.pool, &request, &job);
	/* An owner may have freed one of the blocks meanwhile. */
	if (ret)
		return ret == -EINVAL && request.ranges ? -EBUSY : ret;
	if (!draw(random, 8)) {
		usleep(draw(random, 1000));
		berth_job_cancel(job);
	}
	ret = berth_job_wait(job);
	return ret == -ECANCELED ? -EBUSY : ret;
}

static int change_step(uint64_t *random)
{
	uint64_t flags = draw(random, 3) ? BERTH_EVICT_KEEP_BACKUP : 0;

	switch (draw(random, 8)) {
	case 0:
		return berth_pool_set_evict_opts(world.pool, EVICT_OPTS(.flags = flags));
	case 1 ... 2:
		return migrate(random);
	default:
		return request_change(random);
	}
}

static int change(uint64_t *random)
{
	int ret = 0, done = 0;

	while (!ret && !load_acquire(&world.failed) &&
	       (done < CHANGES || load_acquire(&world.owners_behind))) {
		ret = change_step(random);
		done += !ret;
		if (ret == -EBUSY)
			ret = 0;
		usleep(draw(random, 4000));
	}
	__atomic_add_fetch(&world.changers_done, 1, __ATOMIC_RELEASE);
	return ret;
}

static int play(int index, const void *unused)
{
	uint64_t random = world.seed * (OWNERS + CHANGERS) + index;
	int ret = index < OWNERS ? own(index, &random) : change(&random);

	if (ret)
		store_release(&world.failed, true);
	return ret;
}

TEST_F_TIMEOUT(evict, no_race_of_calls_loses_a_byte, 600)
{
	const char *seed = getenv("BERTH_TEST_SEED");
	int peer = find_peer(variant->node, variant->memory);

	world = (struct world){ self->pool, variant->node, .owners_behind = OWNERS };
	world.peer = peer && !berth_pool_can_migrate(self->pool, peer) ? peer : 0;
	world.seed = seed ? strtoull(seed, NULL, 0) : 1;
	ASSERT_OK(run_threads(OWNERS + CHANGERS, play, NULL));
	ASSERT_OK(berth_pool_restore(self->pool));
	for (struct entry *entry = world.entries; entry < world.entries + ARRAY_SIZE(world.entries);
	     entry++)
		ASSERT_OK(entry->ptr ? compare(entry, NULL) ?: destroy(entry) : 0);
	TH_LOG("%d migrations and %d evictions", world.migrations,
	       (int)evict_info(self->pool).evictions);
	ASSERT_GT(evict_info(self->pool).evictions, 0);
}

TEST_HARNESS_MAIN
