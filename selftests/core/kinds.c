// SPDX-License-Identifier: MIT
/*
 * What each known back end can do. The common tests ask for these capabilities and
 * follow the answer, so this is where a wrong answer fails.
 */
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

FIXTURE(kind){};

FIXTURE_VARIANT(kind)
{
	int node;
	bool streams, host_addresses, read_only, executable;
	const char *remedy; /* What a refusal of buffers or exports must name. */
};

FIXTURE_VARIANT_ADD(kind, cpu){ BERTH_CPU(0), false, true, true, true };
FIXTURE_VARIANT_ADD(kind, amd){ BERTH_AMD(0), false, true, true, true, "Linux" };
FIXTURE_VARIANT_ADD(kind, cuda){ BERTH_CUDA(0), true, false, true, false };
FIXTURE_VARIANT_ADD(kind, hip){ BERTH_HIP(0), true, false, false, false };

FIXTURE_SETUP(kind)
{
	REQUIRE_NODE(variant->node);
}

FIXTURE_TEARDOWN(kind)
{
}

TEST_F(kind, can_do_what_its_driver_can)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = variant->node };
	uint64_t caps = caps_of(&opts);

	ASSERT_EQ(variant->streams, !!(caps & BERTH_CAP_STREAMS));
	ASSERT_EQ(variant->host_addresses, takes_host_addresses(variant->node));
	ASSERT_EQ(variant->executable, has_executable(variant->node));
	if (caps & BERTH_CAP_VM)
		ASSERT_EQ(variant->read_only, has_read_only(variant->node));
}

TEST_F(kind, shares_memory_or_names_the_remedy)
{
	struct berth_pool_opts opts = { sizeof(opts), .node = variant->node };
	struct berth_buffer_opts buffer_opts = { sizeof(buffer_opts), variant->node };
	bool able = caps_of(&opts) & BERTH_CAP_VM;
	struct berth_buffer *buffer;
	struct berth_pool *pool;

	opts.flags = BERTH_POOL_EXPORTABLE;
	if (able || !variant->remedy) {
		ASSERT_TRUE(caps_of(&opts) & BERTH_CAP_EXPORT);
		return;
	}
	ASSERT_FAILS(-EOPNOTSUPP, berth_pool_create(&opts, &pool), variant->remedy);
	ASSERT_FAILS(-EOPNOTSUPP, berth_buffer_create(&buffer_opts, 2 * MiB, &buffer),
		     variant->remedy);
	ASSERT_FAILS(-EOPNOTSUPP, berth_buffer_import(variant->node, 0, 2 * MiB, &buffer),
		     variant->remedy);
}

TEST_HARNESS_MAIN
