// SPDX-License-Identifier: MIT
/* Evict and restore in the background. A stalled disk holds a job still halfway. */
#include <poll.h>

#include "selftests/evict/fixture.h"

#define SIZE (4 * MiB)

static bool ends_within(struct berth_job *job, int milliseconds)
{
	return poll(&(struct pollfd){ berth_job_fd(job), POLLIN }, 1, milliseconds) == 1;
}

static uint64_t bytes_done(struct berth_job *job)
{
	uint64_t done = 0;

	berth_job_progress(job, &done, NULL);
	return done;
}

/* The live block that lies last in the backup. */
static size_t highest(const struct tenant *tenant)
{
	size_t index = 0;

	for (size_t i = 1; i < tenant->count; i++)
		if ((uintptr_t)tenant->blocks[i] > (uintptr_t)tenant->blocks[index])
			index = i;
	return index;
}

#define STALL_DISK()                      \
	do {                              \
		self->disk->faults = 0;   \
		self->disk->from = 0;     \
		self->disk->stall = true; \
	} while (0)

TEST_F(evict, jobs_of_a_pool_run_in_order_and_signal_their_end)
{
	struct berth_job *jobs[3];
	uint64_t done, total;

	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	ASSERT_OK(berth_pool_evict_start(self->pool, BERTH_TIER_DISK, &jobs[0]));
	ASSERT_OK(berth_pool_restore_start(self->pool, &jobs[1]));
	ASSERT_OK(berth_pool_evict_start(self->pool, BERTH_TIER_HOST, &jobs[2]));
	for (int i = 2; i >= 0; i--) {
		ASSERT_TRUE(ends_within(jobs[i], 20000));
		ASSERT_OK(berth_job_progress(jobs[i], &done, &total));
		ASSERT_EQ(SIZE, done);
		ASSERT_EQ(SIZE, total);
		/* Too late to matter. */
		ASSERT_OK(berth_job_cancel(jobs[i]));
		ASSERT_OK(berth_job_wait(jobs[i]));
	}
	ASSERT_EQ(SIZE, evict_info(self->pool).ram_bytes);
	ASSERT_RESTORES(&self->weights);
}

TEST_F(evict, a_jobs_error_reaches_the_thread_that_waits)
{
	struct berth_job *job;

	ASSERT_OK(berth_pool_pin(self->pool));
	ASSERT_OK(berth_pool_evict_start(self->pool, BERTH_TIER_HOST, &job));
	ASSERT_FAILS(-EBUSY, berth_job_wait(job), "\"weights\" is pinned");
}

TEST_F(evict, others_go_on_while_a_job_is_halfway)
{
	struct berth_job *job;
	uint64_t total;
	void *block;

	USE_BAD_DISK();
	ASSERT_OK(tenant_add(&self->weights, 4, SIZE / 4));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = SIZE / 2)));
	for (int restoring = 0; restoring < 2; restoring++) {
		STALL_DISK();
		ASSERT_OK(restoring ? berth_pool_restore_start(self->pool, &job) :
				      berth_pool_evict_start(self->pool, BERTH_TIER_AUTO, &job));
		ASSERT_TRUE(bad_disk_faulted(self->disk));
		EXPECT_FALSE(ends_within(job, 0));
		EXPECT_OK(berth_job_progress(job, NULL, &total));
		EXPECT_EQ(SIZE / 2, bytes_done(job));
		EXPECT_EQ(restoring ? SIZE - SIZE / 4 : SIZE, total);
		EXPECT_EQ(restoring ? BERTH_STATE_RESTORING : BERTH_STATE_EVICTING,
			  evict_info(self->pool).state);

		ADD_POOL(restoring, .name = "busy");
		EXPECT_OK(tenant_add(&self->others[restoring], 2, 70000));
		EXPECT_OK(tenant_cycle(&self->others[restoring], BERTH_TIER_HOST));
		EXPECT_EQ(-EBUSY, berth_alloc(self->pool, 1, 0, &block));
		EXPECT_EQ(-EBUSY, berth_pool_destroy(self->pool));
		EXPECT_OK(tenant_free(&self->weights, highest(&self->weights)));

		self->disk->stall = false;
		ASSERT_OK(berth_job_wait(job));
	}
	ASSERT_RESIDENT(&self->weights);
}

TEST_F(evict, a_cancelled_job_leaves_the_pool_as_it_was)
{
	struct berth_job *job, *queued;

	USE_BAD_DISK();
	ASSERT_OK(tenant_add(&self->weights, 1, SIZE));
	STALL_DISK();
	ASSERT_OK(berth_pool_evict_start(self->pool, BERTH_TIER_DISK, &job));
	ASSERT_TRUE(bad_disk_faulted(self->disk));
	/* One that only waits for its turn ends at once. */
	ASSERT_OK(berth_pool_restore_start(self->pool, &queued));
	ASSERT_OK(berth_job_cancel(queued));
	ASSERT_FAILS(-ECANCELED, berth_job_wait(queued), "cancelled");
	ASSERT_OK(berth_job_cancel(job));
	self->disk->stall = false;
	ASSERT_FAILS(-ECANCELED, berth_job_wait(job), "cannot evict");
	ASSERT_RESIDENT(&self->weights);
	ASSERT_TRUE(bad_disk_emptied(self->disk));

	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	STALL_DISK();
	ASSERT_OK(berth_pool_restore_start(self->pool, &job));
	ASSERT_TRUE(bad_disk_faulted(self->disk));
	ASSERT_OK(berth_job_cancel(job));
	self->disk->stall = false;
	ASSERT_FAILS(-ECANCELED, berth_job_wait(job), "cannot restore");
	ASSERT_EVICTED(&self->weights);
	ASSERT_RESTORES(&self->weights);
}

TEST_HARNESS_MAIN
