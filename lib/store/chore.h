/* SPDX-License-Identifier: MIT */
/*
 * Slow work that no caller needs to wait for: unmapping RAM, registering it, punching and
 * closing files. It comes up under a pool's lock, so it is put off until the public call
 * returns. Little of it is then done at once, and much of it by a thread in the background.
 */
#ifndef LIB_STORE_CHORE_H
#define LIB_STORE_CHORE_H

#include "lib/base/list.h"

struct chore {
	struct list link;
	void (*run)(struct chore *chore); /* It may free the chore. */
};

/* @bytes tells how slow it is. */
void chore_add(struct chore *chore, void (*run)(struct chore *chore), size_t bytes);

/*
 * Does the calling thread's chores, and waits for those in the background. Returns whether there
 * were any, and so whether a refusal for lack of room is worth another try. No lock may be held.
 */
bool chores_finish(void);

#endif
