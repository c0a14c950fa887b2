// SPDX-License-Identifier: MIT
/* A short run of the crowd, for every check. */
#define ON_EVERY_BACKEND
#include "selftests/group/crowd.h"
#include "selftests/group/fixture.h"

TEST_F_TIMEOUT(group, eight_take_100_turns_in_the_room_of_two, 600)
{
	struct crowd_plan plan = { variant->node, variant->memory, .chunks = 2,
				   .block_size = 300 * KiB + 1, .turns = 100 };

	ASSERT_EQ(0, crowd_run(&plan));
}

TEST_F_TIMEOUT(group, eight_of_random_sizes_load_allocate_and_take_100_turns, 600)
{
	struct crowd_plan plan = { variant->node,	    variant->memory, .chunks = 3,
				   .block_size = 100 * KiB, .mixed = true,   .turns = 100 };

	ASSERT_EQ(0, crowd_run(&plan));
}

TEST_HARNESS_MAIN
