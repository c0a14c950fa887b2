// SPDX-License-Identifier: MIT
/* Members share a limit and evict each other, on each back end. */
#define ON_EVERY_BACKEND
#include "selftests/group/fixture.h"

TEST_F(group, two_members_take_turns_in_the_room_of_one)
{
	SET_LIMIT(2);
	ADD_POOL(A, .units = 2);
	ADD_POOL(B, .units = 2);
	for (int turn = 0; turn < 4; turn++) {
		struct puppet *next = turn % 2 ? B : A, *other = turn % 2 ? A : B;
		struct census census;

		ASSERT_STATE(EVICTED, next, 0);
		ASSERT_DOES(next, PIN);
		ASSERT_DOES(next, CHECK);
		ASSERT_STATE(EVICTED, other, 0);
		census = take_census();
		ASSERT_EQ(2 * UNIT, variant->memory == BERTH_MEMORY_DEVICE ? census.gpu_bytes :
									     census.held_bytes);
		ASSERT_DOES(next, UNPIN);
	}
}

TEST_F(group, victims_go_by_priority_and_then_by_oldest_unpin)
{
	SET_LIMIT(4);
	ADD_POOL(A, .units = 1, .priority = 1);
	ADD_POOL(B, .units = 1);
	ADD_POOL(C, .units = 1);
	ADD_POOL(A, .pool = 1, .units = 1);
	ASSERT_TAKES_TURN(B, 0);

	/* The needy member's own pool gets no favour, and no less. */
	ADD_POOL(A, .pool = 2, .units = 1, .manual = true);
	ASSERT_STATE(EVICTED, C, 0);
	ASSERT_STATE(RESIDENT, A, 1);
	ASSERT_DOES(A, GROW, .pool = 2, .units = 1);
	ASSERT_STATE(EVICTED, A, 1);
	ASSERT_STATE(RESIDENT, B, 0);
	ASSERT_DOES(A, GROW, .pool = 2, .units = 1);
	ASSERT_STATE(EVICTED, B, 0);
	ASSERT_STATE(RESIDENT, A, 0);
}

TEST_F(group, a_pool_that_is_pinned_or_did_not_opt_in_stays)
{
	SET_LIMIT(3);
	ADD_EVICTED(C, 0, .units = 2);
	ADD_POOL(A, .units = 1, .manual = true);
	ADD_POOL(B, .units = 1);
	ADD_POOL(B, .pool = 1, .units = 1);
	ASSERT_DOES(B, PIN);

	ASSERT_GETS(-ENOMEM, C, PIN);
	ASSERT_SAID(C, "the limit of group \"" GROUP "\"");
	ASSERT_SAID(C, name_of(A));
	ASSERT_SAID(C, name_of(B));
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_STATE(RESIDENT, B, 0);
	/* Evicting this one would not have been enough. */
	ASSERT_STATE(RESIDENT, B, 1);

	ASSERT_DOES(B, UNPIN);
	ASSERT_TAKES_TURN(C, 0);
	ASSERT_STATE(RESIDENT, A, 0);
}

TEST_F(group, a_refusing_callback_passes_the_turn_to_the_next_victim)
{
	SET_LIMIT(2);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .units = 1, .quiesce = QUIESCE_REFUSES);
	ADD_POOL(A, .pool = 1, .units = 1);
	ASSERT_DOES(B, PIN);
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_STATE(EVICTED, A, 1);
	ASSERT_GETS(-ENOMEM, B, GROW, .units = 1);
	ASSERT_DOES(A, CHECK);
}

TEST_F(group, a_killed_member_gives_up_its_claims)
{
	SET_LIMIT(2);
	ADD_EVICTED(B, 0, .units = 2);
	ADD_POOL(A, .units = 2, .quiesce = QUIESCE_DIES);
	/* It dies in the middle of the eviction that B asked for. */
	ASSERT_DOES(B, PIN);
	ASSERT_EQ(-SIGKILL, puppet_end(A));
	ASSERT_DOES(B, CHECK);

	ADD_POOL(A, .units = 0);
	ASSERT_GETS(-ENOMEM, A, GROW, .units = 2);
	puppet_kill(B);
	ASSERT_DOES(A, GROW, .units = 2);
	ASSERT_EQ(1, take_census().members);
}

