// SPDX-License-Identifier: MIT
/*
 * Two pools of different kinds under seeded random allocation, residency, fences, exports,
 * eviction and migration at once, against a plain array of what should be there.
 */
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define NR_ENTRIES 8
#define NR_STEPS 120
#define NR_NODES 3

struct entry {
	char *ptr;
	size_t size;
	uint64_t seed; /* 0: zeros */
	int node;
	bool exported;
	bool claimed[NR_NODES];
};

struct side {
	struct berth_pool *pool;
	struct entry entries[NR_ENTRIES];
	int node;
	bool dedicated;
	size_t limit;
};

FIXTURE(mixed)
{
	struct side sides[2];
	int nodes[NR_NODES]; /* the variant's, a peer, and the CPU; they may repeat */
	uint64_t state;
};

BACKEND_VARIANTS(mixed);

FIXTURE_SETUP(mixed)
{
	const char *seed = getenv("BERTH_TEST_SEED");

	REQUIRE_NODE(variant->node);
	self->state = seed ? strtoull(seed, NULL, 0) : 1;
	self->nodes[0] = variant->node;
	self->nodes[1] = find_peer(variant->node, BERTH_MEMORY_DEVICE) ?: variant->node;
	self->nodes[2] = CPU;
}

FIXTURE_TEARDOWN(mixed)
{
	struct berth_usage_info usage = { .sz = sizeof(usage) };

	for (int i = 0; i < 2; i++)
		EXPECT_OK(berth_pool_destroy(self->sides[i].pool));
	for (int i = 0; i < 2 * NR_NODES && self->nodes[0]; i++) {
		EXPECT_OK(berth_node_usage(self->nodes[i / 2], i % 2, &usage));
		EXPECT_EQ(0, usage.held_bytes);
	}
}

#define STEP(name, ...)                                                                 \
	static void name(struct __test_metadata *_metadata, FIXTURE_DATA(mixed) * self, \
			 struct side * side, ##__VA_ARGS__)

#define ROLL(sides) (next_random(&self->state) % (sides))

#define for_each_live(entry, side)                                                                 \
	for (struct entry *entry = (side)->entries; entry < (side)->entries + NR_ENTRIES; entry++) \
		if (entry->ptr)

static int check_bytes(const struct entry *entry, const void *ptr, size_t size)
{
	return entry->seed ? pattern_check(ptr, size, entry->seed) : bytes_check(ptr, size, 0);
}

STEP(check_entry, struct entry *entry)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	ASSERT_OK(check_bytes(entry, entry->ptr, entry->size));
	ASSERT_OK(berth_query(entry->ptr + entry->size - 1, &info));
	ASSERT_EQ(entry->size, info.size);
	ASSERT_EQ(entry->node, info.node);
	for (int i = 0; i < NR_NODES; i++) {
		enum berth_access access;

		ASSERT_OK(berth_get_residency(entry->ptr, self->nodes[i], &access));
		ASSERT_TRUE(access == WRITE || !entry->claimed[i]);
		if (access) {
			ASSERT_TRUE(node_has(self->nodes[i], entry->ptr, access));
			ASSERT_TRUE(node_has(self->nodes[i], entry->ptr + entry->size - 1, access));
		}
	}
}

STEP(check_side)
{
	size_t live = 0;

	for_each_live(entry, side)
	{
		check_entry(_metadata, self, side, entry);
		live += entry->size;
	}
	ASSERT_EQ(live, pool_stats(side->pool).live_bytes);
	ASSERT_OK(berth_pool_validate(side->pool));
}

STEP(resize, struct entry *entry)
{
	size_t size = 1 + ROLL(ROLL(8) ? (size_t)64 << ROLL(12) : 3 * MiB);
	void *ptr = entry->ptr;
	int ret = berth_realloc(side->pool, size, 0, &ptr);

	if (entry->exported || (ret == -ENOMEM && side->limit)) {
		ASSERT_EQ(entry->exported ? -EBUSY : -ENOMEM, ret);
		return;
	}
	ASSERT_OK(ret);
	ASSERT_OK(check_bytes(entry, ptr, min_size(size, entry->size)));
	if (!entry->ptr)
		entry->node = side->node;
	entry->ptr = ptr;
	entry->size = size;
	entry->seed = next_random(&self->state) | 1;
	ASSERT_OK(pattern_write(ptr, size, entry->seed));
}

