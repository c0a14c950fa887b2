// SPDX-License-Identifier: MIT
/* Evicting, restoring and saving parts of a pool. */
#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define LAYER (2 * MiB)

static enum berth_access residency(void *ptr, int node)
{
	enum berth_access access;

	if (berth_get_residency(ptr, node, &access))
		abort();
	return access;
}

TEST_F(evict, a_part_sleeps_and_the_rest_works)
{
	struct tenant *tenant = &self->weights;
	struct berth_evict_info info;

	ASSERT_OK(tenant_add(tenant, 4, LAYER));
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 1, .tier = BERTH_TIER_HOST), NULL));
	info = evict_info(self->pool);
	ASSERT_EQ(BERTH_STATE_PARTIAL, info.state);
	ASSERT_EQ(3 * LAYER, info.present_bytes);
	ASSERT_EQ(LAYER, info.absent_bytes);
	ASSERT_EQ(LAYER, info.returned_bytes);
	ASSERT_EQ(LAYER, info.ram_bytes);

	ASSERT_FAILS(-EBUSY, block_check(tenant, 1), "berth_await()");
	ASSERT_EQ(-EBUSY, berth_fill(tenant->blocks[1], 0, 1));
	ASSERT_TRUE(cpu_faults(tenant->blocks[1], false));
	ASSERT_EQ(BERTH_ACCESS_NONE, residency(tenant->blocks[1], variant->node));
	ASSERT_EQ(BERTH_ACCESS_READ_WRITE, residency(tenant->blocks[2], variant->node));
	ASSERT_OK(block_check(tenant, 2));
	ASSERT_EQ(-EBUSY, berth_pool_migrate(self->pool, variant->node));
	ASSERT_OK(tenant_add_odd(tenant));
	ASSERT_OK(berth_pool_validate(self->pool));

	ASSERT_OK(berth_restore(self->pool, ONE_BLOCK(tenant, 1), NULL));
	ASSERT_RESIDENT(tenant);
}

TEST_F(evict, a_neighbour_is_never_hurt_even_by_a_discard)
{
	struct tenant *tenant = &self->weights;
	struct berth_range both[2];

	ASSERT_OK(tenant_add(tenant, 2, 70000));
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 0, .tier = BERTH_TIER_DISCARD), NULL));
	ASSERT_RESIDENT(tenant);
	ASSERT_EQ(0, evict_info(self->pool).returned_bytes);

	/* One byte short is not all of the block. */
	both[0] = BLOCK_RANGE(tenant, 1);
	both[1] = BLOCK_RANGE(tenant, 0);
	both[0].size--;
	ASSERT_OK(berth_evict(self->pool, REQUEST(both, 2, .tier = BERTH_TIER_DISCARD), NULL));
	ASSERT_RESIDENT(tenant);

	both[0].size++;
	ASSERT_OK(berth_evict(self->pool, REQUEST(both, 2, .tier = BERTH_TIER_DISCARD), NULL));
	ASSERT_EVICTED(tenant);
	ASSERT_EQ(140000, evict_info(self->pool).discarded_bytes);
	ASSERT_OK(berth_restore(self->pool, ONE_BLOCK(tenant, 0), NULL));
	ASSERT_OK(bytes_check(tenant->blocks[1], 70000, 0));
}

/* The evicted chunk has free slots, free extents, and blocks that are freed while it is away. */
TEST_F(evict, no_new_block_lands_in_an_evicted_chunk)
{
	struct tenant *old = &self->weights, fresh = { self->pool };
	struct berth_range ranges[6];

	ASSERT_OK(tenant_add(old, 3, 300));
	ASSERT_OK(tenant_add(old, 3, 70000));
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		ranges[i] = BLOCK_RANGE(old, i);
	ASSERT_OK(berth_evict(self->pool, REQUEST(ranges, 6, .tier = BERTH_TIER_DISK), NULL));
	ASSERT_EVICTED(old);
	ASSERT_OK(tenant_free(old, 1));
	ASSERT_OK(tenant_free(old, 4));
	for (int i = 0; i < 4; i++) {
		ASSERT_OK(tenant_add(&fresh, 2, 300));
		ASSERT_OK(tenant_add(&fresh, 2, 70000));
		ASSERT_OK(tenant_free(&fresh, fresh.count - 1));
		ASSERT_OK(berth_pool_validate(self->pool));
	}
	ASSERT_EQ(BERTH_STATE_PARTIAL, evict_info(self->pool).state);
	ASSERT_RESTORES(old);
	ASSERT_OK(tenant_check(&fresh));
}

