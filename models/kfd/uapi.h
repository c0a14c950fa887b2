/* SPDX-License-Identifier: MIT */
/* The kernel's interface: the system's headers, and what Linux 6.1's lack of 6.12's. */
#ifndef MODELS_KFD_UAPI_H
#define MODELS_KFD_UAPI_H

#include <libdrm/amdgpu_drm.h>
#include <linux/kfd_ioctl.h>

/* The header shifts a signed 1 that far, which is undefined. */
#undef KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
#define KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE (1U << 31)
#define ALLOC(flag) ((__u32)KFD_IOC_ALLOC_MEM_FLAGS_##flag)

/* The minor version that brought each. */
#define SINCE_SVM 5
#define SINCE_AVAILABLE_MEMORY 9
#define SINCE_EXPORT 12
#define SINCE_RUNTIME_ENABLE 13
#define SINCE_EVENT_AGE 14
#define SINCE_GEM_VA 15
#define SINCE_LINUX_6_12 17 /* queues by engine, and checks of their buffers */

struct export_args {
	__u64 handle;
	__u32 flags;
	__u32 dmabuf_fd;
};

struct runtime_args {
	__u64 r_debug;
	__u32 mode_mask;
	__u32 capabilities_mask;
};

#define IOC_EXPORT_DMABUF AMDKFD_IOWR(0x24, struct export_args)
#define IOC_RUNTIME_ENABLE AMDKFD_IOWR(0x25, struct runtime_args)

#define QUEUE_TYPE_SDMA_BY_ENGINE 4
/* Where 6.12's arguments of CREATE_QUEUE have sdma_engine_id. */
#define CREATE_QUEUE_ENGINE_OFFSET 88

/* The kernel's own, which CREATE_QUEUE lets out. */
#define ENOTSUPP 524

/* Offsets on /dev/kfd. */
#define MMAP_TYPE_SHIFT 62
#define MMAP_GPU_SHIFT 46
enum {
	MMAP_MMIO,
	MMAP_RESERVED,
	MMAP_EVENTS,
	MMAP_DOORBELL
};
#define MMAP_OFFSET(type, gpu_id) \
	((__u64)(type) << MMAP_TYPE_SHIFT | (__u64)(gpu_id) << MMAP_GPU_SHIFT)

#define GPU_PAGE 4096UL
#define DOORBELL_BYTES 8192UL

#endif