/* For a fence's poll this is "not yet", and for its wait "finished". */
static int only_when_waited_for(void *data)
{
	return 0;
}

STEP(release, struct entry *entry)
{
	struct berth_fence fence = { sizeof(fence), NULL, only_when_waited_for,
				     only_when_waited_for };
	unsigned int way = ROLL(3);
	int ret = way ? -EOPNOTSUPP : berth_free_on(entry->ptr, NULL);

	if (ret == -EOPNOTSUPP)
		ret = way == 1 ? berth_free_after(entry->ptr, &fence) : berth_free(entry->ptr);
	ASSERT_OK(ret);
	*entry = (struct entry){ 0 };
}

STEP(change_residency, struct entry *entry)
{
	int node = self->nodes[ROLL(NR_NODES)];
	bool claim = ROLL(3);
	int ret = claim ? berth_make_resident(entry->ptr, &node, 1, WRITE) :
			  berth_make_unresident(entry->ptr, &node, 1);

	if (ret == -EOPNOTSUPP)
		return;
	ASSERT_OK(ret);
	for (int i = 0; i < NR_NODES; i++)
		if (self->nodes[i] == node)
			entry->claimed[i] = claim;
}

STEP(toggle_export, struct entry *entry)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct berth_pool_info info = { .sz = sizeof(info) };

	ASSERT_OK(berth_pool_info(side->pool, &info));
	if (!(info.flags & BERTH_POOL_EXPORTABLE))
		return;
	if (entry->exported) {
		ASSERT_OK(berth_unexport(entry->ptr));
	} else {
		ASSERT_OK(berth_export(entry->ptr, &share));
		ASSERT_EQ(0, close(share.fd));
	}
	entry->exported = !entry->exported;
}

/* Shows that exports refuse, and then ends them. */
STEP(end_exports)
{
	for_each_live(entry, side)
	{
		if (!entry->exported)
			continue;
		ASSERT_EQ(-EBUSY, berth_pool_evict(side->pool, BERTH_TIER_HOST));
		toggle_export(_metadata, self, side, entry);
	}
}

STEP(sleep_and_wake, struct entry *freed)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts) };
	enum berth_tier tier = ROLL(4);
	int ret;

	opts.flags = ROLL(2) ? BERTH_EVICT_KEEP_BACKUP : 0;
	opts.ram_limit = tier == BERTH_TIER_AUTO ? 1 + ROLL(2 * MiB) : 0;
	ASSERT_OK(berth_pool_set_evict_opts(side->pool, &opts));
	end_exports(_metadata, self, side);
	ret = berth_pool_evict(side->pool, tier);
	if (ret == -EOPNOTSUPP)
		return;
	ASSERT_OK(ret);
	ASSERT_EQ(0, pool_stats(side->pool).held_bytes);
	release(_metadata, self, side, freed);
	ASSERT_OK(berth_pool_restore(side->pool));
	for_each_live(entry, side) entry->seed = tier == BERTH_TIER_DISCARD ? 0 : entry->seed;
	check_side(_metadata, self, side);
}

STEP(migrate, struct entry *chosen)
{
	bool whole = !side->dedicated || !ROLL(3);
	int node = self->nodes[ROLL(NR_NODES)], ret;

	end_exports(_metadata, self, side);
	ret = whole ? berth_pool_can_migrate(side->pool, node) :
		      berth_can_migrate(chosen->ptr, node);
	ASSERT_EQ(ret,
		  whole ? berth_pool_migrate(side->pool, node) : berth_migrate(chosen->ptr, node))
	TH_LOG("%s", berth_last_error());
	if (ret == -EOPNOTSUPP)
		return;
	ASSERT_OK(ret);
	side->node = whole ? node : side->node;
	for_each_live(entry, side) entry->node = whole || entry == chosen ? node : entry->node;
	check_side(_metadata, self, side);
}

STEP(copy_across, struct entry *entry)
{
	struct entry *from = &self->sides[side == self->sides].entries[ROLL(NR_ENTRIES)];

	if (from->size < entry->size)
		return;
	ASSERT_OK(berth_copy(entry->ptr, from->ptr, entry->size));
	entry->seed = from->seed;
}

