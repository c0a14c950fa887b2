// SPDX-License-Identifier: MIT
/* Which nodes may use a block. On a model, each GPU's own page table is asked too. */
#include "selftests/lib/harness.h"
#include "models/control.h"

#define RW BERTH_ACCESS_READ_WRITE
#define NONE BERTH_ACCESS_NONE

FIXTURE(resident)
{
	const struct model_control *model;
	struct berth_pool *pool;
	int peer; /* a second GPU that reaches the pool, or 0 */
};

BACKEND_VARIANTS(resident);

static enum berth_access residency(const void *ptr, int node)
{
	enum berth_access access;

	if (berth_get_residency(ptr, node, &access))
		abort();
	return access;
}

/* What @node's page table allows at @ptr; without a model, what Berth says of it. */
static enum berth_access reach(void *ptr, int node)
{
	const struct model_control *model = model_of(node);
	char byte;

	if (!model)
		return residency(ptr, node);
	if (model->read(BERTH_NODE_INDEX(node), &byte, ptr, 1))
		return NONE;
	return model->write(BERTH_NODE_INDEX(node), ptr, &byte, 1) ? BERTH_ACCESS_READ : RW;
}

FIXTURE_SETUP(resident)
{
	REQUIRE_NODE(variant->node);
	self->model = model_of(variant->node);
	self->peer = find_peer(variant->node, variant->memory);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
}

FIXTURE_TEARDOWN(resident)
{
	if (self->pool)
		EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool));
}

#define REQUIRE_PEER()                                                     \
	do {                                                               \
		if (!self->peer)                                           \
			SKIP(return, "no second GPU reaches this memory"); \
	} while (0)

TEST_F(resident, a_new_block_is_resident_on_its_node)
{
	char *ptr;

	ASSERT_OK(berth_alloc(self->pool, 5 * MiB, 0, (void **)&ptr));
	ASSERT_EQ(RW, residency(ptr + MiB, variant->node));
	ASSERT_EQ(RW, reach(ptr + 5 * MiB - 1, variant->node));
	if (self->peer && variant->memory == BERTH_MEMORY_DEVICE)
		ASSERT_EQ(NONE, reach(ptr, self->peer));
}

TEST_F(resident, contents_outlast_being_unresident)
{
	bool host = variant->node == BERTH_CPU(0);
	void *ptr;

	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 2 * MiB, &ptr));
	ASSERT_OK(pattern_write(ptr, 4 * MiB, 1));
	for (int twice = 0; twice < 2; twice++)
		ASSERT_OK(berth_make_unresident(ptr, &variant->node, 1));
	ASSERT_EQ(host ? RW : NONE, residency(ptr, variant->node));
	ASSERT_EQ(4 * MiB, pool_stats(self->pool).held_bytes);
	ASSERT_OK(pattern_check(ptr, 4 * MiB, 1));
	if (variant->memory == BERTH_MEMORY_DEVICE)
		ASSERT_EQ(NONE, reach(ptr, variant->node));
	ASSERT_OK(berth_make_resident(ptr, &variant->node, 1, RW));
	ASSERT_EQ(RW, reach(ptr, variant->node));
	ASSERT_OK(pattern_check(ptr, 4 * MiB, 1));
}

TEST_F(resident, the_next_block_is_resident_again)
{
	void *ptr;

	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &ptr));
	ASSERT_OK(berth_make_unresident(ptr, &variant->node, 1));
	ASSERT_OK(berth_free(ptr));
	ASSERT_OK(berth_alloc(self->pool, 4 * MiB, 0, &ptr));
	ASSERT_EQ(RW, reach(ptr, variant->node));
}

TEST_F(resident, the_cpu_reaches_device_memory_only_when_asked)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	int cpu = BERTH_CPU(0);
	char *ptr;

	ASSERT_OK(berth_pool_info(self->pool, &info));
	ASSERT_OK(berth_alloc(self->pool, 2 * MiB, 0, (void **)&ptr));
	ASSERT_OK(berth_fill(ptr, 7, 2 * MiB));
	ASSERT_EQ(!(info.caps & BERTH_CAP_CPU_ACCESS), cpu_faults(ptr, false));
	if (!(info.caps & (BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT))) {
		ASSERT_EQ(-EOPNOTSUPP, berth_make_resident(ptr, &cpu, 1, RW));
		return;
	}
	ASSERT_OK(berth_make_resident(ptr, &cpu, 1, RW));
	ASSERT_EQ(7, ptr[MiB]);
	ASSERT_OK(berth_make_unresident(ptr, &cpu, 1));
	ASSERT_EQ(!(info.caps & BERTH_CAP_CPU_ACCESS), cpu_faults(ptr, false));
}

