// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/compiler.h"
#include "lib/budget/wakeup.h"

#define SLEEPERS 1U
#define STEP 2U

static struct wakeups own;
static struct wakeups *in_use = &own;
static __thread uint32_t posted; /* What this thread has added to the word. */

void wakeups_share(struct wakeups *shared)
{
	uint64_t ours = load_relaxed(&own.stamps), theirs = 0;

	/* The stamps that this process has given out stay the earlier ones. */
	while (shared && theirs < ours &&
	       !__atomic_compare_exchange_n(&shared->stamps, &theirs, ours, true, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED))
		;
	store_release(&in_use, shared ?: &own);
}

uint64_t next_stamp(void)
{
	struct wakeups *wakeups = load_acquire(&in_use);
	uint64_t count = __atomic_add_fetch(&wakeups->stamps, 1, __ATOMIC_RELAXED);

	/* The child of a fork() goes on from here, without the group's counter. */
	if (wakeups != &own)
		store_relaxed(&own.stamps, count);
	return count + 1;
}

/* A futex, unlike a condition variable, survives a process that is killed while it waits. */
void wakeup_post_to(struct wakeups *wakeups)
{
	if (!(__atomic_fetch_add(&wakeups->word, STEP, __ATOMIC_SEQ_CST) & SLEEPERS))
		return;
	__atomic_and_fetch(&wakeups->word, ~SLEEPERS, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, &wakeups->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void wakeup_post(void)
{
	posted += STEP;
	wakeup_post_to(load_acquire(&in_use));
}

uint32_t wakeup_mark(void)
{
	return (load_acquire(&load_acquire(&in_use)->word) & ~SLEEPERS) - posted;
}

void wakeup_wait(uint32_t mark, uint64_t ns)
{
	struct timespec timeout = { ns / (1000 * NS_PER_MS), ns % (1000 * NS_PER_MS) };
	struct wakeups *wakeups = load_acquire(&in_use);
	uint32_t unchanged = (mark + posted) | SLEEPERS;

	if (__atomic_or_fetch(&wakeups->word, SLEEPERS, __ATOMIC_SEQ_CST) == unchanged)
		syscall(SYS_futex, &wakeups->word, FUTEX_WAIT, unchanged, &timeout, NULL, 0);
}
