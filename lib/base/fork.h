/* SPDX-License-Identifier: MIT */
/* Keeping process-wide state usable in the child of a fork(). */
#ifndef LIB_BASE_FORK_H
#define LIB_BASE_FORK_H

#include <pthread.h>

/* Locks nest in this order. fork() takes them all, so the child finds none held. */
enum lock_rank {
	RANK_OUTER,   /* may be held while taking any of those below */
	RANK_POOLS,   /* the list of pools, then each pool's lock */
	RANK_BACKEND, /* taken under a pool's lock; may be held across driver calls */
	RANK_LEAF,    /* nothing is taken under it */
	NR_RANKS,
};

struct fork_guard {
	pthread_mutex_t *lock;
	/* Each may be NULL, and runs with @lock held. */
	void (*prepare)(void);
	void (*parent)(void);
	void (*child)(void);
	struct fork_guard *next;
};

/* For constructors only. Guards of one rank must not nest. */
void fork_guard_add(struct fork_guard *guard, enum lock_rank rank);

/* Defines a file's mutex. The further arguments set hooks of struct fork_guard. */
#define DEFINE_GLOBAL_LOCK(name, rank, ...)                                      \
	static pthread_mutex_t name = PTHREAD_MUTEX_INITIALIZER;                 \
	__attribute__((constructor)) static void name##_guard(void)              \
	{                                                                        \
		static struct fork_guard guard = { .lock = &name, __VA_ARGS__ }; \
		fork_guard_add(&guard, rank);                                    \
	}                                                                        \
	struct fork_guard

/*
 * 1 in the process that loaded the library, and one more in each child. Driver
 * state made in another epoch belongs to an ancestor and is left alone.
 */
unsigned int process_epoch(void);

#endif
