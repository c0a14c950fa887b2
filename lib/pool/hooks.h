/* SPDX-License-Identifier: MIT */
/* What the allocator asks of the layers above it. "Locked" means under the pool's lock. */
#ifndef LIB_POOL_HOOKS_H
#define LIB_POOL_HOOKS_H

#include "lib/pool/block.h"
#include "lib/pool/copy.h"

/* lib/evict */

/* Locked. Around each buffer that a pool holds; the first may refuse with -ENOMEM. */
int budget_charge(struct berth_pool *pool, const struct home *home, size_t size);
void budget_uncharge(struct berth_pool *pool, const struct home *home, size_t size);
/*
 * A budget or the driver refused @pool a block of @size. True if memory came
 * back from elsewhere, so that another try makes sense. It may spoil the last error.
 */
bool evict_make_room(struct berth_pool *pool, size_t size);
/* Locked. A block was freed while its pool was not resident. */
void evict_block_freed(struct berth_pool *pool, uintptr_t addr, size_t size);
/* Before a pool is destroyed, unlocked: may refuse. Called again if destroying is retried. */
int evict_prepare_destroy(struct berth_pool *pool);
/* Unlocked: the pool stays after all. */
void evict_cancel_destroy(struct berth_pool *pool);
/* Unlocked, and keeps the last error: retries backups that a driver would not let go. */
void evict_trim(void);
/* Unlocked, with the pool empty and POOL_MOVING: drops pool->evict and any backup. */
void evict_destroy(struct berth_pool *pool);
/* Locked, in the child of a fork(): whether the backup of an evicted pool is the child's too. */
bool evict_survives_fork(struct berth_pool *pool);
/* Locked: whether the pool may not be remapped now. Sets the last error if so. */
bool evict_pinned(struct berth_pool *pool);

/* lib/stream */

/*
 * Whether this thread is in a fence of @pool, or for NULL of any pool. A change
 * of the pool waits for its fences, so a fence must not wait for the change.
 */
bool stream_in_fence(const struct berth_pool *pool);
/* Unlocked. Releases blocks whose fences are done, or waits for some. True if any came back. */
bool stream_reclaim(struct berth_pool *pool, bool wait);
/* Unlocked. Waits for every deferred free but the captured, and releases its block. */
int stream_settle(struct berth_pool *pool);
/* Unlocked. Waits for all fences, releases their blocks and drops pool->stream. */
int stream_destroy(struct berth_pool *pool);
/* Locked. Takes over a detached block whose note says that it is captured. */
void stream_keep_captured(struct block *block);

/* lib/migrate */

/* Locked, with the pool empty: drops pool->stranded, which is not NULL. */
void migrate_destroy(struct berth_pool *pool);

/* lib/vm */

/*
 * Describes the first bytes of @place, which arrives as plain host memory: it
 * may shorten it and say more. Returns 1 if vm_unlocate() must follow, 0 for
 * plain memory, or an errno for reserved addresses with nothing mapped.
 */
int vm_locate(struct endpoint *place, bool write);
void vm_unlocate(const struct endpoint *place);
/* Unlocked. Retries what drivers refused to take back or to undo. Keeps the last error. */
void vm_trim(void);

#endif
