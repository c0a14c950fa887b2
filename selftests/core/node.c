// SPDX-License-Identifier: MIT
/* Node names. */
#include "selftests/lib/harness.h"

TEST(names_round_trip)
{
	static const struct {
		const char *name;
		int node;
	} cases[] = {
		{ "cpu0", BERTH_CPU(0) },   { "cpu73", BERTH_CPU(73) },
		{ "amd63", BERTH_AMD(63) }, { "cuda1", BERTH_CUDA(1) },
		{ "hip2", BERTH_HIP(2) },   { "cuda16777215", BERTH_CUDA(0xffffff) },
	};
	char name[BERTH_NODE_NAME_MAX];
	int node;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_OK(berth_node_parse(cases[i].name, &node));
		ASSERT_EQ(cases[i].node, node);
		ASSERT_OK(berth_node_name(node, name, sizeof(name)));
		ASSERT_STREQ(cases[i].name, name);
	}
}

TEST(bad_names_are_refused)
{
	static const char *const bad[] = { "",
					   "0",
					   "cpu",
					   "gpu0",
					   "cpu-1",
					   "cpu 1",
					   "cpu0x1",
					   "cpu+1",
					   "amd1 ",
					   "cpu16777216",
					   "cpu99999999999999999999999" };
	int node = 7;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		ASSERT_FAILS(-EINVAL, berth_node_parse(bad[i], &node), "write cpu0");
	ASSERT_EQ(7, node);
}

TEST(a_bare_number_has_no_name)
{
	char name[BERTH_NODE_NAME_MAX];

	ASSERT_FAILS(-EINVAL, berth_node_name(3, name, sizeof(name)), "BERTH_CPU(n)");
	ASSERT_FAILS(-ERANGE, berth_node_name(BERTH_AMD(10), name, 5), "BERTH_NODE_NAME_MAX");
}

TEST_HARNESS_MAIN
