// SPDX-License-Identifier: MIT
/* Blocks that grow and shrink in place. */
#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define STEP (2 * MiB)
#define SIZE (64 * GiB)

#define RESERVE(block)                                                                 \
	do {                                                                           \
		if (!(pool_caps(self->pool) & BERTH_CAP_SPARSE))                       \
			SKIP(return, "this memory lacks BERTH_CAP_SPARSE");            \
		ASSERT_OK(berth_alloc_sparse(self->pool, SIZE, 0, (void **)&(block))); \
	} while (0)

TEST_F(evict, only_committed_bytes_exist)
{
	BERTH_OPTS(berth_ptr_info, info);
	enum berth_access access;
	char *block, byte;

	RESERVE(block);
	ASSERT_OK(berth_query(block + SIZE - 1, &info));
	ASSERT_EQ(block, info.base);
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes + pool_stats(self->pool).peak_live);
	ASSERT_OK(berth_commit(block + STEP, 3 * STEP));
	ASSERT_OK(bytes_check(block + STEP, 3 * STEP, 0));
	ASSERT_OK(pattern_write(block + STEP, 3 * STEP, 1));
	ASSERT_OK(berth_commit(block, 4 * STEP));
	ASSERT_OK(pattern_check(block + STEP, 3 * STEP, 1));

	ASSERT_OK(berth_decommit(block + 2 * STEP, STEP));
	ASSERT_OK(berth_decommit(block + 2 * STEP, STEP));
	ASSERT_EQ(3 * STEP, pool_stats(self->pool).held_bytes);
	ASSERT_EQ(3 * STEP, pool_stats(self->pool).live_bytes);
	ASSERT_TRUE(cpu_faults(block + 2 * STEP, false));
	ASSERT_FAILS(-EFAULT, berth_copy(&byte, block + 2 * STEP, 1), "berth_commit()");
	ASSERT_EQ(-EFAULT, berth_fill(block, 1, 4 * STEP));
	ASSERT_EQ(-EFAULT, berth_await(block + STEP, 2 * STEP));
	ASSERT_OK(berth_get_residency(block + 2 * STEP, variant->node, &access));
	ASSERT_EQ(BERTH_ACCESS_NONE, access);
	ASSERT_OK(pattern_check(block + STEP, STEP, 1));

	ASSERT_OK(berth_commit(block + 2 * STEP, STEP));
	ASSERT_OK(bytes_check(block + 2 * STEP, STEP, 0));
	ASSERT_OK(berth_pool_validate(self->pool));
	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_pool_trim(self->pool));
	ASSERT_EQ(0, pool_stats(self->pool).held_bytes + pool_stats(self->pool).live_bytes);
}

TEST_F(evict, a_sparse_block_takes_no_chunk_that_is_there_already)
{
	struct tenant *tenant = &self->weights;
	void *block, *idle;

	ASSERT_OK(tenant_add_odd(tenant));
	ASSERT_OK(berth_alloc(self->pool, 12 * MiB, 0, &idle) ?: berth_free(idle));
	if (!(pool_caps(self->pool) & BERTH_CAP_SPARSE))
		SKIP(return, "this memory lacks BERTH_CAP_SPARSE");
	ASSERT_OK(berth_alloc_sparse(self->pool, STEP + 1, 0, &block));
	ASSERT_EQ(-EFAULT, berth_fill(block, 0, 1));
	ASSERT_OK(berth_commit(block, 2 * STEP));
	ASSERT_OK(tenant_add_odd(tenant));
	ASSERT_OK(berth_decommit(block, 2 * STEP));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_HOST));
}

TEST_F(evict, it_sleeps_and_wakes_with_its_holes)
{
	char *block;

	RESERVE(block);
	for (size_t i = 0; i < 6; i += 2)
		ASSERT_OK(berth_commit(block + i * STEP, STEP) ?:
				  pattern_write(block + i * STEP, STEP, i));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(3 * STEP, evict_info(self->pool).disk_bytes);
	ASSERT_FAILS(-EBUSY, berth_commit(block + STEP, STEP), "berth_pool_restore()");
	ASSERT_OK(berth_decommit(block + 2 * STEP, STEP));
	ASSERT_EQ(2 * STEP, evict_info(self->pool).disk_bytes);
	ASSERT_RESTORES(&self->weights);
	ASSERT_EQ(2 * STEP, pool_stats(self->pool).held_bytes);
	ASSERT_EQ(-EFAULT, berth_fill(block + 2 * STEP, 0, 1));
	ASSERT_OK(pattern_check(block, STEP, 0) ?: pattern_check(block + 4 * STEP, STEP, 4));

	/* Each step can also sleep alone. */
	ASSERT_OK(berth_evict(self->pool, REQUEST(&(struct berth_range){ block, 2 * STEP }, 1),
			      NULL));
	ASSERT_EQ(STEP, evict_info(self->pool).absent_bytes);
	ASSERT_OK(berth_commit(block, 2 * STEP) ?: berth_await(block, 2 * STEP));
	ASSERT_OK(pattern_check(block, STEP, 0) ?: bytes_check(block + STEP, STEP, 0));
}