TEST_F(evict, a_pool_whose_evicted_blocks_are_freed_is_whole_again)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 0, .tier = BERTH_TIER_DISK), NULL));
	ASSERT_OK(tenant_free(tenant, 0));
	ASSERT_EQ(0, evict_info(self->pool).disk_bytes + unnamed_files(self->dir, NULL));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_RESIDENT(tenant);
}

TEST_F(evict, many_parts_share_one_spill_file)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 4, LAYER));
	for (int i = 0; i < 4; i++)
		ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, i, .tier = BERTH_TIER_DISK),
				      NULL));
	ASSERT_EVICTED(tenant);
	ASSERT_EQ(1, unnamed_files(self->dir, NULL));
	ASSERT_OK(berth_restore(self->pool, ONE_BLOCK(tenant, 2), NULL));
	ASSERT_EQ(3 * LAYER, evict_info(self->pool).disk_bytes);
	ASSERT_RESTORES(tenant);
}

static int quiesce(struct berth_pool *pool, void *heard)
{
	strcat(heard, "q");
	return 0;
}

static void before_remap(struct berth_pool *pool, void *heard)
{
	strcat(heard, "b");
}

static void after_remap(struct berth_pool *pool, void *heard)
{
	strcat(heard, "a");
}

TEST_F(evict, one_after_remap_follows_when_all_is_back)
{
	struct tenant *tenant = &self->weights;
	char heard[16] = "";

	ASSERT_OK(tenant_add(tenant, 3, LAYER));
	ASSERT_OK(berth_pool_set_evict_opts(
		self->pool, EVICT_OPTS(.quiesce = quiesce, .before_remap = before_remap,
				       .after_remap = after_remap, .data = heard)));
	ASSERT_OK(berth_save(self->pool, NULL, NULL));
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 0), NULL));
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 1), NULL));
	ASSERT_OK(berth_restore(self->pool, ONE_BLOCK(tenant, 0), NULL));
	ASSERT_STREQ("qbqb", heard);
	ASSERT_OK(berth_await(tenant->blocks[1], 1));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_STREQ("qbqba", heard);
}

#define ASSERT_BACKUP(ram, disk)                                    \
	do {                                                        \
		ASSERT_EQ(ram, evict_info(self->pool).ram_bytes);   \
		ASSERT_EQ(disk, evict_info(self->pool).disk_bytes); \
	} while (0)

TEST_F(evict, save_moves_a_backup_and_wakes_nothing)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_save(self->pool, ONE_BLOCK(tenant, 0, .tier = BERTH_TIER_DISK), NULL));
	ASSERT_BACKUP(LAYER, LAYER);
	ASSERT_OK(berth_save(self->pool, NULL, NULL));
	ASSERT_BACKUP(LAYER, LAYER);
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_DISK), NULL));
	ASSERT_BACKUP(0, 2 * LAYER);
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_HOST), NULL));
	ASSERT_BACKUP(2 * LAYER, 0);
	ASSERT_EQ(0, unnamed_files(self->dir, NULL));
	ASSERT_EVICTED(tenant);
	ASSERT_EQ(2 * LAYER, evict_info(self->pool).copied_bytes);
	ASSERT_RESTORES(tenant);
}

TEST_F(evict, a_save_that_fails_leaves_the_backup_where_it_was)
{
	USE_BAD_DISK();
	ASSERT_OK(tenant_add(&self->weights, 2, LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	self->disk->from = LAYER;
	self->disk->error = EIO;
	ASSERT_FAILS(-EIO, berth_save(self->pool, REQUEST(.tier = BERTH_TIER_DISK), NULL),
		     "cannot save");
	ASSERT_BACKUP(2 * LAYER, 0);
	ASSERT_RESTORES(&self->weights);
}

TEST_F(evict, evicting_again_moves_nothing_but_can_discard)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 0, .tier = BERTH_TIER_HOST), NULL));
	ASSERT_BACKUP(0, 2 * LAYER);
	ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 1, .tier = BERTH_TIER_DISCARD), NULL));
	ASSERT_BACKUP(0, LAYER);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(block_check(tenant, 0));
	ASSERT_OK(bytes_check(tenant->blocks[1], LAYER, 0));
}

