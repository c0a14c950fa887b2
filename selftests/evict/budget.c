// SPDX-License-Identifier: MIT
/* Limits of pools and nodes, and pools that make way for each other. */
#include "selftests/evict/fixture.h"

#define LIMIT(bytes) ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, bytes))

/* A pool of one chunk that opts in. The further arguments are its options. */
#define ADD_AUTO(index, ...)                                                  \
	do {                                                                  \
		ADD_POOL(index, .name = "model " #index);                     \
		ASSERT_OK(berth_pool_set_evict_opts(                          \
			self->others[index].pool,                             \
			EVICT_OPTS(.flags = BERTH_EVICT_AUTO, __VA_ARGS__))); \
		ASSERT_OK(tenant_add(&self->others[index], 1, 100000));       \
	} while (0)

/* A bit for each of the other pools that is evicted. */
static unsigned int evicted_set(FIXTURE_DATA(evict) * self)
{
	unsigned int set = 0;

	for (size_t i = 0; i < ARRAY_SIZE(self->others); i++)
		set |= (self->others[i].pool && is_evicted(&self->others[i])) << i;
	return set;
}

TEST_F(evict, a_refusal_tells_who_holds_what)
{
	struct berth_usage_info usage;
	void *block;

	ADD_POOL(0, .name = "kv-cache");
	LIMIT(10 * MiB);
	ASSERT_OK(berth_alloc(self->pool, 6 * MiB, 0, &block));
	ASSERT_OK(berth_alloc(self->others[0].pool, 2 * MiB, 0, &block));
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->others[0].pool, 4 * MiB, 0, &block),
		     "cannot allocate 4 MiB from pool \"kv-cache\"");
	ASSERT_SAYS(self->on_device ? "device memory" : "host memory");
	ASSERT_SAYS("the limit is 10 MiB and 8 MiB is held");
	ASSERT_SAYS("6 MiB by \"weights\", 2 MiB by \"kv-cache\"");

	usage = node_usage(variant->node, variant->memory);
	ASSERT_EQ(10 * MiB, usage.limit);
	ASSERT_EQ(8 * MiB, usage.held_bytes);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
	ASSERT_OK(berth_alloc(self->others[0].pool, 4 * MiB, 0, &block));
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(self->pool), "it needs 6 MiB more");
	LIMIT(0);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(12 * MiB, node_usage(variant->node, variant->memory).peak_held);
}

TEST_F(evict, host_and_device_have_limits_of_their_own)
{
	const enum berth_memory other = self->on_device ? BERTH_MEMORY_HOST : BERTH_MEMORY_DEVICE;
	void *block;

	/* A NUMA node has just the one kind. */
	ASSERT_OK(berth_node_set_limit(variant->node, other, 1));
	ASSERT_EQ(variant->node == BERTH_CPU(0) ? -ENOMEM : 0,
		  berth_alloc(self->pool, MiB, 0, &block));
	ASSERT_EQ(0, node_usage(variant->node, other).held_bytes);
}

TEST_F(evict, a_pools_own_limit_evicts_nobody_and_never_blocks_restore)
{
	void *block;

	ADD_AUTO(0);
	ASSERT_OK(berth_pool_set_limit(self->pool, 4 * MiB));
	ASSERT_OK(tenant_add(&self->weights, 2, 2 * MiB));
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, MiB, 0, &block), "4 MiB of its limit of 4");
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_FAILS(-EBUSY, berth_pool_set_limit(self->pool, 2 * MiB), "needs 4 MiB");
	ASSERT_OK(tenant_free(&self->weights, 1));
	ASSERT_OK(berth_pool_set_limit(self->pool, 2 * MiB));
	ASSERT_RESTORES(&self->weights);
	ASSERT_EQ(0, evicted_set(self));
}

TEST_F(evict, backups_count_on_their_numa_node)
{
	const int cpu = BERTH_CPU(0);
	uint64_t held;

	ASSERT_OK(tenant_add(&self->weights, 1, 4 * MiB));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.backup_node = cpu)));
	held = node_usage(cpu, BERTH_MEMORY_HOST).held_bytes;
	ASSERT_OK(berth_node_set_limit(cpu, BERTH_MEMORY_HOST, held + 3 * MiB));
	ASSERT_FAILS(-ENOMEM, berth_pool_evict(self->pool, BERTH_TIER_HOST), "4 MiB more of cpu0");
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(cpu, evict_info(self->pool).backup_node);
	ASSERT_EQ(3 * MiB, node_usage(cpu, BERTH_MEMORY_HOST).backup_bytes);
	ASSERT_EQ(MiB, evict_info(self->pool).disk_bytes);
	ASSERT_RESTORES(&self->weights);
}