TEST_F(resident, bad_arguments_change_nothing)
{
	int absent[] = { variant->node, variant->node + 4000 }, bare = 1;
	enum berth_access access;
	char *ptr;

	ASSERT_OK(berth_alloc(self->pool, 1000, 0, (void **)&ptr));
	ASSERT_FAILS(-ENODEV, berth_make_unresident(ptr, absent, 2), "4000");
	ASSERT_FAILS(-EINVAL, berth_make_resident(ptr, &bare, 1, RW), "BERTH_CPU");
	ASSERT_FAILS(-EINVAL, berth_make_resident(ptr, NULL, 1, RW), "NULL");
	ASSERT_FAILS(-EINVAL, berth_make_resident(ptr, absent, 1, NONE), "berth_make_unresident");
	ASSERT_FAILS(-EINVAL, berth_make_resident(ptr, absent, 1, BERTH_ACCESS_READ), "DEDICATED");
	ASSERT_FAILS(-EINVAL, berth_make_resident(ptr + 1, absent, 1, RW), "pass its start");
	ASSERT_FAILS(-ENOENT, berth_get_residency(&bare, variant->node, &access), "foreign");
	ASSERT_OK(berth_make_unresident(ptr, NULL, 0));
	ASSERT_EQ(RW, residency(ptr, variant->node));
}

TEST_F(resident, read_only_is_enforced_or_refused)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_DEDICATED), &pool));
	ASSERT_OK(berth_pool_info(pool, &info));
	ASSERT_OK(berth_alloc(pool, 1000, 0, &ptr));
	if (info.caps & BERTH_CAP_READ_ONLY) {
		ASSERT_OK(berth_make_resident(ptr, &variant->node, 1, BERTH_ACCESS_READ));
		ASSERT_EQ(BERTH_ACCESS_READ, reach(ptr, variant->node));
		ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
		ASSERT_OK(berth_pool_restore(pool));
		ASSERT_EQ(BERTH_ACCESS_READ, reach(ptr, variant->node));
	} else {
		ASSERT_FAILS(-EOPNOTSUPP,
			     berth_make_resident(ptr, &variant->node, 1, BERTH_ACCESS_READ),
			     "berth_vm_set_access");
		ASSERT_EQ(RW, reach(ptr, variant->node));
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(resident, neighbours_keep_each_others_access)
{
	void *first, *second;

	REQUIRE_PEER();
	ASSERT_OK(berth_alloc(self->pool, 1000, 0, &first));
	ASSERT_OK(berth_alloc(self->pool, 100000, 0, &second));
	ASSERT_OK(berth_make_resident(first, &self->peer, 1, RW));
	ASSERT_EQ(NONE, residency(second, self->peer));
	ASSERT_OK(berth_make_resident(second, &self->peer, 1, RW));
	ASSERT_OK(berth_make_unresident(first, (int[]){ self->peer, variant->node }, 2));
	ASSERT_EQ(NONE, residency(first, self->peer));
	ASSERT_EQ(RW, reach(second, self->peer));
	ASSERT_EQ(RW, reach(second, variant->node));
	ASSERT_OK(berth_free(second));
	if (variant->memory == BERTH_MEMORY_DEVICE)
		ASSERT_EQ(NONE, reach(first, self->peer));
}

TEST_F(resident, it_spans_chunks_and_survives_a_move_and_an_eviction)
{
	char *ptr, *in_the_way;

	REQUIRE_PEER();
	ASSERT_OK(berth_alloc(self->pool, 17 * MiB, 0, (void **)&ptr));
	ASSERT_OK(berth_alloc(self->pool, MiB, 0, (void **)&in_the_way));
	ASSERT_OK(berth_make_resident(ptr, &self->peer, 1, RW));
	ASSERT_OK(berth_realloc(NULL, 19 * MiB, 0, (void **)&ptr));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
	ASSERT_EQ(BERTH_ACCESS_NONE, residency(ptr, self->peer));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_EQ(RW, residency(ptr, self->peer));
	for (size_t at = 0; at < 19 * MiB; at += MiB)
		ASSERT_EQ(RW, reach(ptr + at, self->peer));
}

TEST_F(resident, a_pools_peers_get_every_block)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_PEER();
	ASSERT_OK(berth_pool_create(POOL_OPTS(.peers = &self->peer, .peer_count = 1), &pool));
	for (size_t size = 1; size < 64 * MiB; size *= 50) {
		ASSERT_OK(berth_alloc(pool, size, 0, &ptr));
		ASSERT_EQ(RW, reach((char *)ptr + size - 1, self->peer));
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(resident, a_gpu_can_use_a_host_pool)
{
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_alloc(pool, 3 * MiB, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, 3 * MiB, 1));
	ASSERT_OK(berth_make_resident(ptr, &variant->node, 1, RW));
	ASSERT_EQ(RW, reach(ptr, variant->node));
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_EQ(RW, reach(ptr, variant->node));
	ASSERT_OK(pattern_check(ptr, 3 * MiB, 1));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_HARNESS_MAIN
