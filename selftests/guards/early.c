// SPDX-License-Identifier: MIT
/* The library works before its own constructor has run, as when another library's calls it. */
#include "selftests/lib/harness.h"

static struct berth_pool *pool;
static void *small, *large;
static int result = 1;
static char cause[1024], refusal[1024];

static int use_library(void)
{
	int node, ret;

	berth_node_parse("no such node", &node);
	snprintf(refusal, sizeof(refusal), "%s", berth_last_error());
	ret = berth_pool_create(NULL, &pool)		  ?:
		      berth_alloc(pool, 20000, 0, &small) ?:
							    berth_alloc(pool, MiB, 0, &large);
	ret = ret ?: pattern_write(small, 20000, 1) ?: pattern_write(large, MiB, 2);
	return ret ?: berth_pool_evict(pool, BERTH_TIER_HOST) ?: berth_pool_restore(pool);
}

static void run_first(int argc, char **argv, char **environment)
{
	result = use_library();
	snprintf(cause, sizeof(cause), "%s", berth_last_error());
}

/* The dynamic linker runs these before the constructors of any library. */
static void (*const first)(int, char **, char **)
	__attribute__((used, section(".preinit_array"))) = run_first;

TEST(a_call_before_all_constructors_works)
{
	ASSERT_EQ(0, result) TH_LOG("%s", cause);
	ASSERT_TRUE(strstr(refusal, "no such node")) TH_LOG("%s", refusal);
	/* This is a child of the process that made the pool. */
	ASSERT_OK(pattern_check(small, 20000, 1) ?: pattern_check(large, MiB, 2));
	ASSERT_OK(berth_pool_validate(pool) ?: berth_pool_destroy(pool));
}

TEST_HARNESS_MAIN
