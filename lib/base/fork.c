// SPDX-License-Identifier: MIT
#include <stddef.h>

#include "lib/base/fork.h"

#undef pthread_mutex_lock
#undef pthread_mutex_unlock

DECLARE_REGISTRY(guards, struct fork_guard);

static unsigned int epoch = 1;
/* A bit for each rank of which this thread holds a lock. While it forks, it holds them all. */
static __thread unsigned int ranks_held;
static __thread bool forking;

unsigned int process_epoch(void)
{
	return epoch;
}

void lock_order_note(enum lock_rank rank, bool taken)
{
	bool locks_are_in_order = !taken || !(ranks_held >> rank);

	if (forking)
		return;
	debug_assert(locks_are_in_order);
	ranks_held = taken ? ranks_held | 1U << rank : ranks_held & ~(1U << rank);
}

#ifdef CONFIG_DEBUG
static void note_if_ranked(const pthread_mutex_t *mutex, bool taken)
{
	for_each_registered(guard, guards)
		if ((*guard)->lock == mutex)
			lock_order_note((*guard)->rank, taken);
}

int checked_mutex_lock(pthread_mutex_t *mutex)
{
	note_if_ranked(mutex, true);
	return pthread_mutex_lock(mutex);
}

int checked_mutex_unlock(pthread_mutex_t *mutex)
{
	note_if_ranked(mutex, false);
	return pthread_mutex_unlock(mutex);
}
#endif

static void before_fork(void)
{
	forking = true;
	for (unsigned int rank = 0; rank < NR_RANKS; rank++) {
		for_each_registered(guard, guards) {
			if ((*guard)->rank != rank)
				continue;
			pthread_mutex_lock((*guard)->lock);
			if ((*guard)->prepare)
				(*guard)->prepare();
		}
	}
}

/* Innermost first, so that a hook may take the locks below its own. */
static void after_fork(bool in_child)
{
	for (unsigned int rank = NR_RANKS; rank--;) {
		for_each_registered(guard, guards) {
			void (*hook)(void) = in_child ? (*guard)->child : (*guard)->parent;

			if ((*guard)->rank != rank)
				continue;
			if (hook)
				hook();
			pthread_mutex_unlock((*guard)->lock);
		}
	}
	forking = false;
}

static void in_parent(void)
{
	after_fork(false);
}

static void in_child(void)
{
	epoch++;
	after_fork(true);
}

static void install_handlers(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

/*
 * The first call does this too, so nothing depends on the constructor. It only puts these handlers
 * inside those that the program installs before that call, which may then use the library.
 */
__attribute__((constructor)) void fork_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_handlers);
}
