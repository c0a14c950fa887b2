// SPDX-License-Identifier: MIT
/* Prefetch, advice and migration of BERTH_MEMORY_SHARED. */
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define SIZE (5 * MiB + 17)

/* A variant's device memory stands for its shared memory. Host memory takes no hints. */
FIXTURE(shared)
{
	struct berth_pool *pool;
	uint64_t caps;
	char *block;
};

BACKEND_VARIANTS(shared);

FIXTURE_SETUP(shared)
{
	struct berth_pool_opts opts = *POOL_OPTS(.chunk_size = 2 * MiB);

	REQUIRE_NODE(variant->node);
	if (opts.memory == BERTH_MEMORY_DEVICE)
		opts.memory = BERTH_MEMORY_SHARED;
	self->caps = caps_of(&opts);
	REQUIRE_CAP(self->caps, BERTH_CAP_CPU_ACCESS);
	ASSERT_OK(berth_pool_create(&opts, &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, (void **)&self->block));
	ASSERT_OK(pattern_write(self->block, SIZE, 1));
}

FIXTURE_TEARDOWN(shared)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(shared, hints_reach_the_driver_or_are_refused)
{
	const struct model_control *model = model_of(variant->node);
	int expected = self->caps & BERTH_CAP_PREFETCH ? 0 : -EOPNOTSUPP;
	struct berth_ptr_info info = { .sz = sizeof(info) };
	const int nodes[] = { variant->node, CPU };

	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		uint64_t calls = model ? model->calls() : 0;

		ASSERT_EQ(expected, berth_prefetch(self->block + 1, SIZE - 1, nodes[i]));
		if (model)
			ASSERT_EQ(!expected, model->calls() > calls);
		for (int advice = BERTH_ADVICE_READ_MOSTLY; advice >= BERTH_ADVICE_NONE; advice--)
			ASSERT_EQ(expected,
				  berth_advise(self->block + 99, 3 * MiB, advice, nodes[i]));
	}
	ASSERT_EQ(expected, berth_advise(self->block, 1, BERTH_ADVICE_READ_MOSTLY, 0));
	ASSERT_OK(pattern_check(self->block, SIZE, 1));
	ASSERT_TRUE(node_sees(variant->node, self->block, self->block, SIZE));
	ASSERT_OK(berth_query(self->block, &info));
	ASSERT_EQ(variant->node, info.node);
}

TEST_F(shared, advice_opens_pages_to_another_gpu)
{
	int next = variant->node + 1;

	REQUIRE_CAP(self->caps, BERTH_CAP_PREFETCH);
	REQUIRE_NODE(next);
	ASSERT_OK(berth_advise(self->block + MiB, 2 * MiB + 1, BERTH_ADVICE_ACCESSED_BY, next));
	ASSERT_TRUE(node_sees(next, self->block + MiB, self->block + MiB, 2 * MiB + 1));
	ASSERT_OK(berth_advise(self->block, SIZE, BERTH_ADVICE_NONE, 0));
	ASSERT_TRUE(node_has(variant->node, self->block + MiB, WRITE));
}

TEST_F(shared, it_migrates_and_stays_open_to_the_cpu)
{
	const int nodes[] = { variant->node + 1, CPU, variant->node };
	struct berth_ptr_info info = { .sz = sizeof(info) };

	REQUIRE_CAP(self->caps, BERTH_CAP_PREFETCH);
	REQUIRE_NODE(nodes[0]);
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		ASSERT_OK(berth_pool_migrate(self->pool, nodes[i]));
		ASSERT_OK(berth_query(self->block, &info));
		ASSERT_EQ(nodes[i], info.node);
		ASSERT_EQ(BERTH_MEMORY_SHARED, info.memory);
		ASSERT_OK(pattern_check(self->block, SIZE, 1));
		ASSERT_TRUE(node_sees(nodes[i], self->block, self->block, SIZE));
	}
	ASSERT_OK(berth_prefetch(self->block, SIZE, CPU));
}

TEST_F(shared, bad_hints_are_refused)
{
	int node = variant->node;

	ASSERT_OK(berth_prefetch(NULL, 0, node));
	ASSERT_FAILS(-EINVAL, berth_prefetch(&node, 1, node), "no live block");
	ASSERT_FAILS(-EINVAL, berth_prefetch(self->block + 1, SIZE, node), "past their block");
	ASSERT_FAILS(-EINVAL, berth_prefetch(self->block, SIZE_MAX, node), "past their block");
	ASSERT_FAILS(-EINVAL, berth_prefetch(self->block, 1, 0), "not a node");
	ASSERT_EQ(-ENODEV, berth_prefetch(self->block, 1, node + 9999));
	ASSERT_FAILS(-EINVAL, berth_advise(self->block, 1, 4, node), "unknown advice");
	ASSERT_FAILS(-EINVAL, berth_advise(self->block, 1, BERTH_ADVICE_PREFERRED, 0),
		     "not a node");
	if (self->caps & BERTH_CAP_EVICT) {
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		ASSERT_FAILS(-EBUSY, berth_prefetch(self->block, 1, node), "evicted");
	}
}

TEST_HARNESS_MAIN
