/* SPDX-License-Identifier: MIT */
/* Freeing a GPU's blocks that any of its streams may still use. */
#ifndef ADAPTERS_BATCH_H
#define ADAPTERS_BATCH_H

/* Frees the block at @ptr, whose memory is reused only after a drain of its GPU. */
int batch_free(void *ptr);
/*
 * For an allocation on @node: drains the GPU if much waits. If that fails the
 * batch stays full, and the allocation can go on without it.
 */
void batch_drain_if_full(int node);

#endif
