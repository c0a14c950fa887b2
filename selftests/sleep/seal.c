// SPDX-License-Identifier: MIT
/* Sealed blocks are saved once, and are kept from being written. */
#include <sys/stat.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define LAYER (2 * MiB)

/* How many bytes a cycle copied out of the pool, or -1 if it failed. */
static int64_t cycle_copies(const struct tenant *tenant, enum berth_tier tier)
{
	uint64_t before = evict_info(tenant->pool).copied_bytes;

	if (tenant_cycle(tenant, tier) || berth_pool_validate(tenant->pool))
		return -1;
	return evict_info(tenant->pool).copied_bytes - before;
}

TEST_F(evict, a_sealed_pool_is_written_once)
{
	struct tenant *tenant = &self->weights;
	uint64_t written;

	ASSERT_OK(tenant_add_odd(tenant));
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_EQ(pool_stats(self->pool).live_bytes, evict_info(self->pool).sealed_bytes);
	ASSERT_GT(cycle_copies(tenant, BERTH_TIER_DISK), 5 * (int64_t)MiB);
	written = evict_info(self->pool).written_bytes;
	ASSERT_EQ(written, evict_info(self->pool).disk_bytes);
	ASSERT_EQ(0, cycle_copies(tenant, BERTH_TIER_DISK));
	ASSERT_EQ(0, cycle_copies(tenant, BERTH_TIER_AUTO));
	ASSERT_EQ(written, evict_info(self->pool).written_bytes);

	/* This tier must end with the bytes in RAM, and the disk's copy is still good afterwards. */
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(written, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(tenant);
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes);
	ASSERT_EQ(0, cycle_copies(tenant, BERTH_TIER_DISK));

	ASSERT_OK(berth_pool_unseal(self->pool));
	ASSERT_EQ(0, evict_info(self->pool).disk_bytes + unnamed_files(self->dir, NULL));
	ASSERT_EQ(written, cycle_copies(tenant, BERTH_TIER_DISK));
}

TEST_F(evict, a_backup_in_ram_outlives_a_restore_only_if_it_is_kept)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_EQ(2 * LAYER, cycle_copies(tenant, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool,
					    EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP)));
	ASSERT_EQ(2 * LAYER, cycle_copies(tenant, BERTH_TIER_HOST));
	ASSERT_EQ(0, cycle_copies(tenant, BERTH_TIER_HOST));
	ASSERT_EQ(0, cycle_copies(tenant, BERTH_TIER_AUTO));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, NULL));
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes);
	ASSERT_OK(berth_pool_validate(self->pool));
}

TEST_F(evict, save_makes_the_backup_ahead)
{
	struct tenant *tenant = &self->weights;
	struct berth_job *job;

	ASSERT_OK(tenant_add(tenant, 3, LAYER));
	ASSERT_OK(berth_seal(tenant->blocks[0]));
	ASSERT_OK(berth_seal(tenant->blocks[2]));
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_DISK), &job));
	ASSERT_OK(berth_job_wait(job));
	ASSERT_RESIDENT(tenant);
	ASSERT_EQ(2 * LAYER, evict_info(self->pool).disk_bytes);
	ASSERT_EQ(LAYER, cycle_copies(tenant, BERTH_TIER_DISK));
}

/* Sealed and unsealed blocks share pieces, and a new block takes the place of a sealed one. */
TEST_F(evict, a_kept_piece_never_overwrites_newer_bytes)
{
	struct tenant *tenant = &self->weights;
	void *again;

	ASSERT_OK(tenant_add(tenant, 8, 200));
	for (size_t i = 0; i < tenant->count; i += 2)
		ASSERT_OK(berth_seal(tenant->blocks[i]));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));

	ASSERT_OK(berth_unseal(tenant->blocks[2]));
	ASSERT_OK(tenant_free(tenant, 4));
	ASSERT_OK(berth_alloc(self->pool, 200, 0, &again));
	ASSERT_OK(berth_fill(again, 4, 200));
	ASSERT_OK(berth_fill(tenant->blocks[1], 1, 200));
	ASSERT_OK(berth_fill(tenant->blocks[2], 2, 200));
	ASSERT_OK(berth_seal(tenant->blocks[2]));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(again, 200, 4));
	ASSERT_OK(bytes_check(tenant->blocks[1], 200, 1));
	ASSERT_OK(bytes_check(tenant->blocks[2], 200, 2));
	ASSERT_OK(block_check(tenant, 0));
	ASSERT_OK(block_check(tenant, 6));
}

