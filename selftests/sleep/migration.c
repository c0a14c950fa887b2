// SPDX-License-Identifier: MIT
/* Frees, unseals, pins and awaits that fall into the migration of a host pool. */
#include <pthread.h>
#include <sys/resource.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define SIZE (2 * MiB)

/* A migration that stops halfway until it is @released. */
static struct {
	pthread_t thread;
	bool stopped, released, ended;
	int result;
} migration;
static __thread bool stops_in_pread;

/* A migration that copies a chunk first reads which pages were written, without the pool's lock. */
ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
	if (stops_in_pread) {
		store_release(&migration.stopped, true);
		while (!load_acquire(&migration.released))
			usleep(100);
	}
	return ((typeof(&pread))dlsym(RTLD_NEXT, "pread"))(fd, data, size, offset);
}

static int place_in_base_pages(struct berth_pool *pool)
{
	BERTH_OPTS(berth_placement, placement, .pages = BERTH_PAGES_BASE);

	return berth_pool_place(pool, &placement);
}

static void *migrate(void *pool)
{
	stops_in_pread = true;
	migration.result = place_in_base_pages(pool);
	store_release(&migration.ended, true);
	return NULL;
}

/* Returns whether it has stopped halfway. Where there are no huge pages, nothing needs a copy. */
static bool start_migration(struct berth_pool *pool)
{
	if (pthread_create(&migration.thread, NULL, migrate, pool))
		abort();
	while (!load_acquire(&migration.stopped) && !load_acquire(&migration.ended))
		usleep(100);
	return load_acquire(&migration.stopped);
}

static int finish_migration(void)
{
	store_release(&migration.released, true);
	pthread_join(migration.thread, NULL);
	return migration.result;
}

#define START_MIGRATION()                                               \
	do {                                                            \
		if (!start_migration(self->pool)) {                     \
			ASSERT_OK(finish_migration());                  \
			SKIP(return, "this host moves pages in place"); \
		}                                                       \
	} while (0)

/* Leaves two sealed blocks in one chunk, with a backup that outlived their sleep. */
static int seal_and_cycle(struct tenant *tenant)
{
	int ret = tenant_add(tenant, 2, SIZE / 4) ?: berth_pool_seal(tenant->pool);

	return ret ?: tenant_cycle(tenant, BERTH_TIER_DISK);
}

TEST_F(evict, a_block_that_is_freed_meanwhile_leaves_its_bytes_to_nobody)
{
	struct tenant *tenant = &self->weights;
	void *old, *new;

	ASSERT_OK(seal_and_cycle(tenant));
	old = tenant->blocks[0];
	START_MIGRATION();
	EXPECT_OK(tenant_free(tenant, 0));
	ASSERT_OK(finish_migration());
	ASSERT_OK(berth_alloc(self->pool, SIZE / 4, 0, &new) ?: berth_fill(new, 9, SIZE / 4));
	ASSERT_EQ(old, new);
	ASSERT_OK(berth_seal(new) ?: pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(bytes_check(new, SIZE / 4, 9) ?: tenant_check(tenant));
}

TEST_F(evict, a_block_that_is_unsealed_meanwhile_keeps_later_writes)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(seal_and_cycle(tenant));
	START_MIGRATION();
	EXPECT_OK(berth_unseal(tenant->blocks[0]));
	ASSERT_OK(finish_migration());
	ASSERT_OK(berth_fill(tenant->blocks[0], 9, SIZE / 4));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(bytes_check(tenant->blocks[0], SIZE / 4, 9) ?: block_check(tenant, 1));
}

/* Returns whether a migration with only @slack addresses to spare could go neither on nor back. */
static bool strand(struct berth_pool *pool, size_t slack)
{
	BERTH_OPTS(berth_pool_info, info);
	struct rlimit usual, tight;

	getrlimit(RLIMIT_AS, &usual);
	tight = (struct rlimit){ status_bytes("VmSize:") + slack, usual.rlim_max };
	setrlimit(RLIMIT_AS, &tight);
	place_in_base_pages(pool);
	setrlimit(RLIMIT_AS, &usual);
	return !berth_pool_info(pool, &info) && info.health == BERTH_HEALTH_STRANDED;
}

TEST_F(evict, a_block_that_is_unsealed_in_a_stranded_pool_keeps_later_writes)
{
	struct tenant *tenant = &self->others[0];
	int stranded = 0;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	SKIP(return, "a sanitizer dies under a limit on addresses");
#endif
	for (size_t slack = SIZE; slack <= 4 * SIZE; slack += SIZE / 4) {
		ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
		ASSERT_OK(tenant_add(tenant, 1, SIZE) ?: berth_pool_seal(tenant->pool));
		ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
		stranded += strand(tenant->pool, slack);
		ASSERT_OK(berth_unseal(tenant->blocks[0]) ?: place_in_base_pages(tenant->pool));
		ASSERT_OK(berth_fill(tenant->blocks[0], 9, SIZE));
		ASSERT_OK(pool_cycle(tenant->pool, BERTH_TIER_DISK));
		ASSERT_OK(bytes_check(tenant->blocks[0], SIZE, 9) ?: tenant_destroy(tenant));
	}
	if (!stranded)
		SKIP(return, "this host moves pages in place");
}

struct claimant {
	struct tenant *tenant;
	bool pins;
	bool early; /* Its call returned before the migration was let go on. */
	int result;
};

static void *claim_last_block(void *data)
{
	struct claimant *claimant = data;
	struct tenant *tenant = claimant->tenant;

	claimant->result = claimant->pins ? berth_pool_pin_lazy(tenant->pool) :
					    berth_await(tenant->blocks[tenant->count - 1], SIZE);
	claimant->early = !load_acquire(&migration.released);
	return NULL;
}

TEST_F(evict, a_lazy_pin_and_an_await_wait_for_its_end)
{
	struct claimant claimants[] = { { &self->weights, true }, { &self->weights, false } };
	pthread_t threads[ARRAY_SIZE(claimants)];

	ASSERT_OK(tenant_add(&self->weights, 3, SIZE));
	START_MIGRATION();
	for (size_t i = 0; i < ARRAY_SIZE(claimants); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, claim_last_block, &claimants[i]));
	usleep(100000);
	EXPECT_OK(finish_migration());
	for (size_t i = 0; i < ARRAY_SIZE(claimants); i++) {
		pthread_join(threads[i], NULL);
		EXPECT_EQ(0, claimants[i].result);
		EXPECT_FALSE(claimants[i].early);
	}
	ASSERT_OK(berth_pool_unpin(self->pool) ?: tenant_check(&self->weights));
}

TEST_HARNESS_MAIN
