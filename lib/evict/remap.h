/* SPDX-License-Identifier: MIT */
/* For code that gives a resident pool's blocks other pages. No lock may be held. */
#ifndef LIB_EVICT_REMAP_H
#define LIB_EVICT_REMAP_H

#include "lib/evict/turn.h"

/* Before pool_begin_change(): waits its turn and runs before_remap. -EBUSY: pinned or evicted. */
int remap_begin(struct berth_pool *pool, struct turn *turn);
/* After pool_end_change(): runs after_remap. The last error stays as it is. */
void remap_end(struct turn *turn, bool pages_changed);

#endif
