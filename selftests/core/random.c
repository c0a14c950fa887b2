// SPDX-License-Identifier: MIT
/* Seeded random operations, checked against a plain array of what should be there. */
#include "selftests/lib/harness.h"

#define NR_ENTRIES 200
/* Of a larger block, the head and the tail carry a pattern. */
#define MARKED (2 * KiB)

struct entry {
	char *ptr;
	size_t size;
	uint64_t seed;
};

FIXTURE(random)
{
	struct berth_pool *pool;
	struct entry entries[NR_ENTRIES];
	uint64_t state;
	size_t limit, live, peak;
};

BACKEND_VARIANTS(random);

FIXTURE_SETUP(random)
{
	const char *seed = getenv("BERTH_TEST_SEED");

	REQUIRE_NODE(variant->node);
	self->state = seed ? strtoull(seed, NULL, 0) : 1;
}

FIXTURE_TEARDOWN(random)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

#define STEP(name, ...)                                                                  \
	static void name(struct __test_metadata *_metadata, FIXTURE_DATA(random) * self, \
			 ##__VA_ARGS__)

static size_t random_size(uint64_t *state)
{
	size_t top = (size_t)2 << next_random(state) % 22;

	return 1 + next_random(state) % top;
}

static int mark(struct entry *entry, uint64_t seed)
{
	size_t head = min_size(entry->size, MARKED), tail = min_size(entry->size - head, MARKED);

	entry->seed = seed;
	return pattern_write(entry->ptr, head, seed) ?:
		       pattern_write(entry->ptr + entry->size - tail, tail, ~seed);
}

static int check_marks(const struct entry *entry)
{
	size_t head = min_size(entry->size, MARKED), tail = min_size(entry->size - head, MARKED);

	return pattern_check(entry->ptr, head, entry->seed) ?:
		       pattern_check(entry->ptr + entry->size - tail, tail, ~entry->seed);
}

STEP(record, struct entry *entry, void *ptr, size_t size, size_t align)
{
	self->live += size - entry->size;
	*entry = (struct entry){ ptr, size };
	ASSERT_EQ(0, align ? (uintptr_t)ptr % align : 0);
	for (struct entry *other = self->entries; other < self->entries + NR_ENTRIES; other++)
		ASSERT_TRUE(other == entry || other->ptr + other->size <= entry->ptr ||
			    entry->ptr + size <= other->ptr);
	ASSERT_OK(mark(entry, next_random(&self->state)));
	self->peak = max_size(self->peak, self->live);
}

STEP(allocate_or_resize, struct entry *entry)
{
	size_t size = random_size(&self->state), choice = next_random(&self->state);
	size_t align = choice % 4 ? 0 : (size_t)1 << choice / 4 % 21;
	bool zeroed = !entry->ptr && choice % 7 == 0;
	void *ptr = entry->ptr;
	int ret = zeroed ? berth_calloc(self->pool, 1, size, align, &ptr) :
			   berth_realloc(self->pool, size, align, &ptr);

	if (ret == -ENOMEM && self->limit) {
		ASSERT_EQ(entry->ptr, ptr);
		return;
	}
	ASSERT_OK(ret);
	if (zeroed)
		ASSERT_OK(bytes_check(ptr, size, 0));
	if (entry->ptr) {
		ASSERT_OK(pattern_check(ptr, min_size(min_size(size, entry->size), MARKED),
					entry->seed));
		/* A block that moved was there twice for a moment. */
		if (ptr != entry->ptr)
			self->peak = max_size(self->peak, self->live + size);
	}
	record(_metadata, self, entry, ptr, size, align);
}

STEP(release, struct entry *entry)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	ASSERT_OK(berth_free(entry->ptr));
	ASSERT_EQ(-ENOENT, berth_query(entry->ptr, &info));
	self->live -= entry->size;
	*entry = (struct entry){ 0 };
}

STEP(compare)
{
	struct berth_pool_stats stats = pool_stats(self->pool);
	struct berth_ptr_info info = { .sz = sizeof(info) };
	size_t blocks = 0;

	for (struct entry *entry = self->entries; entry < self->entries + NR_ENTRIES; entry++) {
		if (!entry->ptr)
			continue;
		ASSERT_OK(berth_query(entry->ptr + next_random(&self->state) % entry->size, &info));
		ASSERT_EQ(entry->ptr, info.base);
		ASSERT_EQ(entry->size, info.size);
		blocks++;
	}
	ASSERT_EQ(blocks, stats.live_blocks);
	ASSERT_EQ(self->live, stats.live_bytes);
	ASSERT_EQ(self->peak, stats.peak_live);
	ASSERT_LE(stats.peak_held, self->limit ?: SIZE_MAX);
	ASSERT_OK(berth_pool_validate(self->pool));
}

STEP(sleep_and_wake, struct entry *entry)
{
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
	if (entry->ptr)
		release(_metadata, self, entry);
	compare(_metadata, self);
	ASSERT_OK(berth_pool_restore(self->pool));
}

STEP(run, const struct berth_pool_opts *opts, int steps)
{
	self->limit = opts->limit;
	ASSERT_OK(berth_pool_create(opts, &self->pool));
	for (int step = 1; step <= steps; step++) {
		struct entry *entry = &self->entries[next_random(&self->state) % NR_ENTRIES];
		unsigned int choice = next_random(&self->state) % 100;

		if (entry->ptr)
			ASSERT_OK(check_marks(entry));
		if (choice == 0)
			ASSERT_OK(berth_pool_trim(self->pool));
		if (step % (steps / 2 + 1) == 0)
			sleep_and_wake(_metadata, self, entry);
		else if (choice < 3)
			compare(_metadata, self);
		else if (choice < 35 || !entry->ptr)
			allocate_or_resize(_metadata, self, entry);
		else
			release(_metadata, self, entry);
	}
	for (struct entry *entry = self->entries; entry < self->entries + NR_ENTRIES; entry++) {
		if (entry->ptr) {
			ASSERT_OK(check_marks(entry));
			release(_metadata, self, entry);
		}
	}
	ASSERT_OK(berth_pool_trim(self->pool));
	compare(_metadata, self);
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);
}

TEST_F(random, default_pool)
{
	run(_metadata, self, POOL_OPTS(), 2000);
}

TEST_F(random, at_its_limit)
{
	run(_metadata, self, POOL_OPTS(.limit = 32 * MiB), 2000);
}

TEST_F(random, dedicated)
{
	run(_metadata, self, POOL_OPTS(.flags = BERTH_POOL_DEDICATED), 150);
}

TEST_F(random, exportable)
{
	struct berth_pool_opts *opts = POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE);
	struct berth_pool *pool;
	int ret = berth_pool_create(opts, &pool);

	if (ret == -EOPNOTSUPP)
		SKIP(return, "this memory cannot be exported");
	ASSERT_OK(ret);
	ASSERT_OK(berth_pool_destroy(pool));
	run(_metadata, self, opts, 600);
}

TEST_HARNESS_MAIN
