// SPDX-License-Identifier: MIT
/* Jobs: operations on threads of their own. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/base/thread.h"
#include "lib/evict/operation.h"

/* The object behind a struct berth_job. */
struct job {
	struct operation op;
	pthread_t thread;
	int fd;
	unsigned int epoch;
	bool waited; /* Under jobs_lock: a thread is in berth_job_wait(). */

	/* Under the pool's lock. The job's thread holds @running until the work is over. */
	struct waiter waiter;
	struct holding running;

	int result;
	struct saved_error cause;
};

/* Keeps a job from being freed while another thread asks about it. */
DEFINE_GLOBAL_LOCK(jobs_lock, RANK_LEAF);
static struct handle_table handles;

static void *run_job(void *data)
{
	struct job *job = data;
	struct turn *turn = &job->op.change.turn;
	struct call call;

	waiter_become(&job->waiter);
	call_enter(&call);
	pool_lock(turn->pool);
	job->result = turn_wait(turn) ?: job->op.run(&job->op);
	turn_end(turn);
	wait_end(&job->waiter);
	holding_drop(&job->running);
	pool_unlock(turn->pool);
	/* Blocks that were freed meanwhile count as done. */
	if (!job->result)
		store_relaxed(&turn->done, turn->total);
	error_save(&job->cause);
	operation_free(&job->op);
	call_leave(&call, job->result);
	eventfd_write(job->fd, 1);
	waiter_become(NULL);
	return NULL;
}

/* It queues here, so that the jobs of a pool run in the order of their calls. */
static int launch(struct pool *pool, struct job *job)
{
	struct turn *turn = &job->op.change.turn;
	int ret;

	turn->background = true;
	ret = turn_queue(pool, turn);
	if (ret)
		return ret;
	holding_init(&job->running);
	holding_take(&job->running, &job->waiter);
	wait_begin(&job->waiter, &pool->turn_holder);
	ret = thread_start(&job->thread, run_job, job);
	if (!ret)
		return 0;
	wait_end(&job->waiter);
	turn_end(turn);
	return fail(ret, "cannot start a thread for the job: %s; check \"ulimit -u\"",
		    errno_text(ret).s);
}

int job_start(struct pool *pool, const struct operation *op, struct berth_job **result)
{
	struct job *job = calloc(1, sizeof(*job));
	struct berth_job *handle = job ? handle_add(&handles, job) : NULL;
	int ret;

	if (!handle) {
		ret = fail_no_metadata();
		goto out_free;
	}
	job->op = *op;
	job->epoch = process_epoch();
	job->fd = fd_above_streams(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (job->fd < 0) {
		ret = fail(-errno, "a job takes a descriptor: %s; raise \"ulimit -n\"",
			   errno_text(errno).s);
		goto out_remove;
	}
	ret = launch(pool, job);
	if (ret)
		goto out_close;
	*result = handle;
	return 0;

out_close:
	close(job->fd);
out_remove:
	handle_remove(&handles, handle);
out_free:
	free(job);
	return ret;
}

/* Returns with jobs_lock held, unless it fails. */
static int enter_job(const struct berth_job *handle, struct job **job)
{
	int ret;

	pthread_mutex_lock(&jobs_lock);
	*job = handle_find(&handles, handle);
	if (*job && (*job)->epoch == process_epoch())
		return 0;
	if (*job)
		ret = fail(-ENODEV,
			   "the job runs in the process that started it, not in its child");
	else if (handle)
		ret = fail(-EINVAL, "that job has been waited for; its handle is no longer valid");
	else
		ret = fail(-EINVAL, "the job is NULL");
	pthread_mutex_unlock(&jobs_lock);
	return ret;
}

DEFINE_CALL(berth_job_fd, struct berth_job *, handle)
{
	struct job *job;
	int ret = enter_job(handle, &job);

	if (ret)
		return ret;
	ret = job->fd;
	pthread_mutex_unlock(&jobs_lock);
	return ret;
}

DEFINE_CALL(berth_job_progress, struct berth_job *, handle, uint64_t *, done, uint64_t *, total)
{
	struct job *job;
	uint64_t all;
	int ret = enter_job(handle, &job);

	if (ret)
		return ret;
	all = load_relaxed(&job->op.change.turn.total);
	if (done)
		*done = min_size(load_relaxed(&job->op.change.turn.done), all);
	if (total)
		*total = all;
	pthread_mutex_unlock(&jobs_lock);
	return 0;
}

DEFINE_CALL(berth_job_cancel, struct berth_job *, handle)
{
	struct pool *pool;
	struct job *job;
	int ret = enter_job(handle, &job);

	if (ret)
		return ret;
	store_relaxed(&job->op.change.turn.cancelled, true);
	pool = operation_pool(&job->op);
	pthread_mutex_unlock(&jobs_lock);
	/* It may be waiting for its turn. A pool's lock stays usable after the pool has gone. */
	pool_lock(pool);
	pthread_cond_broadcast(&pool->changed);
	pool_unlock(pool);
	return 0;
}

static int wait_until_done(struct job *job)
{
	struct pool *pool = operation_pool(&job->op);
	int ret = 0;

	pool_lock(pool);
	while (!ret && job->running.holder) {
		if (events_in_fence(pool) || !wait_begin(waiter_self(), &job->running)) {
			ret = fail(
				-EDEADLK,
				"that job waits for this callback, which so cannot wait for it; do that after the callback");
		} else {
			pool_wait(pool);
			wait_end(waiter_self());
		}
	}
	pool_unlock(pool);
	return ret;
}

DEFINE_CALL(berth_job_wait, struct berth_job *, handle)
{
	struct job *job;
	bool taken;
	int ret = enter_job(handle, &job);

	if (ret)
		return ret;
	taken = job->waited;
	job->waited = true;
	pthread_mutex_unlock(&jobs_lock);
	if (taken)
		return fail(-EINVAL, "another thread is waiting for that job; wait once for each");
	ret = wait_until_done(job);
	if (ret) {
		pthread_mutex_lock(&jobs_lock);
		job->waited = false;
		pthread_mutex_unlock(&jobs_lock);
		return ret;
	}
	pthread_join(job->thread, NULL);
	handle_remove(&handles, handle);
	/* A thread that found the job before that has finished with it once this lock is free. */
	pthread_mutex_lock(&jobs_lock);
	pthread_mutex_unlock(&jobs_lock);
	ret = job->result;
	if (ret)
		error_restore(&job->cause);
	close(job->fd);
	free(job);
	return ret;
}
