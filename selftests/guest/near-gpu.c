// SPDX-License-Identifier: MIT
/*
 * In the "tiers" guest. On the KFD model of mi210x8, amd0-3 hang from node 0
 * and amd4-7 from node 1. The CUDA model is set to hang from node 4, which has
 * no CPUs, and to refuse host memory there (nccl#2190), so that Berth places it.
 */
#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

#define SIZE (8 * MiB)
#define MARK 0xb7

FIXTURE(gpu)
{
	struct placed block;
};

FIXTURE_VARIANT(gpu)
{
	int node, near, far;
};

FIXTURE_VARIANT_ADD(gpu, amd1){ BERTH_AMD(1), 0, 1 };
FIXTURE_VARIANT_ADD(gpu, amd6){ BERTH_AMD(6), 1, 0 };
FIXTURE_VARIANT_ADD(gpu, cuda0){ BERTH_CUDA(0), 4, 0 };

/* From the far side, so that first touch would get it wrong. */
FIXTURE_SETUP(gpu)
{
	ASSERT_EQ(0, run_on_cpu(variant->far));
}

FIXTURE_TEARDOWN(gpu)
{
	if (self->block.pool)
		EXPECT_EQ(0, berth_pool_destroy(self->block.pool));
}

static size_t marked_in(const unsigned char *start, const unsigned char *end, int id)
{
	size_t page = getpagesize(), bytes = 0;

	for (const unsigned char *at = start; at < end; at += page) {
		if (bytes_on(at, page, id) && *at == MARK && !memcmp(at, at + 1, page - 1))
			bytes += page;
	}
	return bytes;
}

/* A backup's address is not told, so its pages are found by their contents. */
static size_t marked_on(int id)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[4352], *rest;
	size_t bytes = 0;

	while (maps && fgets(line, sizeof(line), maps)) {
		const void *start = (void *)strtoul(line, &rest, 16);
		const void *end = (void *)strtoul(rest + 1, &rest, 16);

		if (!strncmp(rest, " rw-p", strlen(" rw-p")))
			bytes += marked_in(start, end, id);
	}
	if (maps)
		fclose(maps);
	return bytes;
}

TEST_F(gpu, host_memory_is_on_its_node)
{
	int near;

	ASSERT_OK(berth_node_near(variant->node, &near));
	ASSERT_EQ(BERTH_CPU(variant->near), near);
	ASSERT_OK(placed_alloc(&self->block, variant->node, 0, NULL, SIZE));
	placed_touch(&self->block);
	ASSERT_EQ(SIZE, placed_on(&self->block, variant->near));
}

TEST_F(gpu, stands_for_its_node_in_a_placement)
{
	ASSERT_OK(placed_alloc(&self->block, 0, BERTH_POOL_STRICT,
			       PLACEMENT(BERTH_POLICY_BIND, NODES(variant->node)), SIZE));
	ASSERT_EQ(SIZE, placed_on(&self->block, variant->near));
}

/* The source is marked too, but was counted before. CUDA's driver does its own staging. */
TEST_F(gpu, staging_is_on_its_node)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = variant->node };
	static char source[MiB / 4] __attribute__((aligned(4096)));
	struct placed *block = &self->block;
	size_t near, far;

	ASSERT_OK(berth_pool_create(&opts, &block->pool));
	ASSERT_OK(berth_alloc(block->pool, SIZE, 0, &block->ptr));
	memset(source, MARK, sizeof(source));
	near = marked_on(variant->near);
	far = marked_on(variant->far);
	ASSERT_OK(berth_copy(block->ptr, source, sizeof(source)));
	ASSERT_GE(marked_on(variant->near), near + sizeof(source));
	ASSERT_EQ(far, marked_on(variant->far));
}

TEST_F(gpu, a_backup_lands_on_its_node)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = variant->node };
	struct placed *block = &self->block;
	size_t near, far;

	ASSERT_OK(berth_pool_create(&opts, &block->pool));
	ASSERT_OK(berth_alloc(block->pool, SIZE, 0, &block->ptr));
	ASSERT_OK(berth_fill(block->ptr, MARK, SIZE));
	near = marked_on(variant->near);
	far = marked_on(variant->far);
	ASSERT_OK(berth_pool_evict(block->pool, BERTH_TIER_HOST));
	ASSERT_GE(marked_on(variant->near), near + SIZE);
	/* A model's own bounce buffers hold the mark too. */
	ASSERT_LT(marked_on(variant->far), far + MiB);
	ASSERT_OK(berth_pool_restore(block->pool));
	ASSERT_OK(bytes_check(block->ptr, SIZE, MARK));
	ASSERT_FAILS(-EOPNOTSUPP, placed_report(block), "GPU's own");
}

TEST_HARNESS_MAIN
