// SPDX-License-Identifier: MIT
/* berth_pool_pin_wait(), among processes and among the threads of one that is in no group. */
#include "selftests/group/fixture.h"

FIXTURE_VARIANT_ADD(group, threads){ BERTH_CPU(0), BERTH_MEMORY_HOST, .in_threads = true };

TEST_F(group, a_wait_ends_when_room_comes_or_time_is_up)
{
	SET_LIMIT(1);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .name = "holder", .units = 1);
	ASSERT_DOES(A, PIN);

	ASSERT_GETS(-EINVAL, B, PIN_WAIT, .timeout_ms = -2);
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 0);
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 30);
	ASSERT_GE(B->reply.seconds, 0.03);
	ASSERT_SAID(B, self->in_threads ? "holder" : name_of(A));
	ASSERT_EQ(0, B->reply.info.pins);

	ASSERT_QUEUES(B, 0);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
	ASSERT_EQ(1, B->reply.info.pins);
	ASSERT_DOES(B, CHECK);

	ASSERT_QUEUES(A, 0);
	SET_LIMIT(2);
	ASSERT_RESULT(0, A);
}

TEST_F(group, a_pool_that_can_never_fit_does_not_wait)
{
	ADD_EVICTED(A, 0, .units = 2);
	SET_LIMIT(1);
	ASSERT_GETS(-ENOMEM, A, PIN_WAIT, .timeout_ms = -1);
}

TEST_F(group, waiters_are_served_in_order)
{
	struct puppet *waiters[] = { D, B, E, C }, *holder = A;

	SET_LIMIT(1);
	for (int i = 1; i < PUPPETS; i++)
		ADD_EVICTED(&self->puppets[i], 0, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		ASSERT_QUEUES(waiters[i], 0);

	/* One that was served out of turn would keep the room, and this would not end. */
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		ASSERT_DOES(holder, UNPIN);
		holder = waiters[i];
		ASSERT_RESULT(0, holder);
		for (size_t later = i + 1; later < ARRAY_SIZE(waiters); later++)
			ASSERT_FALSE(puppet_has_result(waiters[later]));
	}
}

/* A and B could overlap their pins for ever, and never leave all the room free. */
TEST_F(group, a_large_waiter_is_not_starved)
{
	SET_LIMIT(2);
	ADD_EVICTED(C, 0, .units = 2);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(C, 0);

	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 0);
	ASSERT_SAID(B, "behind others");
	ASSERT_QUEUES(B, 0);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, C);
	ASSERT_FALSE(puppet_has_result(B));
	ASSERT_DOES(C, CHECK);
	ASSERT_DOES(C, UNPIN);
	ASSERT_RESULT(0, B);
}

TEST_F(group, a_waiter_that_times_out_leaves_the_queue)
{
	SET_LIMIT(2);
	ADD_EVICTED(C, 0, .units = 2);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_GETS(-ETIMEDOUT, C, PIN_WAIT, .timeout_ms = 20);
	ASSERT_DOES(B, PIN_WAIT, .timeout_ms = 0);
}

/* The waiter ahead needs A's pin to end, so A must not wait behind it. */
TEST_F(group, a_thread_that_holds_a_pin_goes_out_of_turn)
{
	SET_LIMIT(2);
	ADD_EVICTED(B, 0, .units = 2);
	ADD_EVICTED(A, 1, .units = 1);
	ADD_POOL(A, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(B, 0);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_TAKES_TURN(A, 1);
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, B);
}

TEST_F(group, two_that_are_half_resident_both_get_a_turn)
{
	ADD_POOL(A, .units = 2);
	ADD_POOL(B, .units = 2);
	for (int round = 0; round < 5; round++) {
		SET_LIMIT(0);
		ASSERT_TAKES_TURN(A, 0);
		ASSERT_TAKES_TURN(B, 0);
		ASSERT_DOES(A, EVICT, .units = 1);
		ASSERT_DOES(B, EVICT, .units = 1);
		ASSERT_EQ(BERTH_STATE_PARTIAL, B->reply.info.state);
		SET_LIMIT(2);

		SEND(A, PIN_WAIT, .timeout_ms = -1);
		SEND(B, PIN_WAIT, .timeout_ms = -1);
		for (int i = 0; i < 2; i++) {
			SEND(&self->puppets[i], CHECK);
			SEND(&self->puppets[i], UNPIN);
		}
		for (int i = 0; i < 3; i++) {
			ASSERT_RESULT(0, A);
			ASSERT_RESULT(0, B);
		}
	}
}

