// SPDX-License-Identifier: MIT
/* What each tier keeps, where, and what an evicted pool still answers. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "selftests/evict/fixture.h"

static const enum berth_tier keeping[] = { BERTH_TIER_HOST, BERTH_TIER_DISK, BERTH_TIER_AUTO };

TEST_F(evict, every_tier_brings_every_byte_back)
{
	ASSERT_OK(tenant_add_odd(&self->weights));
	for (size_t i = 0; i < ARRAY_SIZE(keeping); i++) {
		uint64_t held = pool_stats(self->pool).held_bytes;
		uint64_t live = pool_stats(self->pool).live_bytes;
		struct berth_evict_info info;
		bool to_disk;

		ASSERT_OK(berth_pool_evict(self->pool, keeping[i]));
		ASSERT_EVICTED(&self->weights);
		info = evict_info(self->pool);
		ASSERT_EQ(held, info.returned_bytes);
		ASSERT_EQ(i + 1, info.evictions);
		ASSERT_EQ(0, info.discarded_bytes);
		/* A backup of RAM in RAM would free nothing. */
		to_disk = keeping[i] == BERTH_TIER_DISK ||
			  (keeping[i] == BERTH_TIER_AUTO && is_ram(variant->node, variant->memory));
		ASSERT_EQ(0, to_disk ? info.ram_bytes : info.disk_bytes);
		ASSERT_GE(info.ram_bytes + info.disk_bytes, live);
		ASSERT_LE(info.ram_bytes + info.disk_bytes, live + 4 * getpagesize());
		/* Only a backup that is kept is worth pinning. */
		ASSERT_EQ(0, info.pinned_bytes);

		ASSERT_RESTORES(&self->weights);
		info = evict_info(self->pool);
		ASSERT_EQ(0, info.ram_bytes + info.disk_bytes);
	}
}

TEST_F(evict, every_kind_of_pool_comes_back)
{
	int ret;

	ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
	ADD_POOL(1, .flags = BERTH_POOL_STRICT, .chunk_size = 2 * MiB);
	/* Not every driver can export. */
	ret = berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE), &self->others[2].pool);
	ASSERT_TRUE(!ret || ret == -EOPNOTSUPP);
	for (struct tenant *tenant = self->others; tenant->pool; tenant++) {
		ASSERT_OK(tenant_add(tenant, 2, 1001));
		ASSERT_OK(tenant_add(tenant, 1, 2 * MiB + 1));
		ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_HOST));
		ASSERT_OK(berth_pool_evict(tenant->pool, BERTH_TIER_DISK));
		ASSERT_OK(tenant_free(tenant, 0));
		ASSERT_RESTORES(tenant);
	}
}

TEST_F(evict, an_empty_pool_needs_no_backup)
{
	for (int tier = 0; tier <= BERTH_TIER_DISCARD; tier++) {
		ASSERT_OK(berth_pool_evict(self->pool, tier));
		ASSERT_EVICTED(&self->weights);
		ASSERT_EQ(0, evict_info(self->pool).ram_bytes + unnamed_files(self->dir, NULL));
		ASSERT_RESTORES(&self->weights);
	}
}

TEST_F(evict, an_evicted_block_faults_but_is_still_known)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	char *block, byte;
	void *more;

	ASSERT_OK(tenant_add(&self->weights, 1, 5000));
	block = self->weights.blocks[0];
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));

	ASSERT_TRUE(cpu_faults(block, false));
	if (self->model)
		ASSERT_EQ(-EFAULT, self->model->read(0, &byte, block, 1));
	ASSERT_OK(berth_query(block + 4999, &info));
	ASSERT_EQ(block, info.base);
	ASSERT_EQ(5000, info.size);
	ASSERT_EQ(self->pool, info.pool);
	ASSERT_FAILS(-EBUSY, berth_alloc(self->pool, 5000, 0, &more), "berth_pool_restore()");
	ASSERT_FAILS(-EBUSY, berth_copy(&byte, block, 1), "evicted");

	/* The addresses are still taken, even after a trim. */
	ASSERT_OK(berth_pool_trim(self->pool));
	more = mmap(block - (uintptr_t)block % getpagesize(), getpagesize(), PROT_NONE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	ASSERT_EQ(MAP_FAILED, more);
	ASSERT_RESTORES(&self->weights);
	ASSERT_OK(tenant_add(&self->weights, 1, 5000));
	ASSERT_RESIDENT(&self->weights);
}

