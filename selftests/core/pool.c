// SPDX-License-Identifier: MIT
/* Pool options, and structs from programs built against older and newer headers. */
#include "selftests/lib/harness.h"

#define OPTS(...) (&(struct berth_pool_opts){ .sz = sizeof(struct berth_pool_opts), __VA_ARGS__ })

static struct berth_pool_info info_of(struct berth_pool *pool)
{
	struct berth_pool_info info = { .sz = sizeof(info) };

	if (berth_pool_info(pool, &info))
		abort();
	return info;
}

TEST(no_options_give_host_memory_nearby)
{
	struct berth_pool_info info;
	struct berth_pool *pool;
	char name[BERTH_NODE_NAME_MAX];

	ASSERT_OK(berth_pool_create(NULL, &pool));
	info = info_of(pool);
	ASSERT_EQ(BERTH_KIND_CPU, BERTH_NODE_KIND(info.node));
	ASSERT_OK(berth_node_name(info.node, name, sizeof(name)));
	ASSERT_STREQ(name, info.name);
	ASSERT_EQ(64, info.alignment);
	ASSERT_EQ(0, info.limit);
	ASSERT_TRUE(info.caps & BERTH_CAP_CPU_ACCESS);
	ASSERT_TRUE(info.caps & BERTH_CAP_EVICT);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(every_memory_type_on_a_cpu_is_host_memory)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct berth_pool *pool;
	char *ptr;

	for (int memory = BERTH_MEMORY_DEVICE; memory <= BERTH_MEMORY_SHARED; memory++) {
		ASSERT_OK(berth_pool_create(OPTS(.memory = memory), &pool));
		ASSERT_OK(berth_alloc(pool, 100, 0, (void **)&ptr));
		ASSERT_FALSE(cpu_faults(ptr, true));
		ASSERT_OK(berth_query(ptr, &info));
		ASSERT_EQ(memory, info.memory);
		ASSERT_OK(berth_pool_destroy(pool));
	}
}

TEST(bad_options_are_refused)
{
	struct berth_pool *untouched = (void *)&untouched, *pool = untouched;
	int absent = BERTH_CPU(4000);
	char name[300] = { 0 };

	memset(name, 'n', sizeof(name) - 1);
	ASSERT_FAILS(-EINVAL, berth_pool_create(NULL, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.node = 1), &pool), "BERTH_CPU");
	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = absent), &pool), "cpu4000");
	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = BERTH_AMD(4000)), &pool), "amd4000");
	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.node = BERTH_CUDA(4000)), &pool), "cuda4000");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.memory = 3), &pool), "memory");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.grain = 9), &pool), "grain");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.flags = 1ULL << 40), &pool), "flags");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.reserved = 1), &pool), "zero");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.name = name), &pool), "shorten");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.chunk_size = MiB), &pool), "2 MiB");
	ASSERT_FAILS(-EINVAL, berth_pool_create(OPTS(.peer_count = 1), &pool), "NULL");
	ASSERT_FAILS(-ENODEV, berth_pool_create(OPTS(.peers = &absent, .peer_count = 1), &pool),
		     "cpu4000");
	ASSERT_EQ(untouched, pool);
}

TEST(shorter_options_get_the_defaults)
{
	struct berth_pool_opts opts;
	struct berth_pool *pool;

	memset(&opts, 0xff, sizeof(opts));
	opts.sz = offsetof(struct berth_pool_opts, node);
	opts.name = "old";
	ASSERT_OK(berth_pool_create(&opts, &pool));
	ASSERT_STREQ("old", info_of(pool).name);
	ASSERT_EQ(0, info_of(pool).limit);
	ASSERT_OK(berth_pool_destroy(pool));
	opts.sz = 0;
	ASSERT_FAILS(-EINVAL, berth_pool_create(&opts, &pool), "size of the struct");
}

