/* SPDX-License-Identifier: MIT */
/* The order of the process-wide locks, and keeping their state usable in the child of a fork(). */
#ifndef LIB_BASE_FORK_H
#define LIB_BASE_FORK_H

#include <pthread.h>

#include "lib/base/assert.h"
#include "lib/base/registry.h"

/*
 * Locks nest in this order, and two of one rank never do. fork() takes them all, so the child
 * finds none held.
 */
enum lock_rank {
	RANK_OUTER,   /* may be held while taking any of those below */
	RANK_POOLS,   /* the list of pools */
	RANK_POOL,    /* a pool's own lock */
	RANK_BACKEND, /* taken under a pool's lock; may be held across driver calls */
	RANK_LEAF,    /* nothing is taken under it */
	NR_RANKS,
};

struct fork_guard {
	pthread_mutex_t *lock;
	enum lock_rank rank;
	/* Each may be NULL, and runs with @lock held. */
	void (*prepare)(void);
	void (*parent)(void);
	void (*child)(void);
};

/* Defines a file's mutex. The further arguments set hooks of struct fork_guard. */
#define DEFINE_GLOBAL_LOCK(name, its_rank, ...)                           \
	static pthread_mutex_t name = PTHREAD_MUTEX_INITIALIZER;          \
	static const struct fork_guard name##_guard = { .lock = &name,    \
							.rank = its_rank, \
							__VA_ARGS__ };    \
	REGISTRY_ADD(guards, name##_guard)

/* Installs the handlers for fork(), the first time. */
void fork_watch(void);

/* For debug builds: this thread is about to take a lock of @rank, or has given one up. */
void lock_order_note(enum lock_rank rank, bool taken);

#ifdef CONFIG_DEBUG
/* These look the rank of a process-wide lock up, and leave other mutexes unchecked. */
int checked_mutex_lock(pthread_mutex_t *mutex);
int checked_mutex_unlock(pthread_mutex_t *mutex);
#define pthread_mutex_lock(mutex) checked_mutex_lock(mutex)
#define pthread_mutex_unlock(mutex) checked_mutex_unlock(mutex)
#endif

/*
 * 1 in the process that loaded the library, and one more in each child. Driver
 * state made in another epoch belongs to an ancestor and is left alone.
 */
unsigned int process_epoch(void);

#endif
