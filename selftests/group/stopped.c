// SPDX-License-Identifier: MIT
/* Members that are killed or stopped while others wait. A stop takes two seconds to be noticed. */
#include "selftests/group/fixture.h"

TEST_F(group, a_killed_waiter_leaves_the_queue_and_a_killed_holder_the_room)
{
	SET_LIMIT(1);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_EVICTED(C, 0, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(B, 0);
	ASSERT_QUEUES(C, 0);
	puppet_kill(B);
	puppet_kill(A);
	ASSERT_RESULT(0, C);
	ASSERT_DOES(C, CHECK);
}

TEST_F(group, a_stopped_member_is_named_and_holds_up_only_those_who_need_its_room)
{
	struct puppet *holder = A, *waiter = B, *large = C, *small = D;
	struct census census;

	SET_LIMIT(2);
	ADD_EVICTED(waiter, 0, .units = 2);
	ADD_EVICTED(large, 0, .units = 2);
	ADD_EVICTED(small, 0, .units = 1);
	ADD_POOL(holder, .units = 1);
	ASSERT_DOES(holder, PIN);
	ASSERT_QUEUES(waiter, 0);
	ASSERT_QUEUES(large, 0);
	ASSERT_TRUE(stop_process(waiter->pid));
	ASSERT_TRUE(stop_process(holder->pid));

	/* It passes a waiter that is stopped, and one that needs the stopped holder's room. */
	ASSERT_TAKES_TURN(small, 0);
	ASSERT_GETS(-ENOMEM, small, GROW, .units = 1);
	ASSERT_SAID(small, silence_of(holder));
	ASSERT_FAILS(-ETIMEDOUT, berth_group_evict(NULL, holder->pid, NULL, BERTH_TIER_AUTO),
		     silence_of(holder));
	census = take_census();
	ASSERT_EQ(4, census.members);
	ASSERT_GE(census.silent, 2);
	ASSERT_EQ(2 * UNIT, census.held_bytes);

	/* All that was asked of it meanwhile does it no harm. */
	puppet_kill(waiter);
	ASSERT_EQ(0, kill(holder->pid, SIGCONT));
	ASSERT_DOES(holder, UNPIN);
	ASSERT_RESULT(0, large);
	ASSERT_DOES(large, CHECK);
	ASSERT_DOES(large, UNPIN);
	ASSERT_TAKES_TURN(holder, 0);
}

TEST_HARNESS_MAIN
