/* SPDX-License-Identifier: MIT */
/* The kernel's harness, with checks that show Berth's own message. One source of a test has it. */
#ifndef SELFTESTS_LIB_HARNESS_H
#define SELFTESTS_LIB_HARNESS_H

#include <kselftest_harness.h>

#include "lib/driver/kinds.h"
#include "selftests/lib/test.h"

#define ASSERT_OK(call) ASSERT_EQ(0, call) TH_LOG("%s", berth_last_error())
#define EXPECT_OK(call) EXPECT_EQ(0, call) TH_LOG("%s", berth_last_error())

/* @call fails with @err, and the message holds @words. */
#define ASSERT_FAILS(err, call, words)                                                           \
	do {                                                                                     \
		ASSERT_EQ(err, call) TH_LOG("%s", berth_last_error());                           \
		ASSERT_TRUE(strstr(berth_last_error(), words)) TH_LOG("%s", berth_last_error()); \
	} while (0)

/* "amd" is a kind's own memory and "amd_host" its host memory. A setup chooses which of them run. */
#define KIND_VARIANTS(KIND, prefix, name)                                           \
	FIXTURE_VARIANT_ADD(name, prefix){ BERTH_NODE(BERTH_KIND_##KIND, 0),        \
					   BERTH_KIND_##KIND == BERTH_KIND_CPU ?    \
						   BERTH_MEMORY_HOST :              \
						   BERTH_MEMORY_DEVICE };           \
	FIXTURE_VARIANT_ADD(name, prefix##_host){ BERTH_NODE(BERTH_KIND_##KIND, 0), \
						  BERTH_MEMORY_HOST };

/* Gives fixture @name variants for each kind of node, with variant->node and variant->memory. */
#define BACKEND_VARIANTS(name)                  \
	FIXTURE_VARIANT(name)                   \
	{                                       \
		int node;                       \
		enum berth_memory memory;       \
	};                                      \
	FOR_EACH_NODE_KIND(KIND_VARIANTS, name) \
	struct __fixture_metadata

/* First in a FIXTURE_SETUP: skips where the machine lacks @node. */
#define REQUIRE_NODE(node)                                      \
	do {                                                    \
		if (node_usable(node) == -ENODEV)               \
			SKIP(return, "%s", berth_last_error()); \
	} while (0)

/* Options for a pool on the variant's memory; the arguments set further fields. */
#define POOL_OPTS(...)                                                    \
	(&(struct berth_pool_opts){ .sz = sizeof(struct berth_pool_opts), \
				    .node = variant->node,                \
				    .memory = variant->memory,            \
				    __VA_ARGS__ })

#endif