TEST_F(evict, the_lowest_priority_goes_first_and_then_the_oldest_unpin)
{
	static const int unpinned[] = { 3, 1, 0, 2 }, evicted[] = { 2, 1, 0, 3 };
	unsigned int expected = 0;
	void *block;

	ADD_AUTO(0);
	ADD_AUTO(1);
	ADD_AUTO(2, .priority = -1);
	ADD_AUTO(3, .priority = 5);
	for (int i = 0; i < 4; i++) {
		ASSERT_OK(berth_pool_pin(self->others[unpinned[i]].pool));
		ASSERT_OK(berth_pool_unpin(self->others[unpinned[i]].pool));
	}
	LIMIT(8 * MiB);
	for (int i = 0; i < 4; i++) {
		ASSERT_OK(berth_alloc(self->pool, 2 * MiB, 0, &block));
		expected |= 1 << evicted[i];
		ASSERT_EQ(expected, evicted_set(self));
	}
	/* A pool that did not opt in stays. */
	ASSERT_FAILS(-ENOMEM, berth_pool_pin(self->others[3].pool), "8 MiB by \"weights\"");
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
	for (int i = 0; i < 4; i++)
		ASSERT_RESTORES(&self->others[i]);
}

TEST_F(evict, only_as_many_go_as_needed_and_none_in_vain)
{
	void *block;

	ADD_AUTO(0);
	ADD_AUTO(1);
	ADD_AUTO(2);
	ADD_AUTO(3);
	LIMIT(8 * MiB);
	ASSERT_OK(berth_pool_pin(self->others[0].pool));
	ASSERT_EQ(-ENOMEM, berth_alloc(self->pool, 8 * MiB, 0, &block));
	ASSERT_EQ(0, evicted_set(self));
	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &block));
	ASSERT_EQ(0x6, evicted_set(self));

	LIMIT(0);
	ASSERT_EQ(-ENOMEM, berth_alloc(self->pool, 1ULL << 44, 0, &block));
	ASSERT_EQ(0x6, evicted_set(self));
}

TEST_F(evict, idle_chunks_go_before_any_pool_does)
{
	void *block;

	ADD_AUTO(0);
	ADD_POOL(1, .name = "scratch");
	ASSERT_OK(berth_alloc(self->others[1].pool, 4 * MiB, 0, &block));
	ASSERT_OK(berth_free(block));
	LIMIT(6 * MiB);
	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &block));
	ASSERT_EQ(0, evicted_set(self));
}

static int refuse(struct berth_pool *pool, void *data)
{
	return -EBUSY;
}

TEST_F(evict, a_pool_that_cannot_go_is_passed_over)
{
	void *block;

	ADD_AUTO(0, .quiesce = refuse);
	ADD_AUTO(1, .auto_tier = BERTH_TIER_DISCARD);
	LIMIT(4 * MiB);
	ASSERT_OK(berth_alloc(self->pool, 2 * MiB, 0, &block));
	ASSERT_EQ(0x2, evicted_set(self));
	ASSERT_EQ(100000, evict_info(self->others[1].pool).discarded_bytes);
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, 2 * MiB, 0, &block), "by \"model 0\"");
	ASSERT_RESIDENT(&self->others[0]);
}

TEST_F(evict, pinning_makes_models_take_turns)
{
	LIMIT(2 * MiB);
	ADD_AUTO(0);
	ADD_AUTO(1);
	ADD_AUTO(2);
	for (int turn = 0; turn < 6; turn++) {
		struct tenant *tenant = &self->others[turn % 3];

		ASSERT_OK(berth_pool_pin(tenant->pool));
		ASSERT_EQ(0x7 & ~(1 << turn % 3), evicted_set(self));
		ASSERT_EQ(-ENOMEM, berth_pool_pin(self->others[(turn + 1) % 3].pool));
		ASSERT_RESIDENT(tenant);
		ASSERT_OK(berth_pool_unpin(tenant->pool));
	}
	ASSERT_EQ(2 * MiB, node_usage(variant->node, variant->memory).peak_held);
}

TEST_HARNESS_MAIN
