/* SPDX-License-Identifier: MIT */
/*
 * Makes a GPU see the changes of GEM_VA. That call neither waits for the page tables nor, where
 * the CPU writes them, has the TLBs flushed, and work on a user queue never enters the kernel.
 * KFD's MAP does both for the whole address space, so a flush maps and unmaps a spare page.
 */
#ifndef KFD_FLUSH_H
#define KFD_FLUSH_H

#include "kfd/device.h"

/* Keeps the spare page of @gpu in being, so that a flush has nothing to allocate. Counted. */
int kfd_flusher_get(struct kfd_gpu *gpu);
void kfd_flusher_put(const struct kfd_gpu *gpu);
/* Between those two. Once it has succeeded, the GPU has no stale translation. */
int kfd_flush_tlb(const struct kfd_gpu *gpu);

#endif
