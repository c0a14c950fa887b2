/* SPDX-License-Identifier: MIT */
/* Moving memory to another node at the same address. Part of <berth.h>. */
#ifndef BERTH_MIGRATE_H
#define BERTH_MIGRATE_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

struct berth_placement;

/*
 * Moves a block of a dedicated pool to @node, with its address, contents and
 * residency. Queued work on it must have finished, and nothing may touch it
 * meanwhile. A GPU whose memory goes to a CPU node keeps its access.
 *
 * -EBUSY: it is exported, or its pool is pinned or evicted. On failure it is
 * where it was. If the driver refuses that too, the contents are kept and the
 * pool gives -EIO until a migration is tried again.
 */
BERTH_API int berth_migrate(void *ptr, int node);
/* The same for every block of any pool, or on failure none. New blocks come from @node. */
BERTH_API int berth_pool_migrate(struct berth_pool *pool, int node);

/* As those two, to host pages that are placed so. */
BERTH_API int berth_place(void *ptr, const struct berth_placement *placement);
BERTH_API int berth_pool_place(struct berth_pool *pool, const struct berth_placement *placement);

/* 0, or the error that the migration would give before it asks the driver for anything. */
BERTH_API int berth_can_migrate(const void *ptr, int node);
BERTH_API int berth_pool_can_migrate(struct berth_pool *pool, int node);

enum berth_advice {
	BERTH_ADVICE_NONE,	  /* undo the three below */
	BERTH_ADVICE_PREFERRED,	  /* keep the pages on the node */
	BERTH_ADVICE_ACCESSED_BY, /* let the node use them where they are */
	BERTH_ADVICE_READ_MOSTLY, /* copies on several nodes are fine */
};

/*
 * Hints on any bytes of one block that has BERTH_CAP_PREFETCH. They cover whole
 * pages, and leave the block's home as it is. Advice that names no node ignores
 * @node. Advice lasts until the pages are evicted or given back.
 */
BERTH_API int berth_prefetch(const void *ptr, size_t size, int node);
BERTH_API int berth_advise(const void *ptr, size_t size, enum berth_advice advice, int node);

#ifdef __cplusplus
}
#endif

#endif
