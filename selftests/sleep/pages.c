// SPDX-License-Identifier: MIT
/* What becomes of pages that are zeros, and of accesses that race with a sleep or a wake. */
#include <pthread.h>
#include <setjmp.h>
#include <sys/statfs.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/unmappable.h"
#include "selftests/sleep/weights.h"

#define SIZE (16 * MiB)

static const enum berth_tier tiers[] = { BERTH_TIER_HOST, BERTH_TIER_DISK };

#define REQUIRE_CPU_ACCESS()                                                \
	do {                                                                \
		if (!(pool_caps(self->pool) & BERTH_CAP_CPU_ACCESS))        \
			SKIP(return, "these are not the host's own pages"); \
	} while (0)

#define REQUIRE_PLAIN_PAGES()                                               \
	do {                                                                \
		if (variant->node != BERTH_CPU(0))                          \
			SKIP(return, "these are not the host's own pages"); \
	} while (0)

static uint64_t backup_bytes(struct berth_pool *pool)
{
	return evict_info(pool).ram_bytes + evict_info(pool).disk_bytes;
}

static size_t real_bytes(void *block, size_t size)
{
	static unsigned char in_ram[256 * MiB / 4096];
	size_t bytes = 0;

	if (mincore(block, size, in_ram))
		abort();
	for (size_t i = 0; i < size / getpagesize(); i++)
		bytes += (in_ram[i] & 1) * getpagesize();
	return bytes;
}

TEST_F(evict, pieces_of_zeros_are_not_kept)
{
	char *block;

	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, (void **)&block));
	ASSERT_OK(berth_fill(block, 0, SIZE));
	ASSERT_OK(berth_fill(block + SIZE - 1, 1, 1));
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		ASSERT_OK(berth_pool_evict(self->pool, tiers[i]));
		ASSERT_LE(backup_bytes(self->pool), 4 * MiB);
		ASSERT_OK(berth_pool_restore(self->pool));
		ASSERT_OK(bytes_check(block, SIZE - 1, 0) ?: bytes_check(block + SIZE - 1, 1, 1));
	}
}

TEST_F(evict, pages_that_were_never_written_stay_unreal)
{
	BERTH_OPTS(berth_placement, base, .pages = BERTH_PAGES_BASE);
	const size_t size = 256 * MiB, page = getpagesize();
	struct berth_pool *pool;
	char *block;

	REQUIRE_PLAIN_PAGES();
	ADD_POOL(0, .placement = &base);
	pool = self->others[0].pool;
	ASSERT_OK(berth_calloc(pool, 1, size, 0, (void **)&block));
	for (size_t at = 0; at < size; at += 8 * MiB)
		block[at + at / MiB] = 1;
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		ASSERT_OK(berth_pool_evict(pool, tiers[i]));
		ASSERT_EQ(32 * page, backup_bytes(pool));
		ASSERT_OK(berth_pool_restore(pool));
		ASSERT_EQ(32 * page, real_bytes(block, size));
	}
	for (size_t at = 0; at < size; at += 8 * MiB)
		ASSERT_EQ(1, block[at + at / MiB] + block[at + page]);
}

TEST_F(evict, a_populated_pool_gets_every_page_back)
{
	BERTH_OPTS(berth_placement, populate, .flags = BERTH_PLACE_POPULATE);
	void *block;

	REQUIRE_PLAIN_PAGES();
	ADD_POOL(0, .placement = &populate);
	ADD_POOL(1, .flags = BERTH_POOL_STRICT);
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(berth_alloc(self->others[i].pool, SIZE, 0, &block));
		ASSERT_OK(berth_pool_evict(self->others[i].pool, BERTH_TIER_DISK));
		ASSERT_EQ(0, backup_bytes(self->others[i].pool));
		ASSERT_OK(berth_pool_restore(self->others[i].pool));
		ASSERT_EQ(SIZE, real_bytes(block, SIZE));
	}
}

/* The page tables do not show a page of a memfd that another mapping wrote, or that was unmapped. */
TEST_F(evict, a_page_that_is_not_mapped_is_not_taken_for_zeros)
{
	struct tenant *tenant = &self->others[0];

	REQUIRE_PLAIN_PAGES();
	ADD_POOL(0, .flags = BERTH_POOL_EXPORTABLE);
	ASSERT_OK(tenant_add(tenant, 1, 2 * MiB));
	ASSERT_EQ(0, madvise(tenant->blocks[0], 2 * MiB, MADV_DONTNEED));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_HOST));
}

TEST_F(evict, auto_frees_ram_unless_it_is_told_to_use_it)
{
	const bool ram = is_ram(variant->node, variant->memory);
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 1, 2 * MiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(ram ? 0 : 2 * MiB, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(tenant);

	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = GiB)));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(2 * MiB, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(tenant);

	/* Where no disk can take it, RAM is better than a failure. */
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, NULL));
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", "/dev/null/folder", 1));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(2 * MiB, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(tenant);
}

