// SPDX-License-Identifier: MIT
/* A backup that outlives a wake is checked at the next sleep, and only what differs is saved. */
#include <fcntl.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define LARGE (12 * MiB)
/* A changed byte costs its piece, and on a GPU perhaps the next one too. */
#define CHANGE_COST (8 * MiB)
#define KEEP_BACKUP()                                   \
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, \
					    EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP)))

static const enum berth_tier tiers[] = { BERTH_TIER_HOST, BERTH_TIER_DISK };

/* How many bytes a cycle copied out of the pool into a backup, or -1 if it failed. */
static int64_t cycle_cost(struct berth_pool *pool, enum berth_tier tier)
{
	uint64_t before = evict_info(pool).copied_bytes;

	return pool_cycle(pool, tier) ? -1 : (int64_t)(evict_info(pool).copied_bytes - before);
}

static bool has_fingerprints(struct berth_pool *pool)
{
	BERTH_OPTS(berth_pool_info, info);

	return !berth_pool_info(pool, &info) && BERTH_NODE_KIND(info.node) == BERTH_KIND_CUDA &&
	       !(info.caps & BERTH_CAP_CPU_ACCESS);
}

/* Without fingerprints, reading a GPU's bytes to compare them is no cheaper than saving to RAM. */
static bool compares(const FIXTURE_DATA(evict) * self, enum berth_tier tier)
{
	return tier == BERTH_TIER_DISK || pool_caps(self->pool) & BERTH_CAP_CPU_ACCESS ||
	       has_fingerprints(self->pool);
}

TEST_F(evict, a_write_to_a_loaded_block_outlives_a_sleep)
{
	for (int step = 0; step < 4; step++) {
		struct berth_file_block block = { 3, step % 2 ? MiB + 1000 : 4 * MiB };
		int fd = weights_create(&block, 1);
		char *last;

		ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL));
		ASSERT_OK(tenant_add(&self->weights, step / 2, 100000));
		last = (char *)block.ptr + block.size - 1;
		ASSERT_OK(flip_byte(variant->node, last));
		ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO));
		ASSERT_EQ(-EILSEQ, weights_check(&block, 1));
		ASSERT_OK(flip_byte(variant->node, last));
		ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO));
		ASSERT_OK(weights_check(&block, 1) ?: tenant_check(&self->weights));
		ASSERT_TRUE(weights_hold(fd, &block));
		ASSERT_OK(berth_free(block.ptr) ?: close(fd));
	}
}

TEST_F(evict, only_the_changed_part_of_a_file_is_saved)
{
	struct berth_file_block block = { 13, LARGE };
	int fd = weights_create(NULL, 0);
	int64_t cost;

	ASSERT_OK(berth_alloc(self->pool, LARGE, 0, &block.ptr));
	ASSERT_OK(pattern_write(block.ptr, LARGE, block.offset));
	ASSERT_OK(berth_pool_store(self->pool, fd, &block, 1, NULL));
	/* A neighbour that changes must not cost the stored block its file. */
	ASSERT_OK(tenant_add(&self->weights, 1, 70000));
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(flip_byte(variant->node, self->weights.blocks[0]));
		ASSERT_EQ(align_up(70000, getpagesize()), cycle_cost(self->pool, BERTH_TIER_DISK));
		ASSERT_EQ(LARGE, evict_info(self->pool).file_bytes);
	}
	ASSERT_OK(tenant_check(&self->weights) ?: tenant_free(&self->weights, 0));

	ASSERT_OK(flip_byte(variant->node, (char *)block.ptr + LARGE / 2));
	cost = cycle_cost(self->pool, BERTH_TIER_DISK);
	ASSERT_GT(cost, 0);
	ASSERT_LE(cost, CHANGE_COST);
	ASSERT_OK(flip_byte(variant->node, (char *)block.ptr + LARGE / 2));
	ASSERT_OK(weights_check(&block, 1) ?: close(fd));
}

