// SPDX-License-Identifier: MIT
#include <time.h>

#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/thread.h"
#include "lib/store/chore.h"

/* Less than this takes about a millisecond, and is not worth a thread. */
#define BACKGROUND_MIN (64 * MiB)
/* The thread rests so many times as long as an optional chore took. */
#define REST_FACTOR 3
#define NS_PER_SECOND 1000000000

/* The chores of the calling thread's current call. The list is set up on first use. */
static __thread struct list own_chores;
static __thread size_t own_bytes;

/* queue_lock guards these, and each chore's @cancellable. */
static DEFINE_LIST(queue);
static DEFINE_LIST(optional_queue);
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool has_worker;
/* What the worker has in hand. */
static enum {
	DOING_NOTHING,
	DOING_NEEDED,
	DOING_OPTIONAL
} doing;

/* The child of a fork() has its parent's queues, but not its thread. */
static void in_child(void)
{
	pthread_cond_init(&changed, NULL);
	has_worker = false;
	doing = DOING_NOTHING;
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

/* Runs @taken, and the chores that they give rise to. It needs queue_lock, and drops it meanwhile. */
static void run_unlocked(struct list *taken)
{
	pthread_mutex_unlock(&queue_lock);
	run_all(taken);
	run_own();
	pthread_mutex_lock(&queue_lock);
}

/* These three are the worker's steps, and need queue_lock. */

static void do_needed(void)
{
	DEFINE_LIST(taken);

	doing = DOING_NEEDED;
	list_splice_tail(&queue, &taken);
	run_unlocked(&taken);
}

/* Returns the time until which the worker is to rest. */
static uint64_t do_one_optional(void)
{
	struct chore *chore = list_first_entry(&optional_queue, struct chore, link);
	uint64_t start = clock_ns(), end;
	DEFINE_LIST(taken);

	doing = DOING_OPTIONAL;
	chore->cancellable = false;
	list_del(&chore->link);
	list_add(&chore->link, &taken);
	run_unlocked(&taken);
	end = clock_ns();
	return end + REST_FACTOR * (end - start);
}

static void rest(uint64_t until)
{
	struct timespec time = { until / NS_PER_SECOND, until % NS_PER_SECOND };

	pthread_cond_clockwait(&changed, &queue_lock, CLOCK_MONOTONIC, &time);
}

/* The caller has set @has_worker. */
static void *work(void *unused __maybe_unused)
{
	uint64_t rests_until = 0;
	struct call call;

	call_enter(&call);
	pthread_mutex_lock(&queue_lock);
	while (!list_empty(&queue) || !list_empty(&optional_queue)) {
		if (!list_empty(&queue))
			do_needed();
		else if (clock_ns() >= rests_until)
			rests_until = do_one_optional();
		else
			rest(rests_until);
		doing = DOING_NOTHING;
		pthread_cond_broadcast(&changed);
	}
	has_worker = false;
	pthread_mutex_unlock(&queue_lock);
	call_leave(&call, 0);
	return NULL;
}

bool chores_finish(void)
{
	bool any = own_chores.next && !list_empty(&own_chores);
	DEFINE_LIST(inherited);

	run_own();
	pthread_mutex_lock(&queue_lock);
	any |= doing == DOING_NEEDED || !list_empty(&queue);
	/* An optional chore that is running may hold the last reference to something. */
	while (has_worker && (doing != DOING_NOTHING || !list_empty(&queue)))
		pthread_cond_wait(&changed, &queue_lock);
	list_splice_tail(&queue, &inherited);
	run_unlocked(&inherited);
	pthread_mutex_unlock(&queue_lock);
	return any;
}

/* Moves the calling thread's chores to the worker's queues. Needs queue_lock. */
static void hand_over(void)
{
	struct chore *chore, *next;

	list_for_each_entry_safe(chore, next, &own_chores, link) {
		list_del(&chore->link);
		list_add_tail(&chore->link, chore->optional ? &optional_queue : &queue);
		chore->cancellable = chore->optional;
	}
	own_bytes = 0;
	pthread_cond_broadcast(&changed);
}

static void dispatch(void)
{
	bool start;

	if (own_bytes < BACKGROUND_MIN) {
		run_own();
		return;
	}
	pthread_mutex_lock(&queue_lock);
	hand_over();
	start = !has_worker;
	has_worker = true;
	pthread_mutex_unlock(&queue_lock);
	if (start && thread_start_detached(work, NULL))
		work(NULL);
}

static void add(struct chore *chore, void (*run)(struct chore *chore), size_t bytes, bool optional)
{
	if (!own_chores.next)
		list_init(&own_chores);
	chore->run = run;
	chore->optional = optional;
	list_add_tail(&chore->link, &own_chores);
	own_bytes += bytes;
	call_defer(dispatch);
}

void chore_add(struct chore *chore, void (*run)(struct chore *chore), size_t bytes)
{
	add(chore, run, bytes, false);
}

void chore_add_optional(struct chore *chore, void (*run)(struct chore *chore), size_t bytes)
{
	add(chore, run, bytes, true);
}

bool chore_cancel(struct chore *chore)
{
	bool cancelled;

	pthread_mutex_lock(&queue_lock);
	cancelled = chore->cancellable;
	if (cancelled)
		list_del(&chore->link);
	chore->cancellable = false;
	if (cancelled && list_empty(&optional_queue))
		pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&queue_lock);
	return cancelled;
}
