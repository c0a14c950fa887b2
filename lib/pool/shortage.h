/* SPDX-License-Identifier: MIT */
/* What a pool does when it is refused the backing for a block. */
#ifndef LIB_POOL_SHORTAGE_H
#define LIB_POOL_SHORTAGE_H

#include "lib/pool/pool.h"

/*
 * Locked: the pool was refused at least @size bytes. The first time this gives up the pool's own
 * slack. After that it waits for fences, or evicts other pools unless the pool has to queue for
 * that, without the lock. *@tries starts at 0. Returns whether another try makes sense.
 */
bool pool_find_room(struct pool *pool, size_t size, unsigned int *tries);

/*
 * Locked, and outside the pool's turn: a call for @size bytes has ended with @ret. If the pool waits
 * and room would help, this repeats the call by @retry, which gets the lock. Returns the result.
 */
int pool_wait_for_room(struct pool *pool, int ret, size_t size,
		       int (*retry)(struct pool *pool, void *data), void *data);

/* Such a call, while it waits. */
struct shortage {
	struct berth_pool *pool;
	int wait_ms;
	size_t lacking; /* The new backing that it needs, as far as is known. */
	bool hopeless;	/* Its last failure was no matter of room. */
	int (*retry)(struct pool *pool, void *data);
	void *data;
};

/* Unlocked: repeats the call. It gives -ENOMEM too if the pool was evicted meanwhile. */
int shortage_retry(struct shortage *shortage);

#endif