TEST_F(evict, a_kept_backup_is_saved_only_where_it_differs)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 1, LARGE) ?: tenant_add(tenant, 3, 300));
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		uint64_t kept, written;

		KEEP_BACKUP();
		ASSERT_GT(cycle_cost(self->pool, tiers[i]), LARGE);
		kept = evict_info(self->pool).ram_bytes + evict_info(self->pool).disk_bytes;
		written = evict_info(self->pool).written_bytes;
		ASSERT_GT(kept, LARGE);
		ASSERT_EQ(compares(self, tiers[i]) ? 0 : kept, cycle_cost(self->pool, tiers[i]));
		ASSERT_EQ(written, evict_info(self->pool).written_bytes);

		for (size_t block = 0; block < 2; block++) {
			char *byte = tenant->blocks[block] + tenant->sizes[block] / 3;
			int64_t cost;

			ASSERT_OK(flip_byte(variant->node, byte));
			cost = cycle_cost(self->pool, tiers[i]);
			ASSERT_GT(cost, 0);
			ASSERT_LE(cost, compares(self, tiers[i]) ? CHANGE_COST : kept);
			ASSERT_EQ(-EILSEQ, block_check(tenant, block));
			ASSERT_OK(flip_byte(variant->node, byte));
			ASSERT_OK(tenant_cycle(tenant, tiers[i]));
		}
		ASSERT_EQ(kept,
			  evict_info(self->pool).ram_bytes + evict_info(self->pool).disk_bytes);
		ASSERT_OK(berth_pool_set_evict_opts(self->pool, NULL));
		ASSERT_EQ(0, evict_info(self->pool).ram_bytes + evict_info(self->pool).disk_bytes);
	}
}

TEST_F(evict, a_sleep_to_disk_leaves_nothing_in_ram)
{
	KEEP_BACKUP();
	ASSERT_OK(tenant_add(&self->weights, 1, 2 * MiB));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(&self->weights);
}

TEST_F(evict, a_kept_backup_of_present_bytes_makes_way_for_another_backup)
{
	struct tenant *kept = &self->weights, *other = &self->others[0];
	uint64_t held;
	int node;

	KEEP_BACKUP();
	ADD_POOL(0, .name = "other");
	ASSERT_OK(tenant_add(kept, 3, 2 * MiB) ?: tenant_add(other, 1, 2 * MiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	node = evict_info(self->pool).backup_node;
	held = node_usage(node, BERTH_MEMORY_HOST).held_bytes;
	ASSERT_OK(berth_node_set_limit(node, BERTH_MEMORY_HOST, held));
	/* While its pool sleeps, the backup is the only copy. */
	ASSERT_EQ(-ENOMEM, berth_pool_evict(other->pool, BERTH_TIER_HOST));

	ASSERT_OK(berth_node_set_limit(node, BERTH_MEMORY_HOST, 0));
	ASSERT_RESTORES(kept);
	held = node_usage(node, BERTH_MEMORY_HOST).held_bytes;
	ASSERT_OK(berth_node_set_limit(node, BERTH_MEMORY_HOST, held));
	ASSERT_OK(tenant_cycle(other, BERTH_TIER_HOST));
	ASSERT_EQ(4 * MiB, evict_info(self->pool).ram_bytes);
	ASSERT_OK(tenant_cycle(kept, BERTH_TIER_HOST));
}

/* Each chunk of the pool that makes way goes as soon as it has been checked, or else saved. */
TEST_F(evict, pools_that_take_turns_keep_their_changes)
{
	struct tenant *pair = self->others;

	for (size_t i = 0; i < 2; i++) {
		ADD_POOL(i, .chunk_size = 2 * MiB);
		ASSERT_OK(tenant_add(&pair[i], 4, 2 * MiB));
		ASSERT_OK(berth_pool_set_evict_opts(
			pair[i].pool,
			EVICT_OPTS(.flags = BERTH_EVICT_AUTO | BERTH_EVICT_KEEP_BACKUP,
				   .auto_tier = BERTH_TIER_DISK)));
	}
	ASSERT_OK(berth_pool_evict(pair[0].pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 10 * MiB));
	for (size_t turn = 0; turn < 10; turn++) {
		struct tenant *tenant = &pair[turn % 2], *other = &pair[!(turn % 2)];
		uint64_t written = evict_info(other->pool).written_bytes;

		ASSERT_OK(berth_pool_pin(tenant->pool));
		ASSERT_TRUE(is_evicted(other));
		if (turn > 2)
			ASSERT_EQ(written + 4 * MiB, evict_info(other->pool).written_bytes);
		ASSERT_OK(turn > 1 ? flip_byte(variant->node, tenant->blocks[(turn / 2 - 1) % 4]) :
				     0);
		ASSERT_OK(tenant_check(tenant) ?:
				  flip_byte(variant->node, tenant->blocks[turn / 2 % 4]));
		ASSERT_OK(berth_pool_unpin(tenant->pool));
	}
}

/* The new blocks find the old one's bytes, so nothing differs, but each must have a run of its own. */
TEST_F(evict, blocks_in_the_place_of_a_freed_one_do_not_share_its_backup)
{
	void *old, *first, *second;

	KEEP_BACKUP();
	ASSERT_OK(berth_alloc(self->pool, 3 * MiB, 0, &old) ?: berth_fill(old, 5, 3 * MiB));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK) ?: berth_free(old));
	ASSERT_OK(berth_alloc(self->pool, MiB / 2, 0, &first) ?: berth_fill(first, 5, MiB / 2));
	ASSERT_OK(berth_alloc(self->pool, MiB / 2, 0, &second) ?: berth_fill(second, 5, MiB / 2));
	ASSERT_EQ(old, first);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(MiB, evict_info(self->pool).disk_bytes);
	ASSERT_OK(berth_free(first) ?: berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(second, MiB / 2, 5));
}

