// SPDX-License-Identifier: MIT
/* Migrating pools and blocks, on every back end. The guests check NUMA nodes page by page. */
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

static const size_t sizes[] = { 1, 1000, 40 * KiB, 2 * MiB + 1 };

#define NR_BLOCKS ARRAY_SIZE(sizes)

/* Two pools, of which the second is dedicated, each with a patterned block of every size. */
FIXTURE(move)
{
	struct berth_pool *pools[2];
	void *blocks[2][NR_BLOCKS];
	uint64_t caps;
	int next; /* another GPU if there is one; else the pool moves to its own node */
};

BACKEND_VARIANTS(move);

static int make_pool(FIXTURE_DATA(move) * self, const FIXTURE_VARIANT(move) * variant, int p)
{
	uint64_t flags = p ? BERTH_POOL_DEDICATED : 0;
	int ret = berth_pool_create(POOL_OPTS(.flags = flags, .chunk_size = 2 * MiB),
				    &self->pools[p]);

	for (size_t i = 0; i < NR_BLOCKS && !ret; i++) {
		ret = berth_alloc(self->pools[p], sizes[i], 0, &self->blocks[p][i]);
		ret = ret ?: pattern_write(self->blocks[p][i], sizes[i], i);
	}
	return ret;
}

FIXTURE_SETUP(move)
{
	REQUIRE_NODE(variant->node);
	self->next = variant->node + !is_cpu(variant->node);
	if (node_usable(self->next) == -ENODEV)
		self->next = variant->node;
	self->caps = caps_of(POOL_OPTS());
	ASSERT_OK(make_pool(self, variant, 0));
	ASSERT_OK(make_pool(self, variant, 1));
}

FIXTURE_TEARDOWN(move)
{
	for (int p = 0; p < 2 && self->pools[p]; p++) {
		EXPECT_OK(berth_pool_validate(self->pools[p]));
		EXPECT_OK(berth_pool_destroy(self->pools[p]));
	}
}

/* For the tests that mean nothing when a GPU's pool moves to its own node. */
#define REQUIRE_NEXT_GPU() REQUIRE_NODE(variant->node + !is_cpu(variant->node))

static struct berth_ptr_info info_of(const void *ptr)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	berth_query(ptr, &info);
	return info;
}

/* Block @i of pool @p is whole, at home on @home, and open to it. */
#define ASSERT_BLOCK_ON(p, i, home)                                                            \
	do {                                                                                   \
		ASSERT_EQ(home, info_of(self->blocks[p][i]).node);                             \
		ASSERT_TRUE(node_has(home, (char *)self->blocks[p][i] + sizes[i] - 1, WRITE)); \
		ASSERT_OK(pattern_check(self->blocks[p][i], sizes[i], i));                     \
	} while (0)

#define ASSERT_POOL_ON(p, home)                         \
	for (size_t nth_ = 0; nth_ < NR_BLOCKS; nth_++) \
	ASSERT_BLOCK_ON(p, nth_, home)

static uint64_t held_on(int node, enum berth_memory memory)
{
	struct berth_usage_info usage = { .sz = sizeof(usage) };

	return berth_node_usage(node, memory, &usage) ? UINT64_MAX : usage.held_bytes;
}

TEST_F(move, a_pool_moves_with_its_bytes_and_budget)
{
	uint64_t held = held_on(variant->node, variant->memory);
	void *fresh;

	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE);
	for (int p = 0; p < 2; p++) {
		ASSERT_OK(berth_pool_can_migrate(self->pools[p], self->next));
		ASSERT_OK(berth_pool_migrate(self->pools[p], self->next));
		ASSERT_POOL_ON(p, self->next);
		ASSERT_EQ(variant->memory, info_of(self->blocks[p][0]).memory);
	}
	ASSERT_EQ(held, held_on(self->next, variant->memory));
	ASSERT_OK(berth_alloc(self->pools[0], 8 * MiB, 0, &fresh));
	ASSERT_EQ(self->next, info_of(fresh).node);
	ASSERT_TRUE(node_has(self->next, (char *)fresh + 8 * MiB - 1, WRITE));
	if (self->next == variant->node)
		return;
	ASSERT_EQ(0, held_on(variant->node, variant->memory));
	ASSERT_TRUE(node_has(variant->node, self->blocks[0][0], NONE));
	if (model_of(self->next) && variant->memory == BERTH_MEMORY_DEVICE)
		ASSERT_GE(model_of(self->next)->held(1), held);
}

