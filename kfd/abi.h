/* SPDX-License-Identifier: MIT */
/*
 * KFD's interface. What Linux 6.1's header lacks is declared here under names
 * of our own, so that a selftest can hold it against a newer header.
 */
#ifndef KFD_ABI_H
#define KFD_ABI_H

#include <stdint.h>

#include <linux/kfd_ioctl.h>

/* The ioctl minor version that brought each feature. */
#define KFD_MINOR_AVAILABLE 9
#define KFD_MINOR_EXPORT 12
#define KFD_MINOR_EXT_COHERENT 14 /* but Linux 6.5 and 6.6 report it without the flag */
#define KFD_MINOR_GEM_VA 15
#define KFD_MINOR_CONTIGUOUS 16

#define KFD_ALLOC_WRITABLE (1U << 31) /* the header's overflows an int */
#define KFD_ALLOC_EXT_COHERENT (1U << 24)
#define KFD_ALLOC_CONTIGUOUS (1U << 23)
#define KFD_SVM_EXT_COHERENT (1U << 7)

struct kfd_export_args {
	uint64_t handle;
	uint32_t flags;
	uint32_t dmabuf_fd;
};

#define KFD_EXPORT_DMABUF AMDKFD_IOWR(0x24, struct kfd_export_args)

#endif
