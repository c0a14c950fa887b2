// SPDX-License-Identifier: MIT
/* Allocations, loads and restores that wait for room, among processes and among threads. */
#include <fcntl.h>

#include "selftests/group/fixture.h"

FIXTURE_VARIANT_ADD(group, threads){ BERTH_CPU(0), BERTH_MEMORY_HOST, .in_threads = true };

/* A holds @count units under a pin. */
#define ADD_BUSY(count)                                      \
	do {                                                 \
		ADD_POOL(A, .name = "busy", .units = count); \
		ASSERT_DOES(A, PIN);                         \
	} while (0)

#define ASSERT_NAMES_BUSY(puppet) ASSERT_SAID(puppet, self->in_threads ? "busy" : name_of(A))

TEST_F(group, each_call_that_needs_room_waits_for_it)
{
	static const enum order_type calls[] = { ORDER_ALLOC, ORDER_LOAD, ORDER_GROW, ORDER_RESTORE,
						 ORDER_PIN };

	SET_LIMIT(2);
	ADD_POOL(A, .units = 2);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		ADD_EVICTED(B, 0, .units = i >= 3, .wait_ms = -1, .manual = i % 2);
		if (i < 3)
			ASSERT_DOES(B, RESTORE);
		ASSERT_DOES(A, PIN);
		puppet_send(B, &(struct order){ calls[i], .units = 1 });
		ASSERT_TRUE(puppet_await_queued(B));
		ASSERT_DOES(A, UNPIN);
		ASSERT_RESULT(0, B);
		ASSERT_EQ(UNIT, B->reply.info.present_bytes);
		ASSERT_DOES(B, CHECK);
		ASSERT_DOES(B, DESTROY);
	}
}

TEST_F(group, a_wait_that_times_out_names_the_holder_and_leaves_nothing)
{
	SET_LIMIT(2);
	ADD_BUSY(2);
	ADD_POOL(B, .wait_ms = 20);
	ASSERT_GETS(-ETIMEDOUT, B, ALLOC, .units = 1);
	ASSERT_GE(B->reply.seconds, 0.02);
	ASSERT_NAMES_BUSY(B);
	ASSERT_GETS(-ETIMEDOUT, B, LOAD, .units = 1);
	ASSERT_NAMES_BUSY(B);
	ASSERT_EQ(0, B->reply.info.present_bytes + B->reply.info.absent_bytes + B->reply.info.pins);
	ASSERT_CREATE_GETS(-EINVAL, C, .wait_ms = -2);
}

TEST_F(group, what_could_never_fit_evicts_nobody_and_does_not_wait)
{
	SET_LIMIT(3);
	ADD_EVICTED(B, 0, .units = 2, .wait_ms = -1);
	ADD_POOL(A, .name = "busy", .units = 2);
	ADD_POOL(C, .wait_ms = -1);
	ASSERT_GETS(-ENOMEM, C, ALLOC, .units = 4);
	ASSERT_NAMES_BUSY(C);
	ASSERT_GETS(-ENOMEM, C, LOAD, .units = 4);
	ASSERT_GETS(-ENOMEM, B, ALLOC, .units = 2);
	ASSERT_GETS(-ENOMEM, B, PIN_WITH_ROOM, .units = 2, .timeout_ms = -1);
	ASSERT_STATE(RESIDENT, A, 0);
}

TEST_F(group, allocations_and_pins_share_one_order)
{
	SET_LIMIT(1);
	ADD_EVICTED(C, 0, .units = 1);
	ADD_BUSY(1);
	ADD_POOL(B, .wait_ms = -1);
	ADD_POOL(D, .wait_ms = -1);
	ASSERT_WAITS(B, ALLOC, .units = 1);
	ASSERT_QUEUES(C, 0);
	ASSERT_WAITS(D, LOAD, .units = 1);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
	ASSERT_RESULT(0, C);
	ASSERT_FALSE(puppet_has_result(D));
	ASSERT_DOES(C, UNPIN);
	ASSERT_RESULT(0, D);
}

/* Neither has room for the rest of its model while the other keeps the half that it has. */
TEST_F(group, a_pool_that_waits_gives_way_and_comes_back_with_its_block)
{
	SET_LIMIT(4);
	ADD_BUSY(1);
	ADD_POOL(B, .units = 2, .wait_ms = -1);
	ADD_POOL(C, .units = 1, .wait_ms = -1);
	ASSERT_WAITS(B, ALLOC, .units = 2);
	ASSERT_WAITS(C, LOAD, .units = 3);
	ASSERT_DOES(A, GROW, .units = 3);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
	ASSERT_RESULT(0, C);
	ASSERT_TAKES_TURN(B, 0);
	ASSERT_EQ(4 * UNIT, B->reply.info.present_bytes + B->reply.info.absent_bytes);
	ASSERT_TAKES_TURN(C, 0);
	ASSERT_TAKES_TURN(A, 0);
}

