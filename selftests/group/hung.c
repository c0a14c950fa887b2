// SPDX-License-Identifier: MIT
/* The slow ways in which a member fails to answer. A hang takes five seconds to be noticed. */
#include "selftests/group/fixture.h"

TEST_F(group, a_hung_member_is_named_passed_over_and_later_asked_again)
{
	SET_LIMIT(2);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_EVICTED(B, 1, .units = 1);
	ADD_POOL(A, .units = 1, .quiesce = QUIESCE_HANGS);
	ADD_POOL(C, .units = 1);

	/* A is first in line. A visitor meets the same hang at the same time. */
	SEND(B, PIN);
	ASSERT_FAILS(-ETIMEDOUT, berth_group_evict(NULL, A->pid, NULL, BERTH_TIER_AUTO),
		     silence_of(A));
	ASSERT_RESULT(0, B);
	ASSERT_STATE(EVICTED, C, 0);
	ASSERT_GETS(-ENOMEM, B, PIN, .pool = 1);
	ASSERT_SAID(B, silence_of(A));

	ASSERT_DOES(A, UNHANG);
	ASSERT_TAKES_TURN(B, 1);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_TAKES_TURN(B, 1);
}

TEST_F(group, a_member_that_is_slow_but_moves_bytes_is_not_hung)
{
	ADD_POOL(A, .units = 1, .quiesce = QUIESCE_WORKS);
	ASSERT_OK(berth_group_evict(NULL, A->pid, NULL, BERTH_TIER_AUTO));
	ASSERT_STATE(EVICTED, A, 0);
}

TEST_F(group, a_timeout_names_the_stopped_holder)
{
	SET_LIMIT(1);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_TRUE(stop_process(A->pid));
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 10);
	ASSERT_SAID(B, silence_of(A));
	ASSERT_EQ(0, kill(A->pid, SIGCONT));
	ASSERT_TAKES_TURN(B, 0);
}

TEST_HARNESS_MAIN
