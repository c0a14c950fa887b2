/* SPDX-License-Identifier: MIT */
/* Blocks that need to be saved only once, or never: by a seal, or by a file. Part of <berth.h>. */
#ifndef BERTH_SEAL_H
#define BERTH_SEAL_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

struct berth_job;

/*
 * Promises that the block at @ptr will not be written until it is unsealed. Queued writes must
 * have finished. Its backup on disk then outlives a restore, and the next eviction need not
 * read the block to look for changes. Free and realloc unseal. Copy and fill into it give
 * -EPERM. -EBUSY: it is exported.
 */
BERTH_API int berth_seal(void *ptr);
BERTH_API int berth_unseal(void *ptr);
/* The same for every block that is live now, except sparse ones. */
BERTH_API int berth_pool_seal(struct berth_pool *pool);
BERTH_API int berth_pool_unseal(struct berth_pool *pool);

/* A block, and where its bytes are in a file. */
struct berth_file_block {
	uint64_t offset;
	size_t size;
	void *ptr;
};

/*
 * Allocates a block for each entry, sets its @ptr, and reads it from the regular file @fd, which
 * is then its backup. The blocks are writable, and an eviction saves only what differs from the
 * file. Berth keeps a descriptor of its own. With a NULL @job it loads all or none. Otherwise the
 * blocks arrive in their order, berth_await() waits for one, and they stay allocated even if the
 * job fails. Rewriting the file under an evicted block loses that block, unless the file system
 * can clone files.
 */
BERTH_API int berth_pool_load(struct berth_pool *pool, int fd, struct berth_file_block *blocks,
			      size_t count, struct berth_job **job);

/*
 * Writes whole blocks of the pool to @fd and syncs it. The file is then their backup.
 * -EBUSY: one of them is evicted, or those bytes of the file are the backup of one that is.
 */
BERTH_API int berth_pool_store(struct berth_pool *pool, int fd,
			       const struct berth_file_block *blocks, size_t count,
			       struct berth_job **job);

#ifdef __cplusplus
}
#endif

#endif
