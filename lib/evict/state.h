/* SPDX-License-Identifier: MIT */
/* What eviction keeps for each pool. Every call here needs the pool's lock. */
#ifndef LIB_EVICT_STATE_H
#define LIB_EVICT_STATE_H

#include "lib/pool/events.h"
#include "lib/store/store.h"

struct evict_state {
	struct store store;
	struct berth_evict_info info; /* Only the fields that tell of the past. */
	uint64_t unpinned;	      /* The stamp of its last unpin. */
	struct operation *restoring;  /* The restore whose pipeline is running, or NULL. */
};

/* Makes pool->evict if need be. */
int evict_state_get(struct pool *pool);

/* The pool's last pin has gone. */
void evict_note_unpin(struct pool *pool);

static inline bool keeps_backup(const struct pool *pool)
{
	return pool->evict_opts.flags & BERTH_EVICT_KEEP_BACKUP;
}

int evict_check_tier(enum berth_tier tier);
/* -EOPNOTSUPP unless such memory, or all of the pool's, can be evicted. */
int evict_check_home(const struct home *home);
int evict_check_caps(struct pool *pool);

/* Fills in all of @info but its size. */
void evict_describe(struct pool *pool, struct berth_evict_info *info);

#endif