TEST_F(move, one_block_moves_alone)
{
	void *fresh;

	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE);
	ASSERT_OK(berth_can_migrate(self->blocks[1][3], self->next));
	ASSERT_OK(berth_migrate(self->blocks[1][3], self->next));
	ASSERT_OK(berth_migrate(self->blocks[1][3], self->next));
	ASSERT_BLOCK_ON(1, 3, self->next);
	ASSERT_BLOCK_ON(1, 2, variant->node);
	ASSERT_OK(berth_alloc(self->pools[1], 1, 0, &fresh));
	ASSERT_EQ(variant->node, info_of(fresh).node);

	ASSERT_OK(berth_pool_evict(self->pools[1], BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pools[1]));
	ASSERT_BLOCK_ON(1, 3, self->next);
	ASSERT_OK(berth_pool_migrate(self->pools[1], variant->node));
	ASSERT_POOL_ON(1, variant->node);
}

TEST_F(move, to_the_host_and_back)
{
	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE_HOST);
	for (int p = 0; p < 2; p++) {
		ASSERT_OK(berth_pool_migrate(self->pools[p], CPU));
		ASSERT_POOL_ON(p, CPU);
		ASSERT_EQ(BERTH_MEMORY_HOST, info_of(self->blocks[p][3]).memory);
		ASSERT_TRUE(node_sees(variant->node, self->blocks[p][3], self->blocks[p][3], MiB));
		ASSERT_OK(berth_pool_evict(self->pools[p], BERTH_TIER_HOST));
		ASSERT_OK(berth_pool_restore(self->pools[p]));
		ASSERT_TRUE(node_has(variant->node, self->blocks[p][0], WRITE));

		ASSERT_OK(berth_pool_migrate(self->pools[p], self->next));
		ASSERT_POOL_ON(p, self->next);
		ASSERT_EQ(variant->memory, info_of(self->blocks[p][3]).memory);
		ASSERT_TRUE(node_has(CPU, self->blocks[p][3],
				     variant->memory == BERTH_MEMORY_HOST ? WRITE : NONE));
	}
}

TEST_F(move, a_cpus_pool_goes_to_a_gpu_that_takes_its_addresses)
{
	bool takes = takes_host_addresses(variant->node);
	struct berth_pool *pool;
	void *block;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_alloc(pool, MiB, 0, &block));
	ASSERT_OK(pattern_write(block, MiB, 9));
	ASSERT_EQ(takes ? 0 : -EOPNOTSUPP, berth_pool_can_migrate(pool, variant->node));
	ASSERT_EQ(takes ? 0 : -EOPNOTSUPP, berth_pool_migrate(pool, variant->node));
	ASSERT_TRUE(node_has(variant->node, block, takes ? WRITE : NONE));
	ASSERT_OK(pattern_check(block, MiB, 9));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(move, a_new_placement_takes_effect)
{
	struct berth_placement placement = { .sz = sizeof(placement),
					     .policy = BERTH_POLICY_BIND,
					     .nodes = &(int){ CPU },
					     .node_count = 1 };
	struct berth_placement_info got = { .sz = sizeof(got) };

	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE_HOST);
	ASSERT_OK(berth_place(self->blocks[1][3], &placement));
	ASSERT_BLOCK_ON(1, 3, variant->memory == BERTH_MEMORY_HOST ? variant->node : CPU);
	ASSERT_TRUE(node_has(CPU, self->blocks[1][3], WRITE));
	ASSERT_OK(berth_pool_place(self->pools[0], &placement));
	ASSERT_OK(berth_pool_placement(self->pools[0], &got));
	ASSERT_EQ(BERTH_POLICY_BIND, got.policy);

	/* A driver that makes the host pages itself has them in one size. */
	placement.pages = BERTH_PAGES_BASE;
	if (!takes_host_addresses(variant->node)) {
		ASSERT_EQ(-EOPNOTSUPP, berth_pool_place(self->pools[0], &placement));
	} else {
		ASSERT_OK(berth_pool_place(self->pools[0], &placement));
		ASSERT_OK(berth_pool_placement(self->pools[0], &got));
		ASSERT_EQ(0, got.huge_bytes);
	}
	placement.policy = 99;
	ASSERT_FAILS(-EINVAL, berth_pool_place(self->pools[0], &placement), "BERTH_POLICY_");
	ASSERT_POOL_ON(0, variant->memory == BERTH_MEMORY_HOST ? variant->node : CPU);
}