TEST_F(evict, both_calls_that_evict_do_the_same_to_an_evicted_pool)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 1, LAYER));
	for (int step = 0; step < 8; step++) {
		enum berth_tier tier = step / 2;

		ASSERT_OK(berth_fill(tenant->blocks[0], 7, LAYER));
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		ASSERT_OK(step % 2 ? berth_evict(self->pool, REQUEST(.tier = tier), NULL) :
				     berth_pool_evict(self->pool, tier));
		ASSERT_BACKUP(tier == BERTH_TIER_DISCARD ? 0 : LAYER, 0);
		ASSERT_OK(berth_pool_restore(self->pool));
		ASSERT_OK(
			bytes_check(tenant->blocks[0], LAYER, tier == BERTH_TIER_DISCARD ? 0 : 7));
	}
}

TEST_F(evict, save_prepares_the_ram_that_the_next_sleep_uses)
{
	struct tenant *tenant = &self->weights;
	bool pins =
		self->on_device && self->model && BERTH_NODE_KIND(variant->node) == BERTH_KIND_CUDA;

	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_HOST), NULL));
	ASSERT_BACKUP(2 * LAYER, 0);
	ASSERT_EQ(0, evict_info(self->pool).copied_bytes);
	if (self->model)
		ASSERT_EQ(pins ? 2 * LAYER : 0, evict_info(self->pool).pinned_bytes);

	/* What is written afterwards is what must come back, and no more RAM may be needed. */
	ASSERT_OK(berth_fill(tenant->blocks[0], 7, LAYER));
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 1));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 0));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(tenant->blocks[0], LAYER, 7));
	ASSERT_OK(block_check(tenant, 1));
	ASSERT_BACKUP(0, 0);
}

TEST_F(evict, bad_requests_are_refused_and_change_nothing)
{
	int (*const calls[])(struct berth_pool *, const struct berth_request *,
			     struct berth_job **) = { berth_evict, berth_restore, berth_save };
	struct tenant *tenant = &self->weights, *other = &self->others[0];
	struct berth_range ranges[2];

	ADD_POOL(0, .name = "other");
	ASSERT_OK(tenant_add(tenant, 1, LAYER));
	ASSERT_OK(tenant_add(other, 1, LAYER));
	ranges[0] = BLOCK_RANGE(tenant, 0);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		const struct berth_range bad[] = { BLOCK_RANGE(other, 0),
						   { ranges, 1 },
						   { NULL, 1 },
						   { tenant->blocks[0], SIZE_MAX },
						   { tenant->blocks[0], GiB } };

		for (size_t j = 0; j < ARRAY_SIZE(bad); j++) {
			ranges[1] = bad[j];
			ASSERT_FAILS(-EINVAL, calls[i](self->pool, REQUEST(ranges, 2), NULL),
				     "range 1");
		}
		ASSERT_FAILS(-EINVAL, calls[i](self->pool, REQUEST(NULL, 2), NULL), "NULL");
		ASSERT_FAILS(-EINVAL, calls[i](self->pool, REQUEST(.flags = 1), NULL), "flags");
		ASSERT_FAILS(-EINVAL, calls[i](self->pool, REQUEST(.tier = 9), NULL), "tier");
		ASSERT_FAILS(-EINVAL, calls[i](NULL, NULL, NULL), "NULL");
		ASSERT_OK(calls[i](self->pool, REQUEST(ranges, 0), NULL));
		ASSERT_RESIDENT(tenant);
	}
	ASSERT_FAILS(-EINVAL, berth_save(self->pool, REQUEST(.tier = BERTH_TIER_DISCARD), NULL),
		     "berth_evict");
	ASSERT_RESIDENT(other);
}

TEST_F(evict, an_eviction_that_the_driver_wholly_refuses_says_why)
{
	uint64_t calls;

	if (!self->model || !self->on_device)
		return;
	/* With a sealed backup, the calls that are left at the end are those that give memory back. */
	ASSERT_OK(tenant_add(&self->weights, 1, LAYER));
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_DISK));
	for (calls = 1;; calls++) {
		int ret;

		self->model->fail(calls, true);
		ret = berth_pool_evict(self->pool, BERTH_TIER_DISK);
		self->model->fail(0, false);
		ASSERT_NE(0, ret) TH_LOG("no refusal was told");
		if (strstr(berth_last_error(), "would take none of it back"))
			break;
	}
	ASSERT_EQ(BERTH_STATE_RESIDENT, evict_info(self->pool).state);
	ASSERT_RESTORES(&self->weights);
}

TEST_HARNESS_MAIN
