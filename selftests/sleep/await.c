// SPDX-License-Identifier: MIT
/* Using bytes before the wake has ended, and one pool leaving as another comes. */
#include <pthread.h>

#include "models/kfd/hazards.h"
#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define LAYER (2 * MiB)

TEST_F(evict, await_restores_just_those_bytes)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 3, LAYER));
	ASSERT_OK(berth_await(tenant->blocks[0], LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_await(tenant->blocks[1] + 5, 10));
	ASSERT_OK(block_check(tenant, 1));
	ASSERT_EQ(LAYER, pool_stats(self->pool).held_bytes);
	ASSERT_EQ(BERTH_STATE_PARTIAL, evict_info(self->pool).state);

	ASSERT_OK(berth_await(NULL, 0));
	ASSERT_FAILS(-EINVAL, berth_await(tenant, 1), "no live block");
	ASSERT_FAILS(-EINVAL, berth_await(tenant->blocks[1], LAYER + 1), "run past");
	ASSERT_FAILS(-EINVAL, berth_await(tenant->blocks[1] + 1, SIZE_MAX), "run past");
	ASSERT_RESTORES(tenant);
}

TEST_F(evict, a_lazy_pin_restores_nothing_and_holds_eviction_off)
{
	struct tenant *tenant = &self->weights;

	ASSERT_OK(tenant_add(tenant, 2, LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_pin_lazy(self->pool));
	ASSERT_EVICTED(tenant);
	ASSERT_OK(berth_await(tenant->blocks[0], LAYER));
	ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "pinned");
	ASSERT_OK(berth_pool_pin(self->pool));
	ASSERT_RESIDENT(tenant);
	ASSERT_EQ(2, evict_info(self->pool).pins);
	ASSERT_OK(berth_pool_unpin(self->pool));
	ASSERT_OK(berth_pool_unpin(self->pool));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_HOST));
}

/* Leaves blocks 0 and 1 in RAM, and block 2 on a disk that stalls. */
#define SLEEP_ACROSS_A_STALL(tenant)                                                             \
	do {                                                                                     \
		USE_BAD_DISK();                                                                  \
		ASSERT_OK(tenant_add(tenant, 3, LAYER));                                         \
		ASSERT_OK(berth_evict(self->pool, ONE_BLOCK(tenant, 2, .tier = BERTH_TIER_DISK), \
				      NULL));                                                    \
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));                        \
		self->disk->stall = true;                                                        \
	} while (0)

TEST_F(evict, awaited_bytes_are_usable_at_once_and_stay_if_the_rest_fails)
{
	struct tenant *tenant = &self->weights;
	struct berth_range order[3];
	struct berth_job *job;

	SLEEP_ACROSS_A_STALL(tenant);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		order[i] = BLOCK_RANGE(tenant, i);
	ASSERT_OK(berth_restore(self->pool, REQUEST(order, 3), &job));
	ASSERT_TRUE(bad_disk_faulted(self->disk));
	EXPECT_OK(berth_pool_pin_lazy(self->pool));
	EXPECT_OK(berth_await(tenant->blocks[1], LAYER));
	EXPECT_OK(block_check(tenant, 1));
	EXPECT_EQ(-EBUSY, block_check(tenant, 0));
	EXPECT_EQ(BERTH_STATE_RESTORING, evict_info(self->pool).state);
	EXPECT_OK(berth_fill(tenant->blocks[1], 9, LAYER));

	self->disk->error = EIO;
	self->disk->stall = false;
	ASSERT_EQ(-EIO, berth_job_wait(job));
	ASSERT_EQ(LAYER, pool_stats(self->pool).held_bytes);
	ASSERT_OK(bytes_check(tenant->blocks[1], LAYER, 9));
	ASSERT_FAILS(-EIO, berth_await(tenant->blocks[2], 1), "cannot read");
	self->disk->error = 0;
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(tenant->blocks[1], LAYER, 9));
	ASSERT_OK(block_check(tenant, 0));
	ASSERT_OK(block_check(tenant, 2));
}

/* The backup that the restore read is older than the bytes that were then sealed. */
TEST_F(evict, bytes_written_and_sealed_during_a_restore_are_saved_again)
{
	struct tenant *tenant = &self->weights;
	struct berth_job *job;

	SLEEP_ACROSS_A_STALL(tenant);
	ASSERT_OK(berth_pool_set_evict_opts(self->pool,
					    EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP)));
	ASSERT_OK(berth_restore(
		self->pool,
		REQUEST((struct berth_range[]){ BLOCK_RANGE(tenant, 0), BLOCK_RANGE(tenant, 2) },
			2),
		&job));
	ASSERT_TRUE(bad_disk_faulted(self->disk));
	EXPECT_OK(berth_await(tenant->blocks[0], LAYER));
	EXPECT_OK(berth_fill(tenant->blocks[0], 9, LAYER));
	EXPECT_OK(berth_seal(tenant->blocks[0]));
	self->disk->stall = false;
	ASSERT_OK(berth_job_wait(job));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(tenant->blocks[0], LAYER, 9));
}

