/* SPDX-License-Identifier: MIT */
/* Sharing memory with other processes and with GPUs. Part of <berth.h>. */
#ifndef BERTH_SHARE_H
#define BERTH_SHARE_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A block as another process can take it. */
struct berth_share {
	size_t sz;
	int fd; /* a dma-buf, a CUDA handle or a memfd */
	uint32_t reserved;
	uint64_t offset; /* of the block in the buffer */
	uint64_t size;	 /* of the block */
	uint64_t buffer_size;
};

#ifdef __cplusplus
}
#endif

#endif