TEST_F(evict, repeats_do_nothing_and_a_freed_block_loses_its_backup)
{
	ASSERT_OK(tenant_add(&self->weights, 4, 2 * MiB));
	for (size_t i = 0; i < 2; i++) {
		struct berth_evict_info before, after;
		struct stat full = { 0 }, punched;
		int fd = -1;

		ASSERT_OK(berth_pool_evict(self->pool, keeping[i]));
		before = evict_info(self->pool);
		for (size_t again = 0; again < ARRAY_SIZE(keeping); again++)
			ASSERT_OK(berth_pool_evict(self->pool, keeping[again]));
		after = evict_info(self->pool);
		ASSERT_EQ(0, memcmp(&before, &after, sizeof(after)));

		if (unnamed_files(self->dir, &fd))
			ASSERT_EQ(0, fstat(fd, &full));
		ASSERT_OK(berth_free(self->weights.blocks[2 * i]));
		ASSERT_FAILS(-EINVAL, berth_free(self->weights.blocks[2 * i]), "free");
		self->weights.blocks[2 * i] = NULL;
		after = evict_info(self->pool);
		ASSERT_EQ(before.ram_bytes + before.disk_bytes - 2 * MiB,
			  after.ram_bytes + after.disk_bytes);
		if (fd >= 0) {
			ASSERT_EQ(0, fstat(fd, &punched));
			ASSERT_GE((full.st_blocks - punched.st_blocks) * 512, 2 * MiB - 64 * KiB);
		}

		ASSERT_RESTORES(&self->weights);
		before = evict_info(self->pool);
		ASSERT_RESTORES(&self->weights);
		ASSERT_EQ(before.generation, evict_info(self->pool).generation);
	}
	ASSERT_EQ(4 * MiB, pool_stats(self->pool).held_bytes);
}

TEST_F(evict, a_pool_can_be_emptied_or_destroyed_while_evicted)
{
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = 2 * MiB)));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	for (size_t i = 0; i < self->weights.count; i++)
		ASSERT_OK(tenant_free(&self->weights, i));
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes + evict_info(self->pool).disk_bytes);
	ASSERT_RESTORES(&self->weights);
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes);

	/* The teardown finds no RAM counted and no file open. */
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(1, unnamed_files(self->dir, NULL));
}

TEST_F(evict, discarding_one_pool_spares_its_neighbour)
{
	struct tenant *cache = &self->others[0];

	ADD_POOL(0, .name = "kv-cache");
	for (int i = 0; i < 16; i++) {
		ASSERT_OK(tenant_add(&self->weights, 1, 100));
		ASSERT_OK(tenant_add(cache, 1, 100));
	}
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_evict(cache->pool, BERTH_TIER_DISCARD));
	ASSERT_EVICTED(cache);
	ASSERT_EQ(0, evict_info(cache->pool).ram_bytes + evict_info(cache->pool).disk_bytes);

	ASSERT_OK(berth_pool_restore(cache->pool));
	ASSERT_RESTORES(&self->weights);
	ASSERT_EQ(1600, evict_info(cache->pool).discarded_bytes);
	for (int i = 0; i < 16; i++)
		ASSERT_OK(bytes_check(cache->blocks[i], 100, 0));
}

TEST_F(evict, holes_are_neither_saved_nor_backed_again)
{
	void *holes[4];

	for (size_t i = 0; i < ARRAY_SIZE(holes); i++) {
		ASSERT_OK(tenant_add(&self->weights, 1, 64 * KiB));
		ASSERT_OK(berth_alloc(self->pool, 12 * MiB, 0, &holes[i]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(holes); i++)
		ASSERT_OK(berth_free(holes[i]));
	ASSERT_OK(berth_alloc(self->pool, 32 * MiB, 0, &holes[0]));
	ASSERT_OK(berth_free(holes[0]));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(4 * 64 * KiB, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(&self->weights);
	ASSERT_LE(pool_stats(self->pool).held_bytes, 50 * MiB);
}

TEST_F(evict, backups_are_exact_and_what_passes_the_limit_goes_to_disk)
{
	struct berth_evict_info info;

	/* Rounded up to powers of two, only four would fit. */
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = 8 * MiB)));
	ASSERT_OK(tenant_add(&self->weights, 5, 1536 * KiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(5 * 1536 * KiB, evict_info(self->pool).ram_bytes);
	ASSERT_OK(berth_pool_restore(self->pool));

	ASSERT_OK(tenant_add(&self->weights, 1, 1536 * KiB));
	ASSERT_FAILS(-ENOMEM, berth_pool_evict(self->pool, BERTH_TIER_HOST), "ram_limit is 8");
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	info = evict_info(self->pool);
	ASSERT_EQ(8 * MiB, info.ram_bytes);
	ASSERT_EQ(MiB, info.disk_bytes);
	ASSERT_RESTORES(&self->weights);
}

static uint64_t pinning_calls(const struct model_control *model)
{
	if (!model)
		return 0;
	return model->calls_named("cuMemHostRegister_v2");
}

TEST_F(evict, a_kept_backup_is_pinned_once)
{
	struct berth_evict_opts *opts = EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP);
	struct rusage before, after;
	uint64_t calls;

	ASSERT_OK(tenant_add(&self->weights, 1, MiB));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, opts));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	calls = pinning_calls(self->model);
	/* Only the CUDA model counts the call under that name. */
	if (self->on_device && self->model && self->model == model_cuda())
		ASSERT_GT(calls, 0);

	for (int cycle = 1; cycle < 10; cycle++) {
		ASSERT_EQ(MiB, evict_info(self->pool).ram_bytes);
		getrusage(RUSAGE_SELF, &before);
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		getrusage(RUSAGE_SELF, &after);
		ASSERT_OK(berth_pool_restore(self->pool));
		if (self->on_device) {
			/* KFD, also under HIP, would stop the process's queues whenever the kernel moved a page of it. */
			bool pinned = BERTH_NODE_KIND(variant->node) == BERTH_KIND_CUDA;

			if (pinned)
				ASSERT_EQ(calls, pinning_calls(self->model));
			if (self->model)
				ASSERT_EQ(pinned ? MiB : 0, evict_info(self->pool).pinned_bytes);
			/* Trimmed, the driver has nothing else registered. */
			ASSERT_OK(berth_pool_trim(self->pool));
			ASSERT_EQ(self->model && pinned,
				  driver_counts(variant->node).registrations);
		} else {
			ASSERT_LT(after.ru_minflt - before.ru_minflt, MiB / getpagesize() / 2);
		}
	}

	/* It serves other blocks too, and goes with the flag. */
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	ASSERT_OK(tenant_free(&self->weights, 0));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, NULL));
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes);
}

