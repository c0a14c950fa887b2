// SPDX-License-Identifier: MIT
/* The mixed crowd at full length, on host memory. */
#include "selftests/group/crowd.h"
#include "selftests/group/fixture.h"

TEST_F_TIMEOUT(group, eight_of_random_sizes_load_allocate_and_take_10000_turns, 1200)
{
	struct crowd_plan plan = { variant->node,	    variant->memory, .chunks = 3,
				   .block_size = 100 * KiB, .mixed = true,   .turns = 10000,
				   .long_stops = 2 };

	ASSERT_EQ(0, crowd_run(&plan));
}

TEST_HARNESS_MAIN