TEST(longer_options_pass_only_if_the_rest_is_zero)
{
	struct {
		struct berth_pool_opts opts;
		uint64_t newer;
	} longer = { { .sz = sizeof(longer), .limit = 8 * MiB } };
	struct berth_pool *pool;

	ASSERT_OK(berth_pool_create(&longer.opts, &pool));
	ASSERT_EQ(8 * MiB, info_of(pool).limit);
	ASSERT_OK(berth_pool_destroy(pool));
	longer.newer = 1ULL << 63;
	ASSERT_FAILS(-E2BIG, berth_pool_create(&longer.opts, &pool), "upgrade Berth");
}

TEST(answers_fill_exactly_the_callers_struct)
{
	struct {
		struct berth_ptr_info info;
		uint64_t newer[2];
	} answer;
	struct berth_pool_stats stats;
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_alloc(pool, 100, 0, &ptr));

	memset(&answer, 0xff, sizeof(answer));
	answer.info.sz = offsetof(struct berth_ptr_info, size);
	ASSERT_OK(berth_query(ptr, &answer.info));
	ASSERT_EQ(ptr, answer.info.base);
	ASSERT_EQ(SIZE_MAX, answer.info.size);

	answer.info.sz = sizeof(answer) - sizeof(answer.newer[1]);
	ASSERT_OK(berth_query(ptr, &answer.info));
	ASSERT_EQ(sizeof(answer) - sizeof(answer.newer[1]), answer.info.sz);
	ASSERT_EQ(100, answer.info.size);
	ASSERT_EQ(0, answer.newer[0]);
	ASSERT_EQ(UINT64_MAX, answer.newer[1]);

	memset(&stats, 0xff, sizeof(stats));
	ASSERT_FAILS(-E2BIG, berth_pool_stats(pool, &stats), "size of the struct");
	stats.sz = offsetof(struct berth_pool_stats, live_blocks);
	ASSERT_OK(berth_pool_stats(pool, &stats));
	ASSERT_EQ(100, stats.live_bytes);
	ASSERT_EQ(UINT64_MAX, stats.live_blocks);
	ASSERT_FAILS(-EINVAL, berth_query(ptr, NULL), "NULL");
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_limit_below_one_chunk_is_usable_and_kept)
{
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(OPTS(.limit = 256 * KiB), &pool));
	for (size_t i = 0; i < 256; i++)
		ASSERT_OK(berth_alloc(pool, KiB, 0, &ptr));
	ASSERT_FAILS(-ENOMEM, berth_alloc(pool, KiB, 0, &ptr), "raise the limit");
	ASSERT_EQ(256 * KiB, pool_stats(pool).peak_held);
	ASSERT_OK(berth_pool_validate(pool));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(chunk_size_bounds_each_buffer)
{
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(OPTS(.chunk_size = 4 * MiB), &pool));
	ASSERT_OK(berth_alloc(pool, 39 * MiB, 0, &ptr));
	ASSERT_EQ(10, pool_stats(pool).chunks);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(many_pools_keep_their_blocks_apart)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct berth_pool *pools[200];
	void *blocks[ARRAY_SIZE(pools)];

	/* The second round gets the handles, and the threads' caches, of the first. */
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(pools); i++) {
			ASSERT_OK(berth_pool_create(OPTS(.limit = 4 * MiB), &pools[i]));
			ASSERT_OK(berth_alloc(pools[i], 64 + i, 0, &blocks[i]));
		}
		for (size_t i = 0; i < ARRAY_SIZE(pools); i++) {
			ASSERT_OK(berth_query(blocks[i], &info));
			ASSERT_EQ(pools[i], info.pool);
			ASSERT_EQ(64 + i, pool_stats(pools[i]).live_bytes);
			ASSERT_OK(berth_free(blocks[i]));
			ASSERT_OK(berth_pool_destroy(pools[i]));
		}
	}
}

TEST_HARNESS_MAIN
