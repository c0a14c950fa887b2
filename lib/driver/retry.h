/* SPDX-License-Identifier: MIT */
/*
 * Work that a driver refused, and that no caller is left to try again: giving a
 * buffer back, ending a registration, undoing half of a failed call. It all waits
 * on one list, since most refusals are transient.
 *
 * Each entry has an owner, which is any address that its module chooses. Only the
 * owner runs its entries, because only it knows which locks they need.
 */
#ifndef LIB_DRIVER_RETRY_H
#define LIB_DRIVER_RETRY_H

#include "lib/base/list.h"

/* Embedded in the object that waits, so that queueing cannot fail. */
struct retry {
	struct list link;
	const void *owner;
	/* Returns 0 once the work is done, and may then have freed the entry; else an errno. */
	int (*attempt)(struct retry *retry);
};

/* Queues @retry without trying it. */
void retry_later(struct retry *retry, const void *owner, int (*attempt)(struct retry *retry));
/* Tries @retry now, and queues it if that fails. The last error stays as it is. */
void retry_now_or_later(struct retry *retry, const void *owner,
			int (*attempt)(struct retry *retry));

/*
 * Tries each entry of @owner once, oldest first, and returns the last failure. Entries that
 * another thread is trying are skipped, so an owner that must see them done needs a lock.
 */
int retry_run(const void *owner);
/* The same for a caller that has a result of its own: the last error stays as it is. */
void retry_run_quietly(const void *owner);

#endif