TEST_F(evict, commits_count_against_every_limit)
{
	struct tenant *idle = &self->others[0];
	char *block;

	RESERVE(block);
	ASSERT_OK(berth_pool_set_limit(self->pool, 2 * STEP));
	ASSERT_OK(berth_commit(block, STEP));
	ASSERT_FAILS(-ENOMEM, berth_commit(block, 3 * STEP), "its limit");
	ASSERT_OK(berth_pool_set_limit(self->pool, 0));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 3 * STEP));
	ASSERT_FAILS(-ENOMEM, berth_commit(block, 4 * STEP), "the limit is 6 MiB");
	ASSERT_EQ(STEP, pool_stats(self->pool).held_bytes);
	ASSERT_EQ(STEP, pool_stats(self->pool).live_bytes);

	ADD_POOL(0, .name = "idle");
	ASSERT_OK(berth_pool_set_evict_opts(idle->pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	ASSERT_OK(tenant_add(idle, 1, STEP));
	ASSERT_OK(berth_commit(block, 3 * STEP));
	ASSERT_EVICTED(idle);
}

TEST_F(evict, a_new_step_gets_the_blocks_residency)
{
	const int peer = find_peer(variant->node, variant->memory);
	char *block;

	RESERVE(block);
	if (!peer)
		SKIP(return, "no second GPU reaches this memory");
	ASSERT_OK(berth_make_resident(block, &peer, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(berth_commit(block + STEP, STEP));
	if (self->model)
		ASSERT_EQ(BERTH_ACCESS_READ_WRITE, model_access(self->model, peer, block + STEP));
	ASSERT_OK(berth_free(block));
}

TEST_F(evict, what_a_sparse_block_cannot_do_is_refused)
{
	void *block, *plain;

	ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
	ASSERT_EQ(0, pool_caps(self->others[0].pool) & BERTH_CAP_SPARSE);
	ASSERT_FAILS(-EOPNOTSUPP, berth_alloc_sparse(self->others[0].pool, STEP, 0, &block),
		     "BERTH_CAP_SPARSE");
	RESERVE(block);
	ASSERT_OK(berth_alloc(self->pool, STEP, STEP, &plain));
	ASSERT_FAILS(-EINVAL, berth_commit(plain, STEP), "no sparse block");
	ASSERT_FAILS(-EINVAL, berth_decommit(plain, STEP), "no sparse block");
	ASSERT_FAILS(-EINVAL, berth_commit(&plain, STEP), "no live block");
	ASSERT_FAILS(-EINVAL, berth_commit(block + 4096, STEP), "multiples of 2 MiB");
	ASSERT_FAILS(-EINVAL, berth_commit(block, 4096), "multiples of 2 MiB");
	ASSERT_FAILS(-EINVAL, berth_commit(block + STEP, SIZE), "run past");
	ASSERT_FAILS(-EINVAL, berth_decommit(block + STEP, -STEP), "run past");
	ASSERT_FAILS(-EINVAL, berth_realloc(NULL, STEP, 0, &block), "berth_commit()");
	ASSERT_FAILS(-EINVAL, berth_seal(block), "sparse");
	ASSERT_OK(berth_commit(NULL, 0));
	ASSERT_OK(berth_pool_seal(self->pool));
	ASSERT_EQ(STEP, evict_info(self->pool).sealed_bytes);
}

TEST_F(evict, explicit_buffers_are_reported_but_pass_every_limit)
{
	BERTH_OPTS(berth_buffer_opts, opts, .node = variant->node, .memory = variant->memory);
	struct berth_buffer *buffer;
	int ret;

	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 1));
	ret = berth_buffer_create(&opts, STEP, &buffer);
	ASSERT_EQ(pool_caps(self->pool) & BERTH_CAP_VM ? 0 : -EOPNOTSUPP, ret);
	ASSERT_EQ(ret ? 0 : STEP, node_usage(variant->node, variant->memory).buffer_bytes);
	ASSERT_EQ(0, node_usage(variant->node, variant->memory).held_bytes);
	ASSERT_OK(ret ? 0 : berth_buffer_release(buffer));
	ASSERT_EQ(0, node_usage(variant->node, variant->memory).buffer_bytes);
}

TEST_HARNESS_MAIN
