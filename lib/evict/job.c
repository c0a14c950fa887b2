// SPDX-License-Identifier: MIT
/* A turn on a thread of its own. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "lib/base/error.h"
#include "lib/store/io.h"
#include "lib/evict/state.h"
#include "lib/base/fork.h"

struct berth_job {
	struct turn turn;
	pthread_t thread;
	int fd;
	unsigned int process;
	int result;
	struct saved_error cause;
};

static void *run_job(void *data)
{
	struct berth_job *job = data;
	struct turn *turn = &job->turn;

	pool_lock(turn->pool);
	job->result = turn_wait(turn);
	if (!job->result)
		job->result =
			turn->kind == TURN_EVICT ? evict_in_turn(turn) : restore_in_turn(turn);
	turn_end(turn);
	pool_unlock(turn->pool);
	/* Blocks that were freed meanwhile count as done. */
	if (!job->result)
		store_relaxed(&turn->done, turn->total);
	error_save(&job->cause);
	eventfd_write(job->fd, 1);
	return NULL;
}

static int launch(struct berth_pool *pool, struct berth_job *job)
{
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	ret = turn_queue(pool, &job->turn);
	if (!ret) {
		ret = evict_thread_start(&job->thread, run_job, job);
		if (ret) {
			turn_end(&job->turn);
			error_set("cannot start a thread for the job: %s; check \"ulimit -u\"",
				  errno_text(ret).s);
		}
	}
	pool_unlock(pool);
	return ret;
}

static void free_job(struct berth_job *job)
{
	if (job->fd >= 0)
		close(job->fd);
	free(job);
}

static int start(struct berth_pool *pool, enum turn_kind kind, enum berth_tier tier,
		 struct berth_job **result)
{
	struct berth_job *job;
	int ret;

	if (!result)
		return fail(-EINVAL, "the place for the job is NULL");
	job = calloc(1, sizeof(*job));
	if (!job)
		return fail_no_metadata();
	job->turn = (struct turn){ .kind = kind, .tier = tier, .background = true };
	job->process = process_generation();
	job->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (job->fd < 0)
		ret = fail(-errno, "a job takes a descriptor: %s; raise \"ulimit -n\"",
			   errno_text(errno).s);
	else
		ret = launch(pool, job);
	if (ret)
		free_job(job);
	else
		*result = job;
	return ret;
}

int berth_pool_evict_start(struct berth_pool *pool, enum berth_tier tier, struct berth_job **job)
{
	int ret = evict_check_tier(tier);

	return ret ? ret : start(pool, TURN_EVICT, tier, job);
}

int berth_pool_restore_start(struct berth_pool *pool, struct berth_job **job)
{
	return start(pool, TURN_RESTORE, BERTH_TIER_AUTO, job);
}

static int check_job(const struct berth_job *job)
{
	if (!job)
		return fail(-EINVAL, "the job is NULL");
	if (job->process != process_generation())
		return fail(-ENODEV,
			    "the job runs in the process that started it, not in its child");
	return 0;
}

int berth_job_fd(struct berth_job *job)
{
	int ret = check_job(job);

	return ret ? ret : job->fd;
}

int berth_job_progress(struct berth_job *job, uint64_t *done, uint64_t *total)
{
	int ret = check_job(job);
	uint64_t all;

	if (ret)
		return ret;
	all = load_relaxed(&job->turn.total);
	if (done)
		*done = min_size(load_relaxed(&job->turn.done), all);
	if (total)
		*total = all;
	return 0;
}

int berth_job_cancel(struct berth_job *job)
{
	int ret = check_job(job);

	if (ret)
		return ret;
	/* It may be waiting for its turn. A pool's lock stays usable after the pool has gone. */
	store_relaxed(&job->turn.cancelled, true);
	pool_lock(job->turn.pool);
	pthread_cond_broadcast(&job->turn.pool->changed);
	pool_unlock(job->turn.pool);
	return 0;
}

static bool would_deadlock(struct berth_job *job)
{
	struct berth_pool *pool = job->turn.pool;
	bool behind_us;

	if (!in_evict_callback())
		return false;
	pool_lock(pool);
	behind_us = !list_empty(&job->turn.link) && turn_waits_for_us(pool);
	pool_unlock(pool);
	return behind_us;
}

int berth_job_wait(struct berth_job *job)
{
	int ret = check_job(job);

	if (ret)
		return ret;
	if (would_deadlock(job))
		return fail(-EDEADLK, "a pool's callback cannot wait for a job of that pool");
	pthread_join(job->thread, NULL);
	ret = job->result;
	if (ret)
		error_restore(&job->cause);
	free_job(job);
	return ret;
}