TEST_F(evict, residency_comes_back)
{
	const int second = find_peer(variant->node, variant->memory);
	enum berth_access access;
	char byte = 0;

	ASSERT_OK(tenant_add(&self->weights, 1, 4096));
	if (!second)
		SKIP(return, "no second GPU reaches this memory");
	ASSERT_OK(
		berth_make_resident(self->weights.blocks[0], &second, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	ASSERT_OK(berth_get_residency(self->weights.blocks[0], second, &access));
	ASSERT_EQ(BERTH_ACCESS_READ_WRITE, access);
	for (int i = 0; self->model && i < 2; i++)
		ASSERT_EQ(0, self->model->write(i ? BERTH_NODE_INDEX(second) : 0,
						self->weights.blocks[0], &byte, 1));
}

TEST_F(evict, read_only_stays_read_only)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct tenant *tenant = &self->others[0];
	bool read_only;
	char byte = 0;

	ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
	ASSERT_OK(tenant_add(tenant, 1, 4096));
	ASSERT_OK(berth_pool_info(tenant->pool, &info));
	read_only = info.caps & BERTH_CAP_READ_ONLY;
	ASSERT_EQ(read_only ? 0 : -EOPNOTSUPP,
		  berth_make_resident(tenant->blocks[0], &variant->node, 1, BERTH_ACCESS_READ));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
	if (self->model)
		ASSERT_EQ(read_only ? -EACCES : 0,
			  self->model->write(0, tenant->blocks[0], &byte, 1));
}

/* Slots and extents come and go at random, also while evicted, under every split of the tiers. */
TEST_F(evict, random_use_loses_nothing)
{
	struct tenant *tenant = &self->weights;
	uint64_t random = 1;

	for (int round = 0; round < 8; round++) {
		struct berth_evict_opts *opts =
			EVICT_OPTS(.flags = round & 4 ? BERTH_EVICT_KEEP_BACKUP : 0,
				   .ram_limit = 1 + next_random(&random) % (3 * MiB));

		while (tenant->count < TENANT_BLOCKS) {
			size_t most = (size_t)2 << next_random(&random) % 21;

			ASSERT_OK(tenant_add(tenant, 1, 1 + next_random(&random) % most));
		}
		ASSERT_OK(berth_pool_set_evict_opts(self->pool, opts));
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
		for (int i = 0; i < 12; i++) {
			size_t index = next_random(&random) % tenant->count--;

			ASSERT_OK(berth_free(tenant->blocks[index]));
			tenant->blocks[index] = tenant->blocks[tenant->count];
			tenant->sizes[index] = tenant->sizes[tenant->count];
		}
		ASSERT_RESTORES(tenant);
	}
}

TEST_F(evict, bad_input_is_refused)
{
	struct berth_evict_opts *opts[] = {
		EVICT_OPTS(.flags = 1ULL << 40), EVICT_OPTS(.auto_tier = 9),
		EVICT_OPTS(.reserved = 1),	 EVICT_OPTS(.backup_node = BERTH_CUDA(0)),
		EVICT_OPTS(.backup_node = 1),
	};
	struct berth_job *job;

	ASSERT_FAILS(-EINVAL, berth_pool_evict(NULL, BERTH_TIER_HOST), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_restore(NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_pin(NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_unpin(self->pool), "not pinned");
	ASSERT_FAILS(-EINVAL, berth_pool_evict(self->pool, -1), "not a tier");
	ASSERT_FAILS(-EINVAL, berth_pool_evict_start(self->pool, 4, &job), "not a tier");
	ASSERT_FAILS(-EINVAL, berth_pool_restore_start(self->pool, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_job_wait(NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_evict_info(self->pool, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_node_set_limit(variant->node, 7, MiB), "memory type");
	for (size_t i = 0; i < ARRAY_SIZE(opts); i++)
		ASSERT_EQ(-EINVAL, berth_pool_set_evict_opts(self->pool, opts[i]));
	ASSERT_EQ(-ENODEV,
		  berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.backup_node = BERTH_CPU(999))));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
}

TEST_HARNESS_MAIN