TEST_F(group, with_no_limit_a_refusal_by_the_driver_finds_room)
{
	if (!self->model)
		SKIP(return, "there is no modelled driver to fill");
	ADD_EVICTED(B, 0, .units = 4);
	ADD_POOL(C, .units = 1);
	ASSERT_DOES(C, PIN);
	ADD_POOL(A, .units = 4);
	self->model->rival(0, UNIT / 2);

	ASSERT_DOES(B, PIN);
	ASSERT_DOES(B, CHECK);
	ASSERT_STATE(EVICTED, A, 0);
	ASSERT_GETS(-ETIMEDOUT, A, PIN_WAIT, .timeout_ms = 0);
	ASSERT_DOES(B, UNPIN);
	ASSERT_TAKES_TURN(A, 0);
	/* An allocation looks for room too. */
	ASSERT_DOES(C, GROW, .units = 2);
	ASSERT_STATE(EVICTED, A, 0);
	self->model->rival(0, UINT64_MAX);
}

TEST_F(group, a_member_keeps_to_its_own_limit_without_evicting_others)
{
	SET_LIMIT(2);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_DOES(B, SET_LIMIT, .node = variant->node, .memory = variant->memory, .units = 1);
	ASSERT_GETS(-ENOMEM, B, GROW, .units = 1);
	ASSERT_STATE(RESIDENT, A, 0);
}

TEST_F(group, a_visitor_sees_and_steers_the_pools)
{
	BERTH_OPTS(berth_group_device_info, device);
	BERTH_OPTS(berth_group_pool_info, pool);
	struct berth_group_snapshot *snapshot;

	SET_LIMIT(8);
	ADD_POOL(A, .name = "weights", .units = 2, .priority = 3);
	ADD_POOL(A, .name = "scratch", .pool = 1, .units = 1, .manual = true);
	ASSERT_OK(berth_group_evict(NULL, A->pid, NULL, BERTH_TIER_DISK));

	ASSERT_OK(berth_group_snapshot_open(NULL, &snapshot));
	ASSERT_OK(berth_group_snapshot_pool(snapshot, 0, &pool));
	ASSERT_STREQ("weights", pool.name);
	ASSERT_EQ(A->pid, pool.pid);
	ASSERT_EQ(variant->node, pool.node);
	ASSERT_EQ(BERTH_STATE_EVICTED, pool.state);
	ASSERT_EQ(3, pool.priority);
	ASSERT_EQ(0, pool.held_bytes);
	ASSERT_EQ(2 * UNIT, pool.disk_bytes);
	ASSERT_EQ(1, pool.evictions);
	ASSERT_OK(berth_group_snapshot_pool(snapshot, 1, &pool));
	ASSERT_EQ(UNIT, pool.held_bytes);
	ASSERT_EQ(-ENOENT, berth_group_snapshot_pool(snapshot, 2, &pool));
	ASSERT_OK(berth_group_snapshot_device(snapshot, 0, &device));
	ASSERT_STREQ(pool.device, device.device);
	ASSERT_EQ(8 * UNIT, device.limit);
	ASSERT_EQ(UNIT, device.held_bytes);
	berth_group_snapshot_close(snapshot);

	ASSERT_OK(berth_group_restore(NULL, A->pid, "weights"));
	ASSERT_DOES(A, CHECK);
	ASSERT_DOES(A, PIN);
	ASSERT_FAILS(-EBUSY, berth_group_evict(NULL, A->pid, "weights", BERTH_TIER_AUTO), "pinned");
	ASSERT_FAILS(-EPERM, berth_group_evict(NULL, A->pid, "scratch", BERTH_TIER_AUTO),
		     "lacks BERTH_EVICT_AUTO");
	ASSERT_FAILS(-ENOENT, berth_group_restore(NULL, A->pid, "other"), "no pool \"other\"");
	ASSERT_FAILS(-ESRCH, berth_group_restore(NULL, getpid(), NULL), "is not in group");
}

TEST_F(group, a_sleep_asks_a_pinned_pool_and_may_be_denied_a_discard)
{
	ADD_POOL(A, .units = 1, .wanted = WANTED_UNPINS, .flags = BERTH_EVICT_NO_DISCARD);
	ASSERT_DOES(A, PIN);
	ASSERT_FAILS(-EPERM, berth_group_evict(NULL, A->pid, NULL, BERTH_TIER_DISCARD),
		     "needs its contents");
	ASSERT_OK(berth_group_evict(NULL, A->pid, NULL, BERTH_TIER_AUTO));
	ASSERT_STATE(EVICTED, A, 0);
	ASSERT_EQ(BERTH_WANT_SLEEP, A->reply.want.flags);
	ASSERT_TAKES_TURN(A, 0);
}

TEST_HARNESS_MAIN
