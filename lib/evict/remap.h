/* SPDX-License-Identifier: MIT */
/* For code that gives a resident pool's blocks other pages. */
#ifndef LIB_EVICT_REMAP_H
#define LIB_EVICT_REMAP_H

#include "lib/evict/turn.h"

/* Locked, in a turn; both drop the lock for a while. */

/* Waits for every GPU that can reach the pool and whose driver can wait. */
int remap_drain(struct turn *turn);
/* Runs quiesce and before_remap. Sets @warned once the moment of the second has passed. */
int remap_give_notice(struct turn *turn, bool *warned);

/* No lock may be held for these. */

/* Before pool_begin_change(): waits its turn and gives notice. -EBUSY: pinned or evicted. */
int remap_begin(struct berth_pool *pool, bool one_block, struct turn *turn);
/* After pool_end_change(): runs after_remap. The last error stays as it is. */
void remap_end(struct turn *turn, bool pages_changed);

#endif