TEST_F(evict, a_seal_vouches_only_for_the_time_since_it_was_made)
{
	struct tenant *tenant = &self->weights;

	KEEP_BACKUP();
	ASSERT_OK(tenant_add(tenant, 1, 70000) ?: berth_seal(tenant->blocks[0]));
	for (int step = 0; step < 4; step++) {
		ASSERT_OK(pool_cycle(self->pool, tiers[step / 2]));
		ASSERT_OK(berth_unseal(tenant->blocks[0]));
		ASSERT_OK(flip_byte(variant->node, tenant->blocks[0]));
		ASSERT_OK(berth_seal(tenant->blocks[0]));
		if (step % 2)
			ASSERT_OK(berth_save(self->pool, REQUEST(.tier = tiers[step / 2]), NULL));
		ASSERT_OK(pool_cycle(self->pool, tiers[step / 2]));
		ASSERT_EQ(step % 2 ? 0 : -EILSEQ, block_check(tenant, 0));
	}
}

/* RAM that took the changed bytes would match the memory, and so hide that the file does not. */
TEST_F(evict, a_save_to_ram_does_not_hide_a_write_from_the_file)
{
	struct berth_file_block block = { 0, 2 * MiB };
	int fd = weights_create(&block, 1);

	ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL) ?: close(fd));
	ASSERT_OK(flip_byte(variant->node, block.ptr));
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_HOST), NULL));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(flip_byte(variant->node, block.ptr) ?: weights_check(&block, 1));
}

TEST_F(evict, fingerprints_spare_the_link_and_check_sealed_blocks_too)
{
	struct tenant *tenant = &self->weights;

	if (!self->model || !has_fingerprints(self->pool))
		SKIP(return, "this memory has no fingerprints");
	ASSERT_OK(tenant_add(tenant, 1, 2 * MiB) ?: berth_seal(tenant->blocks[0]));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(flip_byte(variant->node, tenant->blocks[0] + 9));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(flip_byte(variant->node, tenant->blocks[0] + 9) ?: tenant_check(tenant));

	KEEP_BACKUP();
	ASSERT_OK(berth_unseal(tenant->blocks[0]) ?: pool_cycle(self->pool, BERTH_TIER_DISK));
	/* A trim gives back the staging, which a comparison would have to register again. */
	ASSERT_OK(berth_pool_trim(self->pool) ?: berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, driver_counts(variant->node).registrations);
	ASSERT_RESTORES(tenant);
}

