// SPDX-License-Identifier: MIT
#include <stddef.h>

#include "lib/base/fork.h"

static struct fork_guard *guards[NR_RANKS];
static unsigned int epoch = 1;

void fork_guard_add(struct fork_guard *guard, enum lock_rank rank)
{
	guard->next = guards[rank];
	guards[rank] = guard;
}

unsigned int process_epoch(void)
{
	return epoch;
}

static void before_fork(void)
{
	for (int rank = 0; rank < NR_RANKS; rank++) {
		for (struct fork_guard *guard = guards[rank]; guard; guard = guard->next) {
			pthread_mutex_lock(guard->lock);
			if (guard->prepare)
				guard->prepare();
		}
	}
}

/* Innermost first, so that a hook may take the locks below its own. */
static void after_fork(int in_child)
{
	for (int rank = NR_RANKS - 1; rank >= 0; rank--) {
		for (struct fork_guard *guard = guards[rank]; guard; guard = guard->next) {
			void (*hook)(void) = in_child ? guard->child : guard->parent;

			if (hook)
				hook();
			pthread_mutex_unlock(guard->lock);
		}
	}
}

static void in_parent(void)
{
	after_fork(0);
}

static void in_child(void)
{
	epoch++;
	after_fork(1);
}

__attribute__((constructor)) static void fork_init(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}
