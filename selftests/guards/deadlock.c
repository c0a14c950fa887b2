// SPDX-License-Identifier: MIT
/*
 * Rings of pools. Each is held by a thread whose callback or fence calls into the next pool, so
 * all would wait for ever. The one wait that closes the ring gets -EDEADLK, and the rest go on.
 */
#include <pthread.h>

#include "selftests/lib/harness.h"

#define RING_MAX 3

enum hold {
	BY_CALLBACK, /* An eviction, in its quiesce. */
	BY_JOB,	     /* The same on a job's thread. */
	BY_FENCE,    /* A trim, in the wait of a fence. */
};

struct member {
	struct berth_pool *pool, *next;
	enum hold hold;
	bool visited;
	int result; /* Of its call into @next. */
};

static pthread_barrier_t all_held;

FIXTURE(ring)
{
	struct member members[RING_MAX];
};

FIXTURE_VARIANT(ring)
{
	int count;
	enum hold holds[RING_MAX];
};

FIXTURE_VARIANT_ADD(ring, two_callbacks){ 2, { BY_CALLBACK, BY_CALLBACK } };
FIXTURE_VARIANT_ADD(ring, two_jobs){ 2, { BY_JOB, BY_JOB } };
FIXTURE_VARIANT_ADD(ring, two_fences){ 2, { BY_FENCE, BY_FENCE } };
FIXTURE_VARIANT_ADD(ring, three_callbacks){ 3, { BY_CALLBACK, BY_CALLBACK, BY_CALLBACK } };
FIXTURE_VARIANT_ADD(ring, one_of_each){ 3, { BY_CALLBACK, BY_JOB, BY_FENCE } };

/* An eviction waits both for another's callback and for the pool's fences. */
static int visit_next(void *data)
{
	struct member *member = data;

	if (member->visited)
		return 0;
	member->visited = true;
	pthread_barrier_wait(&all_held);
	member->result = berth_pool_evict(member->next, BERTH_TIER_HOST);
	return 0;
}

static int quiesce(struct berth_pool *pool, void *member)
{
	return visit_next(member);
}

static int not_yet(void *member)
{
	return 0;
}

FIXTURE_SETUP(ring)
{
	ASSERT_EQ(0, pthread_barrier_init(&all_held, NULL, variant->count));
	for (int i = 0; i < variant->count; i++) {
		struct member *member = &self->members[i];
		BERTH_OPTS(berth_evict_opts, opts, .quiesce = quiesce, .data = member);
		BERTH_OPTS(berth_fence, fence, member, not_yet, visit_next);
		void *ptr;

		member->hold = variant->holds[i];
		ASSERT_OK(berth_pool_create(NULL, &member->pool));
		ASSERT_OK(berth_alloc(member->pool, 64, 0, &ptr));
		ASSERT_OK(member->hold == BY_FENCE ?
				  berth_free_after(ptr, &fence) :
				  berth_pool_set_evict_opts(member->pool, &opts));
		self->members[(i + 1) % variant->count].next = member->pool;
	}
}

FIXTURE_TEARDOWN(ring)
{
	for (int i = 0; i < variant->count; i++) {
		EXPECT_OK(berth_pool_validate(self->members[i].pool));
		EXPECT_OK(berth_pool_destroy(self->members[i].pool));
	}
}

static int hold_pool(int index, const void *members)
{
	const struct member *member = (const struct member *)members + index;
	struct berth_job *job;

	if (member->hold == BY_FENCE) {
		int ret = berth_pool_trim(member->pool);

		/* Once the fence is over, the neighbour's eviction may get ahead of the trim. */
		return ret == -EBUSY ? 0 : ret;
	}
	if (member->hold == BY_CALLBACK)
		return berth_pool_evict(member->pool, BERTH_TIER_HOST);
	return berth_pool_evict_start(member->pool, BERTH_TIER_HOST, &job) ?: berth_job_wait(job);
}

TEST_F(ring, one_wait_is_refused)
{
	int refused = 0;

	ASSERT_EQ(0, run_threads(variant->count, hold_pool, self->members));
	for (int i = 0; i < variant->count; i++) {
		if (self->members[i].result == -EDEADLK)
			refused++;
		else
			ASSERT_EQ(0, self->members[i].result);
	}
	ASSERT_EQ(1, refused);
}

struct pair {
	struct berth_pool *outer, *inner;
	struct berth_job *job;
	int waited, pinned;
};

static int wait_for_inner_job(struct berth_pool *outer, void *data)
{
	struct pair *pair = data;
	int ret = berth_pool_evict_start(pair->inner, BERTH_TIER_HOST, &pair->job);

	if (!ret)
		pair->waited = berth_job_wait(pair->job);
	return ret;
}

static int pin_outer(struct berth_pool *inner, void *data)
{
	struct pair *pair = data;

	pair->pinned = berth_pool_pin(pair->outer);
	return pair->pinned ? 0 : berth_pool_unpin(pair->outer);
}

/* Whichever of the two waits begins later is refused. */
TEST(a_callback_waits_for_a_job_that_waits_for_it)
{
	struct pair pair = { 0 };
	BERTH_OPTS(berth_evict_opts, outer, .quiesce = wait_for_inner_job, .data = &pair);
	BERTH_OPTS(berth_evict_opts, inner, .quiesce = pin_outer, .data = &pair);

	ASSERT_OK(berth_pool_create(NULL, &pair.outer));
	ASSERT_OK(berth_pool_create(NULL, &pair.inner));
	ASSERT_OK(berth_pool_set_evict_opts(pair.outer, &outer));
	ASSERT_OK(berth_pool_set_evict_opts(pair.inner, &inner));
	ASSERT_OK(berth_pool_evict(pair.outer, BERTH_TIER_HOST));
	/* A refused wait leaves the job to be waited for again. */
	if (pair.waited)
		ASSERT_OK(berth_job_wait(pair.job));
	ASSERT_TRUE(!pair.waited || !pair.pinned);
	ASSERT_EQ(-EDEADLK, pair.waited ?: pair.pinned);
	ASSERT_OK(berth_pool_destroy(pair.outer));
	ASSERT_OK(berth_pool_destroy(pair.inner));
}

TEST_HARNESS_MAIN