TEST_F(evict, copy_and_fill_refuse_a_sealed_block)
{
	struct tenant *tenant = &self->weights;
	enum berth_access access;
	char byte = 0;

	ASSERT_OK(tenant_add(tenant, 2, 5000));
	ASSERT_OK(berth_seal(tenant->blocks[0]));
	ASSERT_OK(berth_seal(tenant->blocks[0]));
	ASSERT_FAILS(-EPERM, berth_copy(tenant->blocks[0] + 9, &byte, 1), "berth_unseal()");
	ASSERT_FAILS(-EPERM, berth_fill(tenant->blocks[0], 0, 1), "sealed");
	ASSERT_OK(berth_get_residency(tenant->blocks[0], variant->node, &access));
	ASSERT_EQ(BERTH_ACCESS_READ, access);
	ASSERT_OK(berth_copy(tenant->blocks[1], tenant->blocks[0], 5000));
	ASSERT_OK(berth_unseal(tenant->blocks[0]));
	ASSERT_OK(berth_unseal(tenant->blocks[0]));
	ASSERT_OK(berth_fill(tenant->blocks[0], 0, 5000));

	ASSERT_FAILS(-EINVAL, berth_seal(tenant->blocks[0] + 1), "pass its start");
	ASSERT_FAILS(-EINVAL, berth_unseal(&byte), "not a live block");
	ASSERT_FAILS(-EINVAL, berth_pool_seal(NULL), "NULL");
}

TEST_F(evict, realloc_and_discard_unseal)
{
	struct tenant *tenant = &self->weights;
	uintptr_t seed;

	ASSERT_OK(tenant_add(tenant, 2, 70000));
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
	seed = (uintptr_t)tenant->blocks[0];
	ASSERT_OK(berth_realloc(NULL, 70001, 0, (void **)&tenant->blocks[0]));
	ASSERT_OK(pattern_check(tenant->blocks[0], 70000, seed));
	ASSERT_OK(berth_fill(tenant->blocks[0], 1, 70001));
	ASSERT_EQ(70000, evict_info(self->pool).sealed_bytes);

	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
	ASSERT_EQ(0, evict_info(self->pool).sealed_bytes + evict_info(self->pool).disk_bytes);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(tenant->blocks[1], 70000, 0));
	ASSERT_OK(berth_fill(tenant->blocks[1], 1, 70000));
}

TEST_F(evict, a_seal_and_an_export_exclude_each_other)
{
	struct tenant *tenant = &self->others[0];
	BERTH_OPTS(berth_share, share);

	if (berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE), &tenant->pool))
		SKIP(return, "this memory cannot be exported");
	ASSERT_OK(tenant_add(tenant, 2, 5000));
	ASSERT_OK(berth_export(tenant->blocks[1], &share));
	ASSERT_EQ(0, close(share.fd));
	ASSERT_FAILS(-EBUSY, berth_seal(tenant->blocks[1]), "exported");
	ASSERT_FAILS(-EBUSY, berth_pool_seal(tenant->pool), "exported");
	ASSERT_EQ(0, evict_info(tenant->pool).sealed_bytes);
	ASSERT_OK(berth_unexport(tenant->blocks[1]));
	ASSERT_OK(berth_pool_seal(tenant->pool));
	ASSERT_FAILS(-EBUSY, berth_export(tenant->blocks[1], &share), "sealed");
}

TEST_F(evict, migration_keeps_the_seal_and_the_backup)
{
	int to = find_peer(variant->node, variant->memory) ?: variant->node;
	struct tenant *tenant = &self->weights;

	if (berth_pool_can_migrate(self->pool, to))
		SKIP(return, "this memory has nowhere to migrate to");
	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_migrate(self->pool, to));
	ASSERT_EQ(-EPERM, berth_fill(tenant->blocks[0], 0, 1));
	ASSERT_EQ(0, cycle_copies(tenant, BERTH_TIER_DISK));
}

/* Whether a store by the pool's own node is refused. */
static bool is_read_only(const struct model_control *model, int node, void *ptr)
{
	return model ? model_access(model, node, ptr) == BERTH_ACCESS_READ : cpu_faults(ptr, true);
}