/* Stands for a file system whose free blocks are nearly all reserved for root. */
static bool disk_is_reserved;

int fstatfs(int fd, struct statfs *fs)
{
	int ret = ((int (*)(int, struct statfs *))dlsym(RTLD_NEXT, "fstatfs"))(fd, fs);

	if (!ret && disk_is_reserved)
		fs->f_bavail = MiB / fs->f_frsize;
	return ret;
}

TEST_F(evict, a_spill_does_not_count_on_reserved_blocks)
{
	ASSERT_OK(tenant_add(&self->weights, 1, 2 * MiB));
	disk_is_reserved = true;
	ASSERT_FAILS(-ENOSPC, berth_pool_evict(self->pool, BERTH_TIER_DISK), "has 1 MiB free");
	ASSERT_RESIDENT(&self->weights);
}

TEST_F(evict, a_guard_page_does_not_crash_an_eviction)
{
	REQUIRE_PLAIN_PAGES();
	ASSERT_OK(tenant_add(&self->weights, 1, 2 * MiB));
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		ASSERT_EQ(0, mprotect(self->weights.blocks[0], getpagesize(), PROT_NONE));
		ASSERT_OK(tenant_cycle(&self->weights, tiers[i]));
	}
}

static __thread sigjmp_buf after_fault;
static volatile uint64_t *counter;
static uint64_t stored;

static void on_fault(int sig)
{
	siglongjmp(after_fault, 1);
}

static void *count_until_fault(void *unused)
{
	if (sigsetjmp(after_fault, 1))
		return NULL;
	for (uint64_t next = 1;; next++) {
		*counter = next;
		store_release(&stored, next);
	}
}

TEST_F(evict, a_store_during_an_eviction_is_saved_or_faults)
{
	REQUIRE_CPU_ACCESS();
	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	counter = (void *)self->weights.blocks[0];
	signal(SIGSEGV, on_fault);
	for (int round = 0; round < 4; round++) {
		pthread_t thread;

		stored = 0;
		ASSERT_EQ(0, pthread_create(&thread, NULL, count_until_fault, NULL));
		while (!load_acquire(&stored))
			usleep(100);
		ASSERT_OK(berth_pool_evict(self->pool, tiers[round % 2]));
		ASSERT_EQ(0, pthread_join(thread, NULL));
		ASSERT_OK(berth_pool_restore(self->pool));
		ASSERT_EQ(stored, *counter);
	}
}

TEST_F(evict, a_failed_eviction_leaves_the_pages_writable)
{
	REQUIRE_CPU_ACCESS();
	ASSERT_OK(tenant_add(&self->weights, 1, 2 * MiB));
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", "/dev/null/folder", 1));
	ASSERT_EQ(-ENOTDIR, berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_FALSE(cpu_faults(self->weights.blocks[0], true));
	if (self->model)
		ASSERT_EQ(BERTH_ACCESS_READ_WRITE,
			  model_access(self->model, variant->node, self->weights.blocks[0]));
}

TEST_F(evict, pages_that_the_kernel_would_not_unmap_are_filled_again)
{
	struct tenant *tenant = &self->others[0];

	REQUIRE_PLAIN_PAGES();
	ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
	ASSERT_OK(tenant_add(tenant, 2, 2 * MiB));
	unmappable = tenant->blocks[0];
	for (size_t i = 0; i < ARRAY_SIZE(tiers); i++) {
		ASSERT_OK(berth_pool_evict(tenant->pool, tiers[i]));
		ASSERT_EQ(2 * MiB, pool_stats(tenant->pool).held_bytes);
		ASSERT_RESTORES(tenant);
	}
	unmappable = NULL;
}

TEST_F(evict, a_read_during_a_restore_faults_or_gives_the_saved_bytes)
{
	struct berth_job *job;
	char *block;

	REQUIRE_PLAIN_PAGES();
	USE_BAD_DISK();
	ASSERT_OK(berth_alloc(self->pool, 2 * MiB, 0, (void **)&block) ?:
			  berth_fill(block, 7, 2 * MiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	self->disk->stall = true;
	ASSERT_OK(berth_pool_restore_start(self->pool, &job));
	/* The chunk has its pages by now, and the disk has yet to fill them. */
	ASSERT_TRUE(bad_disk_faulted(self->disk));
	EXPECT_TRUE(cpu_faults(block, false));
	self->disk->stall = false;
	while (cpu_faults(block + 2 * MiB - 1, false))
		;
	EXPECT_EQ(7, ((volatile char *)block)[2 * MiB - 1]);
	ASSERT_OK(berth_job_wait(job));
}

TEST_HARNESS_MAIN
