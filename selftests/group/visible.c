// SPDX-License-Identifier: MIT
/* Members that number the GPUs differently agree on which is which. */
#define ON_EVERY_BACKEND
#include "selftests/group/fixture.h"

TEST_F(group, a_limit_follows_the_gpu_and_not_its_number)
{
	bool amd = BERTH_NODE_KIND(variant->node) == BERTH_KIND_AMD;
	int first = variant->node, second = first + 1;
	enum berth_memory memory = variant->memory;

	if (find_peer(first, BERTH_MEMORY_HOST) != second)
		SKIP(return, "there is no second GPU");
	SET_LIMIT(1);
	puppet_start(B, amd ? "ROCR_VISIBLE_DEVICES=1,0" : "CUDA_VISIBLE_DEVICES=1,0");
	ADD_POOL(A, .units = 1);

	ASSERT_DOES(B, CREATE, .node = first, .memory = memory, .units = 2);
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_DOES(B, CREATE, .pool = 1, .node = second, .memory = memory, .units = 1);
	ASSERT_STATE(EVICTED, A, 0);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_STATE(RESIDENT, B, 0);
	ASSERT_STATE(EVICTED, B, 1);
}

TEST_HARNESS_MAIN