STEP(take_step)
{
	struct entry *entry = &side->entries[ROLL(NR_ENTRIES)];
	unsigned int choice = entry->ptr ? ROLL(20) : 0;

	if (choice < 5)
		resize(_metadata, self, side, entry);
	else if (choice < 7)
		release(_metadata, self, side, entry);
	else if (choice < 11)
		change_residency(_metadata, self, side, entry);
	else if (choice < 12)
		toggle_export(_metadata, self, side, entry);
	else if (choice < 14)
		sleep_and_wake(_metadata, self, side, entry);
	else if (choice < 17)
		migrate(_metadata, self, side, entry);
	else if (choice < 19)
		copy_across(_metadata, self, side, entry);
	else
		ASSERT_OK(berth_pool_trim(side->pool));
	if (entry->ptr)
		check_entry(_metadata, self, side, entry);
}

/* Where the driver lacks that kind of pool, its plain memory stands in. */
STEP(open_side, struct berth_pool_opts *opts)
{
	if (!caps_of(opts))
		*opts = (struct berth_pool_opts){ .sz = sizeof(*opts), .node = opts->node };
	*side = (struct side){
		.node = opts->node,
		.dedicated = opts->flags & BERTH_POOL_DEDICATED,
		.limit = opts->limit,
	};
	ASSERT_OK(berth_pool_create(opts, &side->pool));
}

static void run(struct __test_metadata *_metadata, FIXTURE_DATA(mixed) * self,
		struct berth_pool_opts *first, struct berth_pool_opts *second)
{
	open_side(_metadata, self, &self->sides[0], first);
	open_side(_metadata, self, &self->sides[1], second);
	for (int step = 0; step < NR_STEPS; step++)
		take_step(_metadata, self, &self->sides[ROLL(2)]);
	for (int i = 0; i < 2; i++)
		check_side(_metadata, self, &self->sides[i]);
}

TEST_F(mixed, dedicated_beside_one_at_its_limit)
{
	run(_metadata, self, POOL_OPTS(.flags = BERTH_POOL_DEDICATED), POOL_OPTS(.limit = 4 * MiB));
}

TEST_F(mixed, exportable_with_a_peer_beside_a_host_pool)
{
	struct berth_pool_opts *host = POOL_OPTS(.flags = BERTH_POOL_DEDICATED);

	host->node = CPU;
	run(_metadata, self,
	    POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE, .peers = &self->nodes[1], .peer_count = 1),
	    host);
}

TEST_F(mixed, shared_beside_dedicated_and_exportable)
{
	struct berth_pool_opts *shared = POOL_OPTS(.flags = ROLL(2) ? BERTH_POOL_DEDICATED : 0);

	shared->memory = BERTH_MEMORY_SHARED;
	run(_metadata, self, shared,
	    POOL_OPTS(.flags = BERTH_POOL_DEDICATED | BERTH_POOL_EXPORTABLE));
}

TEST_F(mixed, a_block_that_migrated_stays_there_when_it_grows)
{
	struct berth_placement populated = { .sz = sizeof(populated),
					     .flags = BERTH_PLACE_POPULATE };
	struct berth_pages_info pages[4] = { { .sz = sizeof(*pages) } };
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct side *side = self->sides;
	size_t count = ARRAY_SIZE(pages);
	void *block;
	int node, ret;

	open_side(_metadata, self, side, POOL_OPTS(.flags = BERTH_POOL_DEDICATED));
	ASSERT_OK(berth_alloc(side->pool, 100, 0, &block));
	ASSERT_OK(pattern_write(block, 100, 1));
	ret = is_cpu(variant->node) ? berth_place(block, &populated) : berth_migrate(block, CPU);
	ASSERT_TRUE(!ret || ret == -EOPNOTSUPP);
	ASSERT_OK(berth_query(block, &info));
	node = info.node;

	ASSERT_OK(berth_realloc(NULL, 5 * MiB, 0, &block));
	ASSERT_OK(berth_query(block, &info));
	ASSERT_EQ(node, info.node);
	ASSERT_OK(pattern_check(block, 100, 1));
	if (!is_cpu(variant->node))
		return;
	/* Its placement went along, so no page is left to fault in. */
	ASSERT_OK(berth_where(block, 5 * MiB, pages, &count));
	for (size_t i = 0; i < count; i++)
		ASSERT_NE(0, pages[i].page_size);
}

TEST_HARNESS_MAIN
