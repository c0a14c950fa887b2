// SPDX-License-Identifier: MIT
/* Every call of sleeping in random order, against a record of what each block must hold. */
#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define BLOCKS 16
#define STEPS 250
#define STEP (2 * MiB)

struct entry {
	char *ptr; /* NULL: there is no block. */
	size_t size;
	uint64_t seed;
	bool sealed;
	bool sparse; /* @ptr is then its one committed step, and @base its start. */
	char *base;
};

struct world {
	struct berth_pool *pool;
	struct entry entries[BLOCKS];
	uint64_t random;
};

static uint64_t draw(struct world *world, uint64_t below)
{
	return next_random(&world->random) % below;
}

static size_t draw_size(struct world *world)
{
	return 1 + draw(world, (size_t)64 << draw(world, 17));
}

/* A pool that was evicted as a whole takes no block until something of it is restored. */
#define AWAKE(call) ((call) == -EBUSY ? berth_pool_restore(world->pool) ?: (call) : 0)

static int rewrite(struct world *world, struct entry *entry)
{
	int ret = berth_await(entry->ptr, entry->size);

	if (!ret && entry->sealed)
		ret = berth_unseal(entry->ptr);
	entry->sealed = false;
	entry->seed = next_random(&world->random);
	return ret ?: pattern_write(entry->ptr, entry->size, entry->seed);
}

static int load(struct world *world, struct entry *entry)
{
	struct berth_file_block block = { draw(world, 9000), draw_size(world) };
	int fd = weights_create(&block, 1);
	struct berth_job *job = NULL, **background = draw(world, 2) ? &job : NULL;
	int ret = AWAKE(berth_pool_load(world->pool, fd, &block, 1, background));

	close(fd);
	*entry = (struct entry){ block.ptr, block.size, block.offset };
	if (job && draw(world, 2))
		berth_job_cancel(job);
	ret = ret ?: job ? berth_job_wait(job) : 0;
	return ret == -ECANCELED ? 0 : ret;
}

static int create(struct world *world, struct entry *entry)
{
	void **ptr = (void **)&entry->ptr;
	int ret;

	if (!draw(world, 4))
		return load(world, entry);
	*entry = (struct entry){ .size = draw_size(world) };
	if (draw(world, 6) || !(pool_caps(world->pool) & BERTH_CAP_SPARSE))
		return AWAKE(berth_alloc(world->pool, entry->size, 0, ptr)) ?:
									      rewrite(world, entry);
	ret = AWAKE(berth_alloc_sparse(world->pool, 4 * STEP, 0, (void **)&entry->base));
	entry->ptr = entry->base + draw(world, 4) * STEP;
	entry->size = STEP;
	entry->sparse = true;
	return ret							     ?:
		       berth_commit(entry->base, 4 * STEP)		     ?:
		       berth_decommit(entry->base, entry->ptr - entry->base) ?:
									       rewrite(world, entry);
}

static int store(struct entry *entry, struct world *world)
{
	struct berth_file_block block = { draw(world, 9000), entry->size, entry->ptr };
	int fd = weights_create(NULL, 0);
	int ret = berth_await(entry->ptr, entry->size) ?:
			  berth_pool_store(world->pool, fd, &block, 1, NULL);

	/* A file that changes while its block is present must never be relied on again. */
	if (!ret && draw(world, 3) == 0)
		ret = ftruncate(fd, 0);
	close(fd);
	return ret;
}

/* Evicts, restores or saves some of the blocks, perhaps in a job that is cancelled. */
static int change(struct world *world)
{
	int (*const calls[])(struct berth_pool *, const struct berth_request *,
			     struct berth_job **) = { berth_evict, berth_evict, berth_restore,
						      berth_save };
	struct berth_range ranges[BLOCKS];
	BERTH_OPTS(berth_request, request, .tier = draw(world, BERTH_TIER_DISCARD));
	struct berth_job *job = NULL;
	int ret;

	request.ranges = draw(world, 4) ? ranges : NULL;
	for (size_t i = 0; request.ranges && i < BLOCKS; i++)
		if (world->entries[i].ptr && draw(world, 4))
			ranges[request.range_count++] =
				(struct berth_range){ world->entries[i].ptr,
						      world->entries[i].size };
	ret = calls[draw(world, ARRAY_SIZE(calls))](world->pool, &request,
						    draw(world, 3) ? NULL : &job);
	if (job && draw(world, 2)) {
		usleep(draw(world, 1000));
		berth_job_cancel(job);
	}
	ret = ret ?: job ? berth_job_wait(job) : 0;
	return ret == -ECANCELED ? 0 : ret;
}

static int step(struct world *world)
{
	struct entry *entry = &world->entries[draw(world, BLOCKS)];
	void *block = entry->sparse ? entry->base : entry->ptr;

	if (!entry->ptr)
		return create(world, entry);
	switch (draw(world, 12)) {
	case 0:
	case 1:
		entry->ptr = NULL;
		return berth_free(block);
	case 2:
		return rewrite(world, entry);
	case 3:
		entry->sealed = !entry->sparse;
		return entry->sparse ? 0 : berth_seal(block);
	case 4:
		return entry->sparse ? 0 : store(entry, world);
	case 5:
		return berth_await(entry->ptr, entry->size) ?:
			       pattern_check(entry->ptr, entry->size, entry->seed);
	case 6:
		return berth_pool_set_evict_opts(
			world->pool,
			EVICT_OPTS(.flags = draw(world, 2) ? BERTH_EVICT_KEEP_BACKUP : 0));
	case 7:
		return berth_pool_trim(world->pool);
	default:
		return change(world);
	}
}

TEST_F_TIMEOUT(evict, no_order_of_calls_loses_a_byte, 300)
{
	const char *seed = getenv("BERTH_TEST_SEED");
	struct world world = { self->pool, .random = seed ? strtoull(seed, NULL, 0) : 1 };

	for (int i = 0; i < STEPS; i++) {
		ASSERT_EQ(0, step(&world) ?: berth_pool_validate(self->pool))
		TH_LOG("step %d: %s", i, berth_last_error());
	}
	ASSERT_OK(berth_pool_restore(self->pool));
	for (const struct entry *entry = world.entries; entry < world.entries + BLOCKS; entry++)
		if (entry->ptr)
			ASSERT_OK(pattern_check(entry->ptr, entry->size, entry->seed));
}

TEST_HARNESS_MAIN