TEST_F(move, residency_goes_along)
{
	enum berth_access access = self->caps & BERTH_CAP_READ_ONLY ? READ : WRITE;
	int ret;

	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE);
	ASSERT_OK(berth_make_resident(self->blocks[1][0], &variant->node, 1, access));
	ret = berth_migrate(self->blocks[1][0], self->next);
	/* GPUs without a path between them refuse. */
	if (ret)
		ASSERT_FAILS(-EOPNOTSUPP, ret, "berth_copy");
	ASSERT_TRUE(node_has(variant->node, self->blocks[1][0], access));
	ASSERT_OK(pattern_check(self->blocks[1][0], sizes[0], 0));
	ASSERT_EQ(ret ? variant->node : self->next, info_of(self->blocks[1][0]).node);
}

TEST_F(move, residency_that_cannot_go_along_is_a_refusal)
{
	bool possible = self->caps & BERTH_CAP_CPU_RESIDENT;

	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE_HOST);
	ASSERT_OK(berth_migrate(self->blocks[1][1], CPU));
	ASSERT_OK(berth_make_resident(self->blocks[1][1], &(int){ CPU }, 1, WRITE));
	ASSERT_EQ(possible ? 0 : -EOPNOTSUPP, berth_can_migrate(self->blocks[1][1], variant->node));
	ASSERT_EQ(possible ? 0 : -EOPNOTSUPP, berth_migrate(self->blocks[1][1], variant->node));
	ASSERT_TRUE(node_has(CPU, self->blocks[1][1], WRITE));
	ASSERT_BLOCK_ON(1, 1, possible ? variant->node : CPU);
}

TEST_F(move, a_full_node_changes_nothing)
{
	uint64_t held = pool_stats(self->pools[0]).held_bytes;
	bool stays = self->next == variant->node;

	REQUIRE_NEXT_GPU();
	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE);
	ASSERT_OK(berth_node_set_limit(self->next, variant->memory, 2 * MiB));
	ASSERT_EQ(stays ? 0 : -ENOMEM, berth_pool_migrate(self->pools[0], self->next));
	ASSERT_POOL_ON(0, variant->node);
	ASSERT_EQ(held, pool_stats(self->pools[0]).held_bytes);
	ASSERT_OK(berth_node_set_limit(self->next, variant->memory, 0));
	ASSERT_OK(berth_pool_migrate(self->pools[0], self->next));
	ASSERT_POOL_ON(0, self->next);
}

/* The driver fails from some call on, so that going back fails as well. */
TEST_F(move, no_byte_is_lost_to_a_failing_driver)
{
	const struct model_control *model = model_of(variant->node);
	int stranded = 0, ret = -1;

	REQUIRE_NEXT_GPU();
	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE);
	for (uint64_t nth = 1; ret; nth += 1 + nth / 16) {
		ASSERT_LT(nth, 1000);
		ASSERT_POOL_ON(0, variant->node);
		if (model)
			model->fail(nth, true);
		ret = berth_pool_migrate(self->pools[0], self->next);
		if (model)
			model->fail(0, false);
		if (!ret || !berth_pool_trim(self->pools[0]))
			continue;
		/* A copy that cannot be waited for may still run, so its memory is never freed. */
		if (strstr(berth_last_error(), "restart the process")) {
			model->allow_leaks();
			ASSERT_FAILS(-EIO, berth_pool_destroy(self->pools[0]), "may still write");
			ASSERT_OK(make_pool(self, variant, 0));
			continue;
		}
		stranded++;
		ASSERT_FAILS(-EIO, berth_fill(self->blocks[0][0], 0, 1), "repeat the migration");
		ASSERT_OK(berth_pool_migrate(self->pools[0], variant->node));
	}
	ASSERT_POOL_ON(0, self->next);
	ASSERT_EQ(!!model, !!stranded);
}

