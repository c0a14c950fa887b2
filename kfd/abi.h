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
#define KFD_MINOR_ENGINE_ID 17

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

#define KFD_QUEUE_TYPE_SDMA_BY_ENGINE 4

/* The arguments of CREATE_QUEUE with the fields of KFD 1.17. Older drivers ignore those. */
struct kfd_queue_args {
	uint64_t ring_base_address, write_pointer_address, read_pointer_address, doorbell_offset;
	uint32_t ring_size, gpu_id, queue_type, queue_percentage, queue_priority, queue_id;
	uint64_t eop_buffer_address, eop_buffer_size, ctx_save_restore_address;
	uint32_t ctx_save_restore_size, ctl_stack_size;
	uint32_t sdma_engine_id, pad;
};

#define KFD_CREATE_QUEUE AMDKFD_IOWR(0x02, struct kfd_queue_args)

#endif
