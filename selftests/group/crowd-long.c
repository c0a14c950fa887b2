// SPDX-License-Identifier: MIT
/* The crowd at full length. */
#define ON_EVERY_BACKEND
#include "selftests/group/crowd.h"
#include "selftests/group/fixture.h"

TEST_F_TIMEOUT(group, eight_take_1000_turns_in_the_room_of_two, 600)
{
	struct crowd_plan plan = { variant->node, variant->memory,
				   .chunks = 2,	  .block_size = 300 * KiB + 1,
				   .turns = 1000, .long_stops = 1 };

	ASSERT_EQ(0, crowd_run(&plan));
}

TEST_HARNESS_MAIN
