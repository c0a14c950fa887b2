// SPDX-License-Identifier: MIT
/* What holds eviction off, and the callbacks around it. */
#include "selftests/evict/fixture.h"

/* Notes each callback by a letter, if the pool is usable in it. */
struct listener {
	const struct tenant *tenant;
	char heard[16];
	int quiesce_result;
};

static void hear(struct listener *listener, char letter)
{
	listener->heard[strlen(listener->heard)] = tenant_check(listener->tenant) ? '?' : letter;
}

static int quiesce(struct berth_pool *pool, void *data)
{
	hear(data, 'q');
	return ((struct listener *)data)->quiesce_result;
}

static void before_remap(struct berth_pool *pool, void *data)
{
	hear(data, 'b');
}

static void after_remap(struct berth_pool *pool, void *data)
{
	hear(data, 'a');
}

#define LISTEN(listener)                                                                 \
	ASSERT_OK(berth_pool_set_evict_opts(                                             \
		self->pool, EVICT_OPTS(.quiesce = quiesce, .before_remap = before_remap, \
				       .after_remap = after_remap, .data = (listener))))

TEST_F(evict, a_pin_refuses_and_then_callbacks_fire)
{
	struct listener listener = { &self->weights };
	uint64_t generation = evict_info(self->pool).generation;

	ASSERT_OK(tenant_add(&self->weights, 1, 4096));
	LISTEN(&listener);
	ASSERT_OK(berth_pool_pin(self->pool));
	ASSERT_OK(berth_pool_pin(self->pool));
	for (uint64_t pins = 2; pins; pins--) {
		ASSERT_EQ(pins, evict_info(self->pool).pins);
		ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "pinned");
		ASSERT_OK(berth_pool_unpin(self->pool));
	}
	ASSERT_STREQ("", listener.heard);
	ASSERT_EQ(generation, evict_info(self->pool).generation);

	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_STREQ("qb", listener.heard);
	ASSERT_OK(berth_pool_pin(self->pool));
	ASSERT_RESTORES(&self->weights);
	ASSERT_STREQ("qba", listener.heard);
	ASSERT_GT(evict_info(self->pool).generation, generation);
}

TEST_F(evict, a_migration_gives_the_same_notice)
{
	struct listener listener = { &self->weights, .quiesce_result = -ETIMEDOUT };
	const int peer = find_peer(variant->node, variant->memory);
	struct berth_pool_info info = { .sz = sizeof(info) };

	ASSERT_OK(berth_pool_info(self->pool, &info));
	if (!peer || !(info.caps & BERTH_CAP_MIGRATE))
		SKIP(return, "this memory has nowhere to migrate to");
	ASSERT_OK(tenant_add(&self->weights, 1, 4096));
	LISTEN(&listener);
	ASSERT_FAILS(-ETIMEDOUT, berth_pool_migrate(self->pool, peer), "quiesce");
	listener.quiesce_result = 0;
	ASSERT_OK(berth_pool_migrate(self->pool, peer));
	ASSERT_STREQ("qqba", listener.heard);
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
}

TEST_F(evict, a_failed_attempt_lets_the_caller_register_again)
{
	struct listener listener = { &self->weights, .quiesce_result = -ETIMEDOUT };

	ASSERT_OK(tenant_add(&self->weights, 1, 4096));
	LISTEN(&listener);
	ASSERT_FAILS(-ETIMEDOUT, berth_pool_evict(self->pool, BERTH_TIER_HOST), "quiesce");
	ASSERT_STREQ("q", listener.heard);

	listener.quiesce_result = 0;
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", "/dev/null/folder", 1));
	ASSERT_FAILS(-ENOTDIR, berth_pool_evict(self->pool, BERTH_TIER_DISK), "/dev/null/folder");
	ASSERT_STREQ("qqba", listener.heard);
	ASSERT_EQ(0, evict_info(self->pool).generation);
	ASSERT_RESIDENT(&self->weights);
}

/* Stands for the caller's own queue, whose last write lands only when it is waited for. */
static int finish_write(struct berth_pool *pool, void *data)
{
	FIXTURE_DATA(evict) *self = data;
	char bytes[64];

	memset(bytes, 0x5a, sizeof(bytes));
	if (self->model)
		return self->model->write(0, self->weights.blocks[0], bytes, sizeof(bytes));
	return berth_copy(self->weights.blocks[0], bytes, sizeof(bytes));
}

TEST_F(evict, the_backup_holds_what_quiesce_waited_for)
{
	ASSERT_OK(tenant_add(&self->weights, 1, 64));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool,
					    EVICT_OPTS(.quiesce = finish_write, .data = self)));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(self->weights.blocks[0], 64, 0x5a));
}

static int meddle(struct berth_pool *pool, void *data)
{
	int *results = data;

	results[0] = berth_pool_evict(pool, BERTH_TIER_HOST);
	results[1] = berth_pool_destroy(pool);
	results[2] = berth_pool_pin(pool);
	return 0;
}

TEST_F(evict, a_callback_cannot_deadlock_its_pool)
{
	int results[3] = { 1, 1, 1 };

	ASSERT_OK(tenant_add(&self->weights, 1, 64));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool,
					    EVICT_OPTS(.quiesce = meddle, .data = results)));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "pinned");
	ASSERT_EQ(-EDEADLK, results[0]);
	ASSERT_EQ(-EDEADLK, results[1]);
	ASSERT_EQ(0, results[2]);
	ASSERT_RESIDENT(&self->weights);
}

TEST_F(evict, a_live_export_refuses)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct berth_pool_opts *opts = POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE);
	struct tenant *tenant = &self->others[0];

	if (berth_pool_create(opts, &tenant->pool) == -EOPNOTSUPP)
		SKIP(return, "this memory cannot be exported");
	ASSERT_OK(tenant_add(tenant, 1, 4096));
	ASSERT_OK(berth_export(tenant->blocks[0], &share));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(tenant->pool, BERTH_TIER_HOST), "exports");
	ASSERT_EQ(0, close(share.fd));
	ASSERT_OK(berth_unexport(tenant->blocks[0]));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_HOST));
}

TEST_HARNESS_MAIN