TEST_F(evict, sealed_host_pages_are_read_only_and_no_gpu_mapping_changes)
{
	bool able = variant->node == BERTH_CPU(0);
	struct tenant *tenant = &self->weights, fresh = { self->pool };

	if (variant->node != BERTH_CPU(0) && !self->model)
		return;
	ASSERT_OK(tenant_add(tenant, 2, 300));
	ASSERT_OK(tenant_add(tenant, 2, 70000));
	ASSERT_OK(berth_pool_seal(self->pool));
	for (int cycle = 0; cycle < 2; cycle++) {
		for (size_t i = 0; i < tenant->count; i++)
			ASSERT_EQ(able, is_read_only(self->model, variant->node,
						     tenant->blocks[i] + tenant->sizes[i] - 1));
		ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
	}

	/* These share pages with sealed blocks, or take the place of one. */
	ASSERT_OK(tenant_free(tenant, 2));
	ASSERT_OK(tenant_add(&fresh, 3, 300));
	ASSERT_OK(tenant_add(&fresh, 3, 70000));
	for (size_t i = 0; i < fresh.count; i++)
		ASSERT_FALSE(is_read_only(self->model, variant->node, fresh.blocks[i]));
	ASSERT_OK(berth_unseal(tenant->blocks[3]));
	ASSERT_FALSE(is_read_only(self->model, variant->node, tenant->blocks[3] + 69999));
	ASSERT_OK(tenant_check(tenant));
}

static size_t number_in(const char *path)
{
	FILE *file = fopen(path, "r");
	char line[32];

	if (!file || !fgets(line, sizeof(line), file) || fclose(file))
		abort();
	return strtoul(line, NULL, 10);
}

static size_t lines_in(const char *path)
{
	FILE *file = fopen(path, "r");
	size_t lines = 0;

	for (int c; file && (c = getc_unlocked(file)) != EOF;)
		lines += c == '\n';
	if (!file || fclose(file))
		abort();
	return lines;
}

/* Each run of sealed pages is a mapping of its own. The blocks are not touched, and take no RAM. */
TEST_F_TIMEOUT(evict, seals_leave_the_program_its_mappings, 120)
{
	const size_t most = number_in("/proc/sys/vm/max_map_count"), page = getpagesize();
	void **blocks;

	if (variant->node != BERTH_CPU(0))
		SKIP(return, "these are not the host's own pages");
	if (most > 100000)
		SKIP(return, "vm.max_map_count is too high to reach");
	blocks = calloc(most, sizeof(*blocks));
	ASSERT_NE(NULL, blocks);
	for (size_t i = 0; i < most; i++)
		ASSERT_OK(berth_alloc(self->pool, page, page, &blocks[i]));
	for (size_t i = 0; i < most; i += 2)
		ASSERT_OK(berth_seal(blocks[i]));
	EXPECT_LT(lines_in("/proc/self/maps"), most - most / 16);
	EXPECT_TRUE(cpu_faults(blocks[0], true));

	ASSERT_OK(berth_pool_unseal(self->pool) ?: berth_pool_seal(self->pool));
	for (size_t i = 0; i < most; i += 2)
		ASSERT_OK(berth_unseal(blocks[i]));
	EXPECT_LT(lines_in("/proc/self/maps"), most - most / 16);
	EXPECT_FALSE(cpu_faults(blocks[align_down(most - 1, 2)], true));
	free(blocks);
}

TEST_F(evict, verifying_finds_a_write_that_did_not_fault)
{
	struct tenant *tenant = &self->weights;
	char address[32], byte = 0x55;

	ASSERT_EQ(0, setenv("BERTH_VERIFY_SEALS", "1", 1));
	/* The unsealed neighbour keeps their page, and their chunk, writable. */
	ASSERT_OK(tenant_add(tenant, 2, 200));
	ASSERT_OK(berth_seal(tenant->blocks[1]));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
	ASSERT_OK(berth_copy(&byte, tenant->blocks[1], 1));
	byte ^= 1;
	if (self->model) {
		ASSERT_EQ(0, self->model->write(0, tenant->blocks[1], &byte, 1));
	} else if (pool_caps(self->pool) & BERTH_CAP_CPU_ACCESS) {
		tenant->blocks[1][0] = byte;
	} else {
		return;
	}
	snprintf(address, sizeof(address), "%p", tenant->blocks[1]);
	ASSERT_FAILS(-EBADMSG, berth_pool_evict(self->pool, BERTH_TIER_DISK), address);
	ASSERT_OK(berth_unseal(tenant->blocks[1]));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(tenant->blocks[1], 1, byte));
}

TEST_HARNESS_MAIN