TEST_F(evict, a_gpu_whose_kernel_gives_wrong_sums_has_its_bytes_compared)
{
	struct tenant *tenant = &self->weights;

	if (!self->model || !has_fingerprints(self->pool))
		SKIP(return, "this memory has no fingerprints");
	ASSERT_EQ(0, self->model->set("skip-kernels", "1"));
	KEEP_BACKUP();
	ASSERT_OK(tenant_add(tenant, 1, 2 * MiB) ?: pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(0, cycle_cost(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(flip_byte(variant->node, tenant->blocks[0]));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(flip_byte(variant->node, tenant->blocks[0]) ?: tenant_check(tenant));
}

TEST_F(evict, a_discard_can_spare_the_blocks_that_have_a_file)
{
	struct berth_request *request =
		REQUEST(.tier = BERTH_TIER_DISCARD, .flags = BERTH_REQUEST_SPARE_FILES);
	struct berth_file_block blocks[] = { { 1, 70000 }, { 70001, 300 } };
	struct tenant *cache = &self->weights;
	int fd = weights_create(blocks, 2);

	ASSERT_OK(berth_pool_load(self->pool, fd, blocks, 2, NULL) ?: close(fd));
	ASSERT_OK(tenant_add(cache, 1, 300) ?: tenant_add(cache, 1, 3 * MiB));
	for (int asleep = 0; asleep < 2; asleep++) {
		ASSERT_OK(berth_fill(cache->blocks[0], 1, 300) ?:
				  berth_fill(cache->blocks[1], 1, MiB));
		ASSERT_OK(flip_byte(variant->node, blocks[1].ptr));
		ASSERT_OK(asleep ? berth_pool_evict(self->pool, BERTH_TIER_HOST) : 0);
		ASSERT_OK(berth_evict(self->pool, request, NULL) ?:
								   berth_pool_validate(self->pool));
		ASSERT_EQ(3 * MiB + 300, evict_info(self->pool).discarded_bytes);
		ASSERT_LT(evict_info(self->pool).ram_bytes + evict_info(self->pool).disk_bytes,
			  MiB);
		ASSERT_OK(berth_pool_restore(self->pool));
		ASSERT_OK(bytes_check(cache->blocks[0], 300, 0));
		ASSERT_OK(bytes_check(cache->blocks[1], 3 * MiB, 0));
		ASSERT_OK(flip_byte(variant->node, blocks[1].ptr) ?: weights_check(blocks, 2));
	}
	ASSERT_FAILS(-EINVAL, berth_evict(self->pool, REQUEST(.flags = 2), NULL), "flags");
}

TEST_F(evict, small_loads_share_chunks_and_a_descriptor)
{
	static struct berth_file_block blocks[200];
	int fd;

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = (struct berth_file_block){ 1 + i * 4096, 4096 };
	fd = weights_create(blocks, ARRAY_SIZE(blocks));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		struct berth_job *job = NULL;

		ASSERT_OK(berth_pool_load(self->pool, fd, &blocks[i], 1, i % 2 ? &job : NULL));
		ASSERT_OK(job ? berth_job_wait(job) : 0);
	}
	ASSERT_EQ(1, pool_stats(self->pool).chunks);
	/* Where files are cloned, loads in the tick of the last write do not share theirs. */
	ASSERT_LE(unnamed_files("/var/tmp/berth-weights-", NULL), 20);
	ASSERT_EQ(0, cycle_cost(self->pool, BERTH_TIER_AUTO));
	ASSERT_OK(weights_check(blocks, ARRAY_SIZE(blocks)));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		ASSERT_OK(berth_free(blocks[i].ptr));
	ASSERT_EQ(1, unnamed_files("/var/tmp/berth-weights-", NULL));
	ASSERT_EQ(0, close(fd));
}

TEST_HARNESS_MAIN
