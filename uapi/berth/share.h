/* SPDX-License-Identifier: MIT */
/* Sharing memory with other processes and with GPUs. Part of <berth.h>. */
#ifndef BERTH_SHARE_H
#define BERTH_SHARE_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

struct berth_buffer;

#define BERTH_SHARE_HOST (1U << 0) /* @fd is a memfd, which any node can import */

/* A block as another process can take it. Send it whole, and @fd beside it by SCM_RIGHTS. */
struct berth_share {
	size_t sz;
	int fd;		 /* a dma-buf, a CUDA handle or a memfd */
	uint32_t flags;	 /* BERTH_SHARE_* */
	uint64_t offset; /* of the block in the buffer */
	uint64_t size;	 /* of the block */
	uint64_t buffer_size;
};

/*
 * For a block of an exportable pool. The caller closes @share->fd. An importer
 * reaches that block alone, unless the pool has BERTH_POOL_PACKED.
 * Until each export has its berth_unexport(), or the block is freed, the block
 * cannot migrate and its pool cannot be evicted.
 */
BERTH_API int berth_export(void *ptr, struct berth_share *share);

/* Says that one export is no longer in use. It takes nothing from an importer. */
BERTH_API int berth_unexport(void *ptr);

/*
 * Maps an exported block for reading and writing by @node, and by the CPU if it
 * is host memory. It lasts until berth_unimport(), even if the exporter exits.
 * The caller closes @share->fd. berth_vm_set_access() changes who may use it.
 */
BERTH_API int berth_import(const struct berth_share *share, int node, void **ptr);

/* Waits as berth_vm_unmap() does. NULL is fine. */
BERTH_API int berth_unimport(void *ptr);

/* For a buffer that is imported, or created with BERTH_POOL_EXPORTABLE. The caller closes *@fd. */
BERTH_API int berth_buffer_export(struct berth_buffer *buffer, int *fd);

/* @node is of the kind that created the buffer, and @size its size. The caller closes @fd. */
BERTH_API int berth_buffer_import(int node, int fd, size_t size, struct berth_buffer **buffer);

/*
 * Lets the GPUs among @nodes use the program's own writable memory; a CPU node
 * keeps it out of swap. *@device_ptr, if wanted, is what the GPUs use for @ptr.
 * Ranges may be unaligned and may overlap. Locks of the same range are counted,
 * and all their nodes keep access until the last is undone.
 */
BERTH_API int berth_host_lock(void *ptr, size_t size, const int *nodes, size_t count,
			      void **device_ptr);

/*
 * The same, but GPUs may cache the bytes, which are then coherent with the CPU only between
 * kernels. Pages that the range fills partly, or that another lock has, stay fine-grained.
 */
BERTH_API int berth_host_lock_coarse(void *ptr, size_t size, const int *nodes, size_t count,
				     void **device_ptr);

/* Takes the range of a berth_host_lock(). Queued work on it must have finished. */
BERTH_API int berth_host_unlock(void *ptr, size_t size);

#ifdef __cplusplus
}
#endif

#endif
