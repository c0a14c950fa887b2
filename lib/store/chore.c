// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/thread.h"
#include "lib/store/chore.h"

/* Less than this takes about a millisecond, and is not worth a thread. */
#define BACKGROUND_MIN (64 * MiB)

/* The chores of the calling thread's current call. The list is set up on first use. */
static __thread struct list own_chores;
static __thread size_t own_bytes;

static DEFINE_LIST(queue);
static pthread_cond_t idle = PTHREAD_COND_INITIALIZER;
static bool working;

static void in_child(void)
{
	pthread_cond_init(&idle, NULL);
	working = false;
}

DEFINE_GLOBAL_LOCK(queue_lock, RANK_LEAF, .child = in_child);

static void run_all(struct list *chores)
{
	struct saved_error cause;

	error_save(&cause);
	while (chores->next && !list_empty(chores)) {
		struct chore *chore = list_first_entry(chores, struct chore, link);

		list_del(&chore->link);
		chore->run(chore);
	}
	error_restore(&cause);
}

static void run_own(void)
{
	run_all(&own_chores);
	own_bytes = 0;
}

/* The caller has set @working. */
static void *work(void *unused __maybe_unused)
{
	struct call call;
	DEFINE_LIST(taken);

	call_enter(&call);
	pthread_mutex_lock(&queue_lock);
	while (!list_empty(&queue)) {
		list_splice_tail(&queue, &taken);
		pthread_mutex_unlock(&queue_lock);
		run_all(&taken);
		run_own();
		pthread_mutex_lock(&queue_lock);
	}
	working = false;
	pthread_cond_broadcast(&idle);
	pthread_mutex_unlock(&queue_lock);
	call_leave(&call, 0);
	return NULL;
}

bool chores_finish(void)
{
	bool any = own_chores.next && !list_empty(&own_chores), inherited;

	run_own();
	pthread_mutex_lock(&queue_lock);
	any |= working;
	while (working)
		pthread_cond_wait(&idle, &queue_lock);
	/* The child of a fork() has its parent's queue, but not its thread. */
	inherited = working = !list_empty(&queue);
	pthread_mutex_unlock(&queue_lock);
	if (inherited)
		work(NULL);
	return any || inherited;
}

static void finish_at_exit(void)
{
	chores_finish();
}

/* This comes after the drivers have started, so it runs before their own handlers. */
static void watch_exit(void)
{
	atexit(finish_at_exit);
}

static void dispatch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_t thread;
	bool start;

	if (own_bytes < BACKGROUND_MIN) {
		run_own();
		return;
	}
	pthread_once(&once, watch_exit);
	own_bytes = 0;
	pthread_mutex_lock(&queue_lock);
	list_splice_tail(&own_chores, &queue);
	start = !working;
	working = true;
	pthread_mutex_unlock(&queue_lock);
	if (!start)
		return;
	if (thread_start(&thread, work, NULL))
		work(NULL);
	else
		pthread_detach(thread);
}

void chore_add(struct chore *chore, void (*run)(struct chore *chore), size_t bytes)
{
	if (!own_chores.next)
		list_init(&own_chores);
	chore->run = run;
	list_add_tail(&chore->link, &own_chores);
	own_bytes += bytes;
	call_defer(dispatch);
}
