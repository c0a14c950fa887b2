// SPDX-License-Identifier: MIT
/* Room for memory that is not Berth's, and room that programs outside the group hold. */
#define ON_EVERY_BACKEND
#include "selftests/group/fixture.h"

#define REQUIRE_DRIVER()                                                     \
	do {                                                                 \
		if (!self->model || variant->memory != BERTH_MEMORY_DEVICE)  \
			SKIP(return, "there is no modelled driver to fill"); \
	} while (0)

static uint64_t driver_free(int node)
{
	uint64_t unused, total;

	if (berth_node_available(node, &unused, &total))
		abort();
	return unused;
}

TEST_F(group, room_that_is_there_or_can_never_be_evicts_nobody)
{
	SET_LIMIT(1);
	ADD_POOL(A, .units = 1);
	puppet_start(B, NULL);
	ASSERT_DOES(B, MAKE_ROOM, .node = variant->node, .units = 4);
	ASSERT_GETS(-ENOMEM, B, MAKE_ROOM, .node = variant->node, .units = INT32_MAX,
		    .timeout_ms = -1);
	/* A GPU's host memory holds none of the room that was asked for. */
	if (variant->node == BERTH_CPU(0) || variant->memory == BERTH_MEMORY_DEVICE)
		ASSERT_SAID(B, name_of(A));
	ASSERT_GETS(-EINVAL, B, MAKE_ROOM, .node = variant->node, .timeout_ms = -2);
	ASSERT_GETS(-EINVAL, B, MAKE_ROOM, .node = 0);
	ASSERT_STATE(RESIDENT, A, 0);
}

TEST_F(group, making_room_evicts_until_the_driver_has_enough)
{
	REQUIRE_DRIVER();
	ADD_POOL(A, .units = 8, .flags = BERTH_EVICT_PARTIAL);
	ADD_POOL(B, .units = 0);
	ASSERT_DOES(A, PIN);
	driver_free(variant->node);
	self->model->rival(0, UNIT);

	ASSERT_GETS(-ETIMEDOUT, B, MAKE_ROOM, .node = variant->node, .units = 4);
	ASSERT_SAID(B, name_of(A));
	ASSERT_WAITS(B, MAKE_ROOM, .node = variant->node, .units = 4, .timeout_ms = -1);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
	ASSERT_GE(driver_free(variant->node), 4 * UNIT);
	ASSERT_STATE(PARTIAL, A, 0);
	ASSERT_LE(A->reply.info.absent_bytes, 4 * UNIT);
	self->model->rival(0, UINT64_MAX);
	ASSERT_TAKES_TURN(A, 0);
}

TEST_F(group, a_waiter_notices_room_that_another_program_frees)
{
	REQUIRE_DRIVER();
	ADD_POOL(A, .units = 1, .wait_ms = -1);
	self->model->rival(0, 0);
	ASSERT_WAITS(A, ALLOC, .units = 4);
	self->model->rival(0, UINT64_MAX);
	ASSERT_RESULT(0, A);
}

/* Else A, which has given way and waits again at once, would take the room back. */
TEST_F(group, room_that_was_made_for_an_allocation_is_kept_for_it)
{
	SET_LIMIT(4);
	ADD_POOL(A, .units = 4, .flags = BERTH_EVICT_PARTIAL);
	ADD_POOL(B, .units = 0);
	ASSERT_DOES(A, PIN);
	ASSERT_WAITS(B, PIN_WITH_ROOM, .units = 2, .timeout_ms = -1);
	ASSERT_DOES(A, UNPIN);
	SEND(A, PIN_WAIT, .timeout_ms = -1);
	SEND(B, ALLOC, .units = 2);
	ASSERT_RESULT(0, B);
	ASSERT_RESULT(0, B);
	ASSERT_DOES(B, UNPIN);
	ASSERT_RESULT(0, A);
	ASSERT_DOES(A, CHECK);
}

TEST_HARNESS_MAIN