TEST_F(evict, await_goes_on_after_a_cancelled_restore)
{
	struct tenant *tenant = &self->weights;
	struct berth_job *job;

	SLEEP_ACROSS_A_STALL(tenant);
	ASSERT_OK(berth_restore(self->pool, NULL, &job));
	ASSERT_TRUE(bad_disk_faulted(self->disk));
	ASSERT_OK(berth_job_cancel(job));
	self->disk->stall = false;
	ASSERT_OK(berth_await(tenant->blocks[2], LAYER));
	ASSERT_OK(block_check(tenant, 2));
	ASSERT_EQ(-ECANCELED, berth_job_wait(job));
	ASSERT_RESTORES(tenant);
}

#define ADD_MODEL(index, tier)                                                        \
	do {                                                                          \
		ADD_POOL(index, .name = "model " #index);                             \
		ASSERT_OK(berth_pool_set_evict_opts(                                  \
			self->others[index].pool,                                     \
			EVICT_OPTS(.flags = BERTH_EVICT_AUTO, .auto_tier = (tier)))); \
		ASSERT_OK(tenant_add(&self->others[index], 4, LAYER));                \
	} while (0)

TEST_F(evict, two_models_switch_in_the_room_of_one_and_a_quarter)
{
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 5 * LAYER));
	ADD_MODEL(0, BERTH_TIER_AUTO);
	ADD_MODEL(1, BERTH_TIER_AUTO);
	for (int turn = 0; turn < 4; turn++) {
		struct tenant *tenant = &self->others[turn % 2];

		ASSERT_OK(berth_pool_pin(tenant->pool));
		ASSERT_RESIDENT(tenant);
		ASSERT_EVICTED(&self->others[!(turn % 2)]);
		ASSERT_OK(berth_pool_unpin(tenant->pool));
	}
	/* The one that came had some of its memory before the other had gone. */
	ASSERT_EQ(5 * LAYER, node_usage(variant->node, variant->memory).peak_held);
}

TEST_F(evict, an_automatic_eviction_that_fails_halfway_is_mended_by_a_pin)
{
	struct tenant *coming = &self->others[0], *leaving = &self->others[1];

	USE_BAD_DISK();
	ADD_MODEL(0, BERTH_TIER_DISK);
	ADD_MODEL(1, BERTH_TIER_DISK);
	ASSERT_OK(berth_pool_evict(coming->pool, BERTH_TIER_DISCARD));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 4 * LAYER));
	self->disk->from = 2 * LAYER;
	self->disk->error = ENOSPC;
	ASSERT_EQ(-ENOMEM, berth_pool_pin(coming->pool));
	ASSERT_EVICTED(coming);
	self->disk->error = 0;
	ASSERT_OK(berth_pool_validate(leaving->pool));
	ASSERT_OK(berth_pool_pin(leaving->pool));
	ASSERT_RESIDENT(leaving);
}

/* So large a backup is released in the background. */
TEST_F(evict, the_room_of_a_backup_is_there_when_the_wake_returns)
{
	const size_t size = 64 * MiB;
	void *block;

	ASSERT_OK(berth_alloc(self->pool, size, 0, &block));
	ASSERT_OK(berth_fill(block, 3, size));
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST,
				       node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).held_bytes +
					       size));
	for (int cycle = 0; cycle < 2; cycle++) {
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		ASSERT_EQ(size, evict_info(self->pool).ram_bytes);
		ASSERT_OK(berth_pool_restore(self->pool));
		ASSERT_EQ(0, node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).backup_bytes);
	}
	ASSERT_OK(bytes_check((char *)block + size - MiB, MiB, 3));
}

TEST_F(evict, kfd_keeps_no_queue_and_no_backup_registered_while_asleep)
{
	uint64_t registered;

	if (!self->on_device || !self->model || self->model != model_kfd())
		SKIP(return, "only the KFD model counts this");
	ASSERT_OK(berth_pool_set_evict_opts(self->pool,
					    EVICT_OPTS(.flags = BERTH_EVICT_KEEP_BACKUP)));
	ASSERT_OK(tenant_add(&self->weights, 1, LAYER));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	registered = model_kfd_hazards().registered_bytes;
	ASSERT_GT(self->model->calls_named("CREATE_QUEUE"), 0);

	/* Three chunks take one thread, and so no more staging than one chunk did. */
	ASSERT_OK(tenant_add(&self->weights, 2, LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(registered, model_kfd_hazards().registered_bytes);
	ASSERT_EQ(self->model->calls_named("CREATE_QUEUE"),
		  self->model->calls_named("DESTROY_QUEUE"));
	ASSERT_RESTORES(&self->weights);
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, model_kfd_hazards().registered_bytes);
}

TEST_HARNESS_MAIN
