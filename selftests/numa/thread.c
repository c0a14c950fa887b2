// SPDX-License-Identifier: MIT
/* Placing a thread, and the node lists that name where. */
#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

TEST(each_policy_reaches_the_kernel)
{
	static const int modes[] = {
		[BERTH_POLICY_BIND] = MPOL_BIND,
		[BERTH_POLICY_PREFERRED] = MPOL_PREFERRED,
		[BERTH_POLICY_INTERLEAVE] = MPOL_INTERLEAVE,
	};
	int id = first_allowed();
	bool named;

	REQUIRE_POLICIES();
	for (int policy = BERTH_POLICY_BIND; policy <= BERTH_POLICY_INTERLEAVE; policy++) {
		ASSERT_OK(berth_thread_place(PLACEMENT(policy, NODES(BERTH_CPU(id))),
					     BERTH_THREAD_STRICT));
		ASSERT_EQ(modes[policy], policy_at(NULL, id, &named));
		ASSERT_TRUE(named);
	}
	ASSERT_OK(berth_thread_place(PLACEMENT(BERTH_POLICY_LOCAL), BERTH_THREAD_STRICT));
	ASSERT_EQ(MPOL_LOCAL, policy_at(NULL, id, NULL));
}

TEST(what_only_a_pool_can_have_is_refused)
{
	ASSERT_FAILS(-EINVAL, berth_thread_place(PLACEMENT(.pages = BERTH_PAGES_2M), 0), "pool");
	ASSERT_FAILS(-EINVAL, berth_thread_place(PLACEMENT(.flags = BERTH_PLACE_LOCK), 0), "pool");
	ASSERT_FAILS(-EINVAL, berth_thread_place(NULL, 1 << 8), "0x100");
}

TEST(lists_name_allowed_nodes_and_gpus)
{
	size_t count = 0, allowed = 0;
	int nodes[1024];

	REQUIRE_POLICIES();
	ASSERT_FAILS(-ERANGE, berth_nodes_parse("all", NULL, &count), "room");
	ASSERT_OK(berth_nodes_parse("all", nodes, &count));
	for (int id = first_allowed(); id >= 0; id = next_allowed(id))
		ASSERT_EQ(BERTH_CPU(id), nodes[allowed++]);
	ASSERT_EQ(allowed, count);

	ASSERT_OK(berth_nodes_parse("+0,0-0", nodes, &count));
	ASSERT_EQ(1, count);
	ASSERT_EQ(BERTH_CPU(first_allowed()), nodes[0]);

	count = 2;
	ASSERT_OK(berth_nodes_parse("cuda1,amd3,cuda1", nodes, &count));
	ASSERT_EQ(2, count);
	ASSERT_EQ(BERTH_CUDA(1), nodes[0]);
	ASSERT_EQ(BERTH_AMD(3), nodes[1]);
}

TEST(bad_lists_are_refused)
{
	static const char *const malformed[] = {
		"",
		"all,",
		",0",
		"0-",
		"-1",
		"3-1",
		"0 1",
		"!",
		"+",
		"+!0",
		"0x1",
		"node",
		"!all",
		"!amd0",
		"+amd0",
		"99999999999999999999",
		"alllllllllllllllllllllllllllllllll",
	};
	static const char *const absent[] = { "1023", "0-1023", "cpu1023", "+1023", "!1023" };
	int nodes[4] = { 0 };
	size_t count = ARRAY_SIZE(nodes);

	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
		ASSERT_EQ(-EINVAL, berth_nodes_parse(malformed[i], nodes, &count))
		TH_LOG("%s", malformed[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(absent); i++) {
		ASSERT_EQ(-ENODEV, berth_nodes_parse(absent[i], nodes, &count))
		TH_LOG("%s", absent[i]);
	}
	ASSERT_EQ(-EINVAL, berth_nodes_parse(NULL, nodes, &count));
	ASSERT_EQ(-EINVAL, berth_nodes_parse("all", NULL, &count));
	ASSERT_EQ(-EINVAL, berth_nodes_parse("all", nodes, NULL));
	ASSERT_EQ(ARRAY_SIZE(nodes), count);
	ASSERT_EQ(0, nodes[0]);
}

TEST_HARNESS_MAIN
