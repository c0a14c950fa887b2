/* SPDX-License-Identifier: MIT */
/* The parts of the UMF provider. All return 0 or a negative errno. */
#ifndef ADAPTERS_UMF_PROVIDER_H
#define ADAPTERS_UMF_PROVIDER_H

#include <pthread.h>

#include "adapters/common.h"

/* UMF may split a block and free the pieces one by one. The block goes with the last. */
struct splits {
	pthread_mutex_t lock;
	void *tree; /* of the blocks that have been split, by address */
};

void splits_init(struct splits *splits);
void splits_destroy(struct splits *splits);

/* @ptr, or @low, lies in @block. */
int piece_split(struct splits *splits, const struct berth_ptr_info *block, void *ptr, size_t size,
		size_t first_size);
int piece_merge(struct splits *splits, const struct berth_ptr_info *block, void *low, void *high,
		size_t size);
int piece_free(struct splits *splits, const struct berth_ptr_info *block, void *ptr);

/* What UMF carries to another process, as plain bytes. */
struct ipc_handle {
	int32_t pid;
	int32_t fd; /* in that process */
	/* Of the file, to notice that the fd has been closed and reused. */
	uint64_t device;
	uint64_t inode;
	uint64_t offset; /* of the piece in the buffer */
	uint64_t size;
	uint64_t buffer_size;
	uint64_t flags; /* BERTH_SHARE_* */
	uint64_t block; /* in that process */
};

int ipc_export(const struct berth_ptr_info *block, const void *ptr, size_t size,
	       struct ipc_handle *handle);
int ipc_unexport(const struct ipc_handle *handle);
int ipc_import(const struct ipc_handle *handle, int node, void **ptr);

#endif
