// SPDX-License-Identifier: MIT
/* How holders give way: the wanted callback and partial eviction, among processes and threads. */
#include "selftests/group/fixture.h"

FIXTURE_VARIANT_ADD(group, threads){ BERTH_CPU(0), BERTH_MEMORY_HOST, .in_threads = true };

TEST_F(group, a_holder_hears_that_it_is_wanted_for_as_long_as_it_is)
{
	struct puppet *large = A, *waiter = B, *small = C;

	SET_LIMIT(5);
	ADD_EVICTED(waiter, 0, .units = 4, .priority = 7);
	ADD_POOL(large, .units = 3, .wanted = WANTED_COUNTS);
	ADD_POOL(small, .units = 1, .wanted = WANTED_COUNTS);
	ASSERT_DOES(large, PIN);
	ASSERT_DOES(small, PIN);
	ASSERT_GETS(-ENOMEM, waiter, PIN);
	ASSERT_DOES(large, LOOK);
	ASSERT_EQ(0, large->reply.wants);

	ASSERT_QUEUES(waiter, 0);
	while (large->reply.wants < 2) {
		usleep(20000);
		ASSERT_DOES(large, LOOK);
	}
	ASSERT_EQ(0, large->reply.want.flags);
	ASSERT_EQ(3 * UNIT, large->reply.want.bytes);
	ASSERT_EQ(7, large->reply.want.priority);
	ASSERT_DOES(large, UNPIN);
	ASSERT_RESULT(0, waiter);
	ASSERT_DOES(small, LOOK);
	ASSERT_EQ(0, small->reply.wants);
}

TEST_F(group, nobody_is_wanted_for_a_waiter_that_would_still_not_fit)
{
	SET_LIMIT(3);
	ADD_EVICTED(B, 0, .units = 3);
	ADD_POOL(C, .units = 1, .manual = true);
	ADD_POOL(A, .units = 2, .wanted = WANTED_UNPINS);
	ASSERT_DOES(A, PIN);
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 20);
	ASSERT_DOES(A, LOOK);
	ASSERT_EQ(0, A->reply.wants);

	ASSERT_DOES(C, DESTROY);
	ASSERT_TAKES_TURN(B, 0);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_EQ(1, A->reply.wants);
}

TEST_F(group, a_partial_eviction_takes_only_the_shortfall)
{
	SET_LIMIT(8);
	ADD_POOL(A, .units = 6, .flags = BERTH_EVICT_PARTIAL);
	ADD_POOL(B, .units = 5, .flags = BERTH_EVICT_PARTIAL);
	for (int turn = 0; turn < 4; turn++) {
		struct puppet *next = turn % 2 ? B : A;

		ASSERT_STATE(PARTIAL, next, 0);
		ASSERT_EQ(3 * UNIT, next->reply.info.absent_bytes);
		ASSERT_TAKES_TURN(next, 0);
	}
	ADD_POOL(C, .units = 0);
	ASSERT_DOES(C, ALLOC, .units = 8);
	ASSERT_STATE(EVICTED, A, 0);
	ASSERT_STATE(EVICTED, B, 0);
	ASSERT_TAKES_TURN(A, 0);
}

TEST_F(group, a_kept_backup_goes_before_any_pool_does)
{
	ADD_POOL(A, .units = 2, .flags = BERTH_EVICT_KEEP_BACKUP);
	ASSERT_DOES(A, EVICT, .tier = BERTH_TIER_HOST);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_EQ(2 * UNIT, A->reply.info.ram_bytes);
	SET_LIMIT(4);
	ADD_POOL(B, .units = 2);
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_EQ(0, A->reply.info.ram_bytes);
}

TEST_F(group, a_kept_backup_makes_way_for_one_that_is_needed)
{
	ADD_POOL(A, .units = 2, .flags = BERTH_EVICT_KEEP_BACKUP);
	ASSERT_DOES(A, EVICT, .tier = BERTH_TIER_HOST);
	ASSERT_TAKES_TURN(A, 0);
	ADD_POOL(B, .units = 2);
	SET_LIMIT(6);
	ASSERT_DOES(B, EVICT, .tier = BERTH_TIER_HOST);
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_EQ(0, A->reply.info.ram_bytes);
	ASSERT_TAKES_TURN(B, 0);
}

TEST(a_partial_eviction_takes_the_cheapest_chunks_first)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = BERTH_CPU(0), .chunk_size = UNIT);
	struct tenant victim = { 0 }, other = { 0 };

	ASSERT_OK(berth_pool_create(&opts, &victim.pool) ?: berth_pool_create(&opts, &other.pool));
	ASSERT_OK(berth_pool_set_evict_opts(
		victim.pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO | BERTH_EVICT_PARTIAL)));
	ASSERT_OK(tenant_add(&victim, 3, UNIT) ?: tenant_add(&victim, 1, UNIT / 4));
	ASSERT_OK(berth_seal(victim.blocks[1]) ?: berth_save(victim.pool, NULL, NULL));
	ASSERT_EQ(UNIT, evict_info(victim.pool).copied_bytes);
	ASSERT_EQ(4 * UNIT, node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).evictable_bytes);

	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 4 * UNIT));
	ASSERT_OK(tenant_add(&other, 1, 2 * UNIT));
	ASSERT_EQ(UNIT + UNIT / 4, evict_info(victim.pool).copied_bytes);
	ASSERT_EQ(2 * UNIT, node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).evictable_bytes);
	ASSERT_OK(tenant_destroy(&other) ?: berth_pool_pin(victim.pool) ?: tenant_check(&victim));
	ASSERT_OK(tenant_destroy(&victim));
}

TEST_HARNESS_MAIN
