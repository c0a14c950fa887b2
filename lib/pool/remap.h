/* SPDX-License-Identifier: MIT */
/*
 * What must happen around a change that takes blocks' pages away, which is an eviction or a
 * migration. Each call needs the pool's lock and turn, and drops the lock for a while.
 */
#ifndef LIB_POOL_REMAP_H
#define LIB_POOL_REMAP_H

#include "lib/pool/change.h"

/* -EBUSY if the pool is pinned, or there are @exports. It keeps the lock. */
int remap_check(const struct pool *pool, size_t exports);

/*
 * Runs quiesce and before_remap, before change_begin(). With @one_block only a live block will
 * move, so freed ones that wait for fences keep their pages and need not be waited for.
 */
int remap_give_notice(struct pool *pool, bool one_block);
/* Waits for every GPU that can reach the pool and can be waited for, and then for the fences. */
int remap_wait_for_work(struct pool *pool, bool one_block);
/* Likewise, but only for the GPUs that can reach the chunks of @change. */
int remap_wait_for_change(struct change *change, bool one_block);
/* After change_end(): runs after_remap if that is owed and the pool is wholly present. */
void remap_finish(struct pool *pool);

#endif