/* The waiter ahead needs A's pin to end, which it does only after this allocation. */
TEST_F(group, an_allocation_from_a_pinned_pool_goes_out_of_turn)
{
	SET_LIMIT(3);
	ADD_EVICTED(B, 0, .units = 3);
	ADD_POOL(C, .units = 2);
	ADD_POOL(A, .units = 1, .wait_ms = -1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(B, 0);
	ASSERT_DOES(A, ALLOC, .units = 2);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
}

TEST_F(group, of_two_allocations_that_block_each_other_the_later_gives_up)
{
	SET_LIMIT(2);
	for (int manual = 0; manual < 2; manual++) {
		ADD_POOL(A, .name = "busy", .units = 1, .wait_ms = -1, .manual = manual);
		ADD_POOL(B, .units = 1, .wait_ms = -1, .manual = manual);
		if (!manual) {
			ASSERT_DOES(A, PIN);
			ASSERT_DOES(B, PIN);
		}
		ASSERT_WAITS(A, ALLOC, .units = 1);
		ASSERT_GETS(-EDEADLK, B, ALLOC, .units = 1);
		ASSERT_NAMES_BUSY(B);
		ASSERT_DOES(B, DESTROY);
		ASSERT_RESULT(0, A);
		ASSERT_DOES(A, DESTROY);
	}
}

static int allocate_in_callback(struct berth_pool *pool, void *other)
{
	void *block;

	return berth_alloc(other, UNIT, 0, &block);
}

TEST(a_callback_and_a_pools_own_limit_do_not_wait_and_a_job_can_be_cancelled)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = BERTH_CPU(0), .limit = 2 * UNIT, .wait_ms = -1);
	struct tenant waiting = { 0 }, busy = { 0 };
	struct berth_job *job;

	ASSERT_OK(berth_pool_create(&opts, &waiting.pool) ?: berth_pool_create(&opts, &busy.pool));
	ASSERT_OK(tenant_add(&waiting, 2, UNIT));
	ASSERT_FAILS(-ENOMEM, tenant_add(&waiting, 1, UNIT), "its limit");
	ASSERT_OK(berth_pool_evict(waiting.pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 2 * UNIT));
	ASSERT_OK(tenant_add(&busy, 2, UNIT));

	ASSERT_OK(berth_pool_restore_start(waiting.pool, &job) ?: berth_job_cancel(job));
	ASSERT_EQ(-ECANCELED, berth_job_wait(job));
	ASSERT_OK(berth_pool_restore_start(waiting.pool, &job));
	ASSERT_OK(berth_pool_evict(busy.pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_job_wait(job) ?: tenant_check(&waiting));

	ASSERT_OK(tenant_destroy(&busy) ?: berth_pool_create(&opts, &busy.pool));
	ASSERT_OK(berth_pool_set_evict_opts(
		waiting.pool, EVICT_OPTS(.quiesce = allocate_in_callback, .data = busy.pool)));
	ASSERT_FAILS(-ENOMEM, berth_pool_evict(waiting.pool, BERTH_TIER_DISK), "quiesce");
	ASSERT_OK(tenant_destroy(&busy) ?: tenant_destroy(&waiting));
}

TEST(a_commit_waits_and_a_load_wakes_an_automatic_pool)
{
	BERTH_OPTS(berth_pool_opts, opts, .name = "busy", .node = BERTH_CPU(0), .wait_ms = 10);
	struct berth_file_block loaded = { 0, 4096 };
	int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct tenant busy = { 0 }, other = { 0 };
	void *sparse;

	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 2 * UNIT));
	ASSERT_OK(berth_pool_create(&opts, &busy.pool) ?: berth_pool_create(&opts, &other.pool));
	ASSERT_OK(berth_pool_set_evict_opts(busy.pool, EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	ASSERT_OK(berth_pool_pin(busy.pool) ?: tenant_add(&busy, 2, UNIT));
	ASSERT_OK(berth_alloc_sparse(other.pool, UNIT, 0, &sparse));
	ASSERT_FAILS(-ETIMEDOUT, berth_commit(sparse, UNIT), "by \"busy\"");
	ASSERT_OK(berth_pool_unpin(busy.pool) ?: berth_commit(sparse, UNIT));
	ASSERT_TRUE(is_evicted(&busy));

	ASSERT_OK(berth_pool_load(busy.pool, fd, &loaded, 1, NULL));
	ASSERT_EQ(0, memcmp(loaded.ptr, "\177ELF", 4));
	ASSERT_OK(berth_free(loaded.ptr) ?: tenant_destroy(&other));
	ASSERT_OK(berth_pool_pin(busy.pool) ?: tenant_check(&busy));
	ASSERT_OK(tenant_destroy(&busy) ?: close(fd));
}

TEST_HARNESS_MAIN
