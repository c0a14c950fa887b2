/* SPDX-License-Identifier: MIT */
/*
 * Slow work that no caller needs to wait for: unmapping RAM, registering it, punching and
 * closing files. It comes up under a pool's lock, so it is put off until the public call
 * returns. Little of it is then done at once, and much of it by a thread in the background.
 * exit() waits for none of it, since the kernel frees all that is left.
 */
#ifndef LIB_STORE_CHORE_H
#define LIB_STORE_CHORE_H

#include "lib/base/list.h"

struct chore {
	struct list link;
	void (*run)(struct chore *chore); /* It may free the chore. */
	bool optional;
	bool cancellable; /* It is optional, and waits in the background's queue. */
};

/* @bytes tells how slow it is. */
void chore_add(struct chore *chore, void (*run)(struct chore *chore), size_t bytes);
/*
 * The same for work that only saves time later, and holds up the program while it runs. In the
 * background it comes after all other chores, with a rest after each, and nobody waits for it.
 */
void chore_add_optional(struct chore *chore, void (*run)(struct chore *chore), size_t bytes);
/* Takes an optional chore, or a zeroed one, out of the background's queue. False if it was not there. */
bool chore_cancel(struct chore *chore);

/*
 * Does the calling thread's chores, and waits for those in the background. Returns whether there
 * were any, and so whether a refusal for lack of room is worth another try. No lock may be held.
 */
bool chores_finish(void);

#endif
