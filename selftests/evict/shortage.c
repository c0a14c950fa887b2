// SPDX-License-Identifier: MIT
/* Rivals for the memory, and drivers that refuse. */
#include "selftests/evict/fixture.h"

/* Another process takes all of a model's device memory but @leave; elsewhere a limit does. */
#define RIVAL(leave) ASSERT_OK(rival(self, variant, leave))
#define RIVAL_GONE UINT64_MAX

static int rival(FIXTURE_DATA(evict) * self, const FIXTURE_VARIANT(evict) * variant, uint64_t leave)
{
	uint64_t held = node_usage(variant->node, variant->memory).held_bytes;

	if (!self->model || !self->on_device)
		return berth_node_set_limit(variant->node, variant->memory,
					    leave == RIVAL_GONE ? 0 : held + leave + 1);
	self->model->rival(0, leave);
	return 0;
}

static bool same_counts(struct model_counts a, struct model_counts b)
{
	return !memcmp(&a, &b, sizeof(a));
}

/* Queues and staging come and go; what is compared is what stays after a trim. */
static struct model_counts settled_counts(struct berth_pool *pool, int node)
{
	if (berth_pool_trim(pool))
		abort();
	return driver_counts(node);
}

TEST_F(evict, a_restore_without_room_changes_nothing_and_can_be_repeated)
{
	struct model_counts counts, after;

	ASSERT_OK(tenant_add(&self->weights, 8, 2 * MiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	counts = driver_counts(variant->node);

	RIVAL(5 * 2 * MiB);
	ASSERT_FAILS(-ENOMEM, berth_pool_restore(self->pool), "cannot restore pool \"weights\"");
	ASSERT_FAILS(-ENOMEM, berth_pool_pin(self->pool), "cannot restore");
	RIVAL(RIVAL_GONE);
	ASSERT_EVICTED(&self->weights);
	ASSERT_EQ(0, evict_info(self->pool).pins);
	ASSERT_EQ(16 * MiB, evict_info(self->pool).ram_bytes);
	/* Each thread that happens to get a piece registers staging, so those need a trim. */
	after = driver_counts(variant->node);
	after.registrations = counts.registrations;
	ASSERT_TRUE(same_counts(counts, after));

	counts = settled_counts(self->pool, variant->node);
	RIVAL(5 * 2 * MiB);
	ASSERT_EQ(-ENOMEM, berth_pool_restore(self->pool));
	RIVAL(RIVAL_GONE);
	ASSERT_TRUE(same_counts(counts, settled_counts(self->pool, variant->node)));
	for (size_t i = 0; i < 8; i++)
		ASSERT_TRUE(cpu_faults(self->weights.blocks[i], false));
	ASSERT_RESTORES(&self->weights);
}

TEST_F(evict, a_rival_gets_all_the_memory_after_evict)
{
	const int cpu = BERTH_CPU(0);
	uint64_t all = self->model ? self->model->available(0) : 0;

	ASSERT_OK(tenant_add_odd(&self->weights));
	/* A mapping for the CPU, where there can be one, keeps a buffer alive as well. */
	berth_make_resident(self->weights.blocks[5], &cpu, 1, BERTH_ACCESS_READ_WRITE);
	for (int tier = BERTH_TIER_HOST; tier <= BERTH_TIER_DISK; tier++) {
		ASSERT_OK(berth_pool_evict(self->pool, tier));
		ASSERT_EQ(evict_info(self->pool).ram_bytes * (variant->node == cpu),
			  node_usage(variant->node, variant->memory).held_bytes);
		if (self->model) {
			ASSERT_EQ(0, self->model->held(0));
			ASSERT_EQ(all, self->model->available(0));
		}
		RIVAL(0);
		ASSERT_EQ(-ENOMEM, berth_pool_restore(self->pool));
		RIVAL(RIVAL_GONE);
		ASSERT_RESTORES(&self->weights);
	}
}

TEST_F(evict, a_full_device_can_still_be_evicted)
{
	ASSERT_OK(tenant_add_odd(&self->weights));
	/* Gives up the queue that the patterns came through. */
	ASSERT_OK(berth_pool_trim(self->pool));
	RIVAL(0);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_RESTORES(&self->weights);
	RIVAL(RIVAL_GONE);
}

TEST_F(evict, memory_that_goes_after_it_was_seen_is_an_ordinary_error)
{
	struct tenant *idle = &self->others[0];
	bool on_query;
	void *block;

	ADD_POOL(0, .name = "idle");
	ASSERT_OK(tenant_add(&self->weights, 1, 2 * MiB));
	ASSERT_OK(tenant_add(idle, 1, 2 * MiB));
	ASSERT_OK(berth_pool_set_evict_opts(idle->pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));

	/* It would fit if the idle pool went, but for a rival that is quicker. */
	RIVAL(6 * MiB);
	on_query = self->model && self->on_device && !self->model->set("rival-on-query", "1");
	if (!on_query)
		RIVAL(2 * MiB);
	ASSERT_FAILS(-ENOMEM, berth_alloc(self->pool, 8 * MiB, 0, &block), "cannot allocate 8");
	if (on_query)
		self->model->set("rival-on-query", NULL);
	RIVAL(RIVAL_GONE);
	ASSERT_RESIDENT(&self->weights);
	ASSERT_RESTORES(idle);
}

TEST_F(evict, the_drivers_refusal_evicts_a_pool_that_opted_in)
{
	struct tenant *idle = &self->others[0];

	ADD_POOL(0, .name = "idle");
	ASSERT_OK(tenant_add(idle, 2, 2 * MiB));
	ASSERT_OK(berth_pool_set_evict_opts(idle->pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	RIVAL(0);
	ASSERT_OK(tenant_add(&self->weights, 1, 4 * MiB));
	ASSERT_EVICTED(idle);
	RIVAL(RIVAL_GONE);
	ASSERT_RESTORES(idle);
}

enum step {
	ALLOCATE,
	EVICT,
	RESTORE
};

static int take_step(struct berth_pool *pool, enum step step, enum berth_tier tier, void **block)
{
	if (step == ALLOCATE)
		return berth_alloc(pool, 3 * MiB, 0, block);
	return step == EVICT ? berth_pool_evict(pool, tier) : berth_pool_restore(pool);
}

/* Fails the nth driver call of @step, for every n. */
static void sweep(struct __test_metadata *_metadata, FIXTURE_DATA(evict) * self, int node,
		  enum step step, enum berth_tier tier)
{
	struct tenant *tenant = &self->weights;
	bool reached = true;

	for (uint64_t nth = 1; reached; nth++) {
		struct model_counts counts;
		void *block = NULL;
		int ret;

		if (step == RESTORE)
			ASSERT_OK(berth_pool_evict(self->pool, tier));
		counts = settled_counts(self->pool, node);
		self->model->fail(nth, false);
		ret = take_step(self->pool, step, tier, &block);
		reached = self->model->failed();
		self->model->fail(0, false);
		ASSERT_TRUE(reached || !ret);
		if (ret) {
			ASSERT_EQ(step == RESTORE, is_evicted(tenant))
			TH_LOG("call %d: %s", (int)nth, berth_last_error());
			ASSERT_TRUE(same_counts(counts, settled_counts(self->pool, node)))
			TH_LOG("call %d: %s", (int)nth, berth_last_error());
			ASSERT_OK(take_step(self->pool, step, tier, &block));
		}
		ASSERT_OK(berth_free(block));
		ASSERT_RESTORES(tenant);
	}
}

TEST_F(evict, every_driver_call_may_fail)
{
	if (!self->model)
		SKIP(return, "there is no modelled driver to fail");
	ASSERT_OK(tenant_add(&self->weights, 1, 100));
	ASSERT_OK(tenant_add(&self->weights, 1, 70000));
	sweep(_metadata, self, variant->node, ALLOCATE, 0);
	for (int tier = BERTH_TIER_HOST; tier <= BERTH_TIER_DISK; tier++) {
		sweep(_metadata, self, variant->node, EVICT, tier);
		sweep(_metadata, self, variant->node, RESTORE, tier);
	}
}

TEST_F(evict, a_restore_that_fails_at_any_chunk_gives_all_back)
{
	void *block;

	if (!self->model)
		SKIP(return, "there is no modelled driver to fail");
	/* Left alone, so that only the chunks cost time. */
	for (int i = 0; i < 3; i++)
		ASSERT_OK(berth_alloc(self->pool, 4096, 2 * MiB, &block));
	ASSERT_GE(pool_stats(self->pool).chunks, 2);
	sweep(_metadata, self, variant->node, RESTORE, BERTH_TIER_HOST);
}

TEST_F(evict, trim_retries_a_backup_that_the_driver_would_not_let_go)
{
	ASSERT_OK(tenant_add(&self->weights, 1, 2 * MiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	if (self->model)
		self->model->fail(1, true);
	ASSERT_OK(tenant_free(&self->weights, 0));
	if (self->model)
		self->model->fail(0, false);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).backup_bytes);
}

FIXTURE(hung){};
FIXTURE_VARIANT(hung){};
FIXTURE_VARIANT_ADD(hung, amd){};

FIXTURE_SETUP(hung)
{
	if (!model_kfd())
		SKIP(return, "there is no modelled driver to fail");
	ASSERT_EQ(0, setenv("BERTH_KFD_TIMEOUT_MS", "50", 1));
	/* What a hung engine may still reach is never given back. */
	model_kfd()->allow_leaks();
}

FIXTURE_TEARDOWN(hung)
{
}

TEST_F(hung, a_copy_that_never_ends_releases_nothing)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = BERTH_AMD(0) };
	struct berth_pool *pool;
	void *block;

	ASSERT_EQ(0, model_kfd()->set("sdma_hang", "1"));
	ASSERT_OK(berth_pool_create(&opts, &pool));
	ASSERT_OK(berth_alloc(pool, 2 * MiB, 0, &block));
	ASSERT_EQ(-EIO, berth_pool_evict(pool, BERTH_TIER_HOST));
	ASSERT_EQ(2 * MiB, pool_stats(pool).held_bytes);
	ASSERT_EQ(0, model_kfd()->write(0, block, "", 1));
	ASSERT_FAILS(-EIO, berth_alloc(pool, 1, 0, &block), "timed out");
	ASSERT_EQ(-EIO, berth_pool_restore(pool));
}

TEST_HARNESS_MAIN