TEST_F(group, of_two_that_have_pinned_half_each_the_later_gives_up)
{
	SET_LIMIT(2);
	ADD_EVICTED(A, 1, .units = 1);
	ADD_EVICTED(B, 1, .units = 1);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_DOES(A, PIN);
	ASSERT_DOES(B, PIN);

	ASSERT_QUEUES(A, 1);
	ASSERT_GETS(-EDEADLK, B, PIN_WAIT, .pool = 1, .timeout_ms = -1);
	ASSERT_SAID(B, "unpin first");
	ASSERT_DOES(B, UNPIN);
	ASSERT_RESULT(0, A);
	ASSERT_DOES(A, CHECK, .pool = 1);
}

TEST_F(group, a_waiter_that_cannot_fit_beside_a_fixed_pool_holds_nobody_up)
{
	SET_LIMIT(4);
	ADD_EVICTED(B, 0, .units = 3);
	ADD_POOL(A, .units = 2, .manual = true);
	ADD_POOL(C, .units = 1);
	ADD_EVICTED(D, 0, .units = 1);
	ASSERT_QUEUES(B, 0);
	ASSERT_TAKES_TURN(C, 0);
	ASSERT_TAKES_TURN(D, 0);
	ASSERT_DOES(A, DESTROY);
	ASSERT_RESULT(0, B);
}

TEST_F(group, a_waiter_delays_only_the_pins_of_pools_whose_room_it_needs)
{
	struct puppet *large = A, *waiter = B, *small = C, *fixed = D;

	SET_LIMIT(6);
	ADD_EVICTED(waiter, 0, .name = "waiter", .units = 4);
	ADD_POOL(large, .units = 4);
	ADD_POOL(small, .units = 1);
	ADD_POOL(fixed, .units = 1, .manual = true);
	ASSERT_DOES(large, PIN);
	ASSERT_QUEUES(waiter, 0);
	ASSERT_DOES(small, PIN_WAIT, .timeout_ms = 0);
	ASSERT_DOES(fixed, PIN_WAIT, .timeout_ms = 0);

	ADD_POOL(E, .units = 0);
	ASSERT_GETS(-ETIMEDOUT, E, PIN_WITH_ROOM, .units = 4);
	ASSERT_SAID(E, self->in_threads ? "first \"waiter\"" : name_of(waiter));
	ASSERT_DOES(large, UNPIN);
	ASSERT_RESULT(0, waiter);
}

TEST_F(group, a_wait_ends_with_the_cause_if_the_only_victim_cannot_be_saved)
{
	SET_LIMIT(1);
	ADD_EVICTED(B, 0, .units = 1);
	ADD_POOL(A, .units = 1, .spill_dir = "/dev/null/x");
	ASSERT_GETS(-ENOMEM, B, PIN_WAIT, .timeout_ms = -1);
	ASSERT_SAID(B, "/dev/null/x");
	ASSERT_DOES(A, CHECK);
}

#define MODELS 3
#define REQUESTS 12

struct request_thread {
	pthread_t thread;
	struct puppet watched;
	struct tenant *model;
	int ret;
};

static void *serve_request(void *data)
{
	struct request_thread *request = data;
	struct berth_pool *pool = request->model->pool;

	store_release(&request->watched.reply.thread, gettid());
	request->ret = berth_pool_pin_wait(pool, -1)	    ?:
			       tenant_check(request->model) ?:
							      berth_pool_unpin(pool);
	return NULL;
}

TEST(waiters_for_one_pool_are_served_together)
{
	BERTH_OPTS(berth_pool_opts, opts, .node = BERTH_CPU(0));
	struct request_thread requests[REQUESTS] = { 0 };
	struct tenant models[MODELS + 1] = { 0 };

	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, UNIT));
	for (struct tenant *model = models; model <= models + MODELS; model++) {
		ASSERT_OK(berth_pool_create(&opts, &model->pool));
		ASSERT_OK(berth_pool_set_evict_opts(model->pool,
						    EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
		ASSERT_OK(tenant_add(model, 1, 4096));
	}
	ASSERT_OK(berth_pool_pin(models[MODELS].pool));
	for (int i = 0; i < REQUESTS; i++) {
		requests[i] =
			(struct request_thread){ .watched.fd = -1, .model = &models[i % MODELS] };
		ASSERT_EQ(0,
			  pthread_create(&requests[i].thread, NULL, serve_request, &requests[i]));
		while (!load_acquire(&requests[i].watched.reply.thread))
			sched_yield();
		ASSERT_TRUE(puppet_await_queued(&requests[i].watched));
	}
	ASSERT_OK(berth_pool_unpin(models[MODELS].pool));
	for (int i = 0; i < REQUESTS; i++) {
		pthread_join(requests[i].thread, NULL);
		EXPECT_EQ(0, requests[i].ret);
	}
	for (int i = 0; i <= MODELS; i++) {
		EXPECT_EQ(i < MODELS, evict_info(models[i].pool).restores);
		EXPECT_OK(tenant_destroy(&models[i]));
	}
}

TEST_HARNESS_MAIN
