// SPDX-License-Identifier: MIT
/* amd0 and hip0 are one GPU. This runs AMD's own HIP runtime on the KFD model. */
#include <limits.h>

#include "selftests/group/fixture.h"

#define ON(where) .node = (where), .memory = BERTH_MEMORY_DEVICE

TEST_F(group, both_kinds_of_node_share_a_gpus_limit)
{
	char setting[PATH_MAX];

	snprintf(setting, sizeof(setting), "PUPPET_LOADS=%s/rocm/lib/libamdhip64.so.6",
		 getenv("BERTH_CLIENTS") ?: "");
	if (access(strchr(setting, '=') + 1, R_OK))
		SKIP(return, "no HIP runtime; scripts/check --full installs it with micromamba");
	ASSERT_OK(berth_group_set_limit(NULL, BERTH_AMD(0), BERTH_MEMORY_DEVICE, UNIT));
	puppet_start(A, NULL);
	puppet_start(B, setting);
	ASSERT_DOES(A, CREATE, ON(BERTH_AMD(0)), .units = 1);
	ASSERT_DOES(B, CREATE, ON(BERTH_HIP(1)), .pool = 2, .units = 1);
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_DOES(B, CREATE, ON(BERTH_HIP(0)), .units = 1);
	ASSERT_STATE(EVICTED, A, 0);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_TAKES_TURN(B, 0);

	/* So they do within one member. */
	ASSERT_DOES(B, CREATE, ON(BERTH_AMD(0)), .pool = 1, .units = 1);
	ASSERT_STATE(EVICTED, B, 0);
	ASSERT_TAKES_TURN(B, 0);
	ASSERT_STATE(EVICTED, B, 1);
	ASSERT_OK(berth_group_set_limit(NULL, BERTH_AMD(0), BERTH_MEMORY_DEVICE, 0));
}

TEST_HARNESS_MAIN
