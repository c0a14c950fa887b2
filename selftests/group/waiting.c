// SPDX-License-Identifier: MIT
/* berth_pool_pin_wait(), among processes and among the threads of one that is in no group. */
#include "selftests/group/fixture.h"

FIXTURE_VARIANT_ADD(group, threads){ BERTH_CPU(0), BERTH_MEMORY_HOST, .in_threads = true };

TEST_F(group, a_wait_ends_when_room_comes_or_time_is_up)
{
	SET_LIMIT(1);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .name = "holder", .units = 1);
	ASSERT_DOES(A, PIN);

	ASSERT_GETS(-EINVAL, B, PIN_WAIT, .timeout_ms = -2);
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 0);
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 30);
	ASSERT_GE(B->reply.seconds, 0.03);
	ASSERT_SAID(B, self->in_threads ? "holder" : name_of(A));
	ASSERT_EQ(0, B->reply.info.pins);

	ASSERT_QUEUES(B, 0);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
	ASSERT_EQ(1, B->reply.info.pins);
	ASSERT_DOES(B, CHECK);

	ASSERT_QUEUES(A, 0);
	SET_LIMIT(2);
	ASSERT_RESULT(0, A);
}

TEST_F(group, a_pool_that_can_never_fit_does_not_wait)
{
	ADD_EVICTED(A, 0, .units = 2);
	SET_LIMIT(1);
	ASSERT_GETS(-ENOMEM, A, PIN_WAIT, .timeout_ms = -1);
}

TEST_F(group, waiters_are_served_in_order)
{
	struct puppet *waiters[] = { D, B, E, C }, *holder = A;

	SET_LIMIT(1);
	for (int i = 1; i < PUPPETS; i++)
		ADD_EVICTED(&self->puppets[i], 0, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		ASSERT_QUEUES(waiters[i], 0);

	/* One that was served out of turn would keep the room, and this would not end. */
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		ASSERT_DOES(holder, UNPIN);
		holder = waiters[i];
		ASSERT_RESULT(0, holder);
		for (size_t later = i + 1; later < ARRAY_SIZE(waiters); later++)
			ASSERT_FALSE(puppet_has_result(waiters[later]));
	}
}

/* A and B could overlap their pins for ever, and never leave all the room free. */
TEST_F(group, a_large_waiter_is_not_starved)
{
	SET_LIMIT(2);
	ADD_EVICTED(C, 0, .units = 2);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(C, 0);

	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 0);
	ASSERT_SAID(B, "behind others");
	ASSERT_QUEUES(B, 0);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, C);
	ASSERT_FALSE(puppet_has_result(B));
	ASSERT_DOES(C, CHECK);
	ASSERT_DOES(C, UNPIN);
	ASSERT_RESULT(0, B);
}

TEST_F(group, a_waiter_that_times_out_leaves_the_queue)
{
	SET_LIMIT(2);
	ADD_EVICTED(C, 0, .units = 2);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_GETS(-ETIMEDOUT, C, PIN_WAIT, .timeout_ms = 20);
	ASSERT_DOES(B, PIN_WAIT, .timeout_ms = 0);
}

/* The waiter ahead needs A's pin to end, so A must not wait behind it. */
TEST_F(group, a_thread_that_holds_a_pin_goes_out_of_turn)
{
	SET_LIMIT(2);
	ADD_EVICTED(B, 0, .units = 2);
	ADD_EVICTED(A, 1, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(B, 0);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_TAKES_TURN(A, 1);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
}

TEST_F(group, two_that_are_half_resident_both_get_a_turn)
{
	ADD_POOL(A, .units = 2);
	ADD_POOL(B, .units = 2);
	for (int round = 0; round < 5; round++) {
		SET_LIMIT(0);
		ASSERT_TAKES_TURN(A, 0);
		ASSERT_TAKES_TURN(B, 0);
		ASSERT_DOES(A, EVICT, .units = 1);
		ASSERT_DOES(B, EVICT, .units = 1);
		ASSERT_EQ(BERTH_STATE_PARTIAL, B->reply.info.state);
		SET_LIMIT(2);

		SEND(A, PIN_WAIT, .timeout_ms = -1);
		SEND(B, PIN_WAIT, .timeout_ms = -1);
		for (int i = 0; i < 2; i++) {
			SEND(&self->puppets[i], CHECK);
			SEND(&self->puppets[i], UNPIN);
		}
		for (int i = 0; i < 3; i++) {
			ASSERT_RESULT(0, A);
			ASSERT_RESULT(0, B);
		}
	}
}

TEST_F(group, of_two_that_have_pinned_half_each_the_later_gives_up)
{
	SET_LIMIT(2);
	ADD_EVICTED(A, 1, .units = 1);
	ADD_EVICTED(B, 1, .units = 1);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_DOES(B, PIN);

	ASSERT_QUEUES(A, 1);
	ASSERT_GETS(-EDEADLK, B, PIN_WAIT, .pool = 1, .timeout_ms = -1);
	ASSERT_SAID(B, "unpin first");
	ASSERT_DOES(B, UNPIN);
	ASSERT_RESULT(0, A);
	ASSERT_DOES(A, CHECK, .pool = 1);
}

TEST_HARNESS_MAIN
