// SPDX-License-Identifier: MIT
/* A waiter for a GPU that holds a pin on host memory. */
#define ON_EVERY_BACKEND
#include "selftests/group/fixture.h"

TEST_F(group, a_pin_on_another_device_lets_a_waiter_pass_only_after_a_while)
{
	SET_LIMIT(2);
	ADD_EVICTED(C, 0, .units = 2);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_DOES(B, CREATE, .pool = 1, .node = BERTH_CPU(0), .units = 1);
	ASSERT_DOES(B, PIN, .pool = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(C, 0);

	ASSERT_DOES(B, PIN_WAIT, .timeout_ms = -1);
	ASSERT_GE(B->reply.seconds, 1.0);
	ASSERT_DOES(B, UNPIN);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, C);
}

TEST_HARNESS_MAIN