struct calls {
	char order[8];
	int quiesce_result;
};

static void note_call(struct calls *calls, char letter)
{
	calls->order[strlen(calls->order)] = letter;
}

static int quiesce(struct berth_pool *pool, void *data)
{
	note_call(data, 'q');
	return ((struct calls *)data)->quiesce_result;
}

static void before_remap(struct berth_pool *pool, void *data)
{
	note_call(data, 'b');
}

static void after_remap(struct berth_pool *pool, void *data)
{
	note_call(data, 'a');
}

TEST_F(move, pins_and_callbacks_work_as_for_eviction)
{
	struct calls calls = { .quiesce_result = -EAGAIN };
	struct berth_evict_opts opts = { .sz = sizeof(opts),
					 .quiesce = quiesce,
					 .before_remap = before_remap,
					 .after_remap = after_remap,
					 .data = &calls };
	struct berth_evict_info info = { .sz = sizeof(info) };
	struct berth_pool *pool = self->pools[1];

	REQUIRE_NEXT_GPU();
	REQUIRE_CAP(self->caps, BERTH_CAP_MIGRATE);
	ASSERT_OK(berth_pool_set_evict_opts(pool, &opts));
	ASSERT_OK(berth_pool_pin(pool));
	ASSERT_FAILS(-EBUSY, berth_pool_migrate(pool, self->next), "pinned");
	ASSERT_FAILS(-EBUSY, berth_can_migrate(self->blocks[1][0], self->next), "pinned");
	ASSERT_OK(berth_pool_unpin(pool));
	ASSERT_FAILS(-EAGAIN, berth_pool_migrate(pool, self->next), "quiesce");
	calls.quiesce_result = 0;
	ASSERT_OK(berth_migrate(self->blocks[1][0], self->next));
	ASSERT_STREQ("qqba", calls.order);
	ASSERT_OK(berth_pool_evict_info(pool, &info));
	ASSERT_EQ(1, info.generation);
	ASSERT_OK(berth_pool_set_evict_opts(pool, NULL));
}

TEST_F(move, the_caps_tell_what_is_refused)
{
	int expected = self->caps & BERTH_CAP_MIGRATE ? 0 : -EOPNOTSUPP;

	ASSERT_EQ(expected, berth_can_migrate(self->blocks[1][0], self->next));
	ASSERT_EQ(expected, berth_migrate(self->blocks[1][0], self->next));
	expected = self->caps & BERTH_CAP_MIGRATE_HOST ? 0 : -EOPNOTSUPP;
	ASSERT_EQ(expected, berth_pool_can_migrate(self->pools[0], CPU));
	ASSERT_EQ(expected, berth_pool_migrate(self->pools[0], CPU));
	ASSERT_POOL_ON(0, expected ? variant->node : CPU);
}

TEST_F(move, bad_calls_are_refused)
{
	void *block = self->blocks[1][1];
	int next = self->next;

	ASSERT_FAILS(-EINVAL, berth_migrate(self->blocks[0][3], next), "BERTH_POOL_DEDICATED");
	ASSERT_FAILS(-EINVAL, berth_place(self->blocks[0][3], NULL), "BERTH_POOL_DEDICATED");
	ASSERT_FAILS(-EINVAL, berth_migrate((char *)block + 1, next), "its start");
	ASSERT_FAILS(-EINVAL, berth_migrate(NULL, next), "not a live block");
	ASSERT_FAILS(-EINVAL, berth_can_migrate(&block, next), "not a live block");
	ASSERT_FAILS(-EINVAL, berth_migrate(block, 0), "not a node");
	ASSERT_EQ(-ENODEV, berth_migrate(block, next + 9999));
	ASSERT_FAILS(-EINVAL, berth_pool_migrate(NULL, next), "pool is NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_can_migrate(NULL, next), "pool is NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_place(NULL, NULL), "pool is NULL");
	ASSERT_OK(berth_pool_evict(self->pools[1], BERTH_TIER_HOST));
	ASSERT_FAILS(-EBUSY, berth_migrate(block, next), "evicted");
	ASSERT_FAILS(-EBUSY, berth_pool_can_migrate(self->pools[1], next), "evicted");
}

TEST_HARNESS_MAIN
