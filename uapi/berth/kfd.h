/* SPDX-License-Identifier: MIT */
/* For a runtime that makes its own KFD queues and events on an amd node. Not part of <berth.h>. */
#ifndef BERTH_KFD_H
#define BERTH_KFD_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

struct berth_kfd_info {
	size_t sz;
	/* Both descriptors are Berth's, and stay open as long as the process lives. */
	int kfd_fd;		/* /dev/kfd */
	int render_fd;		/* the render file whose address space KFD has acquired */
	uint32_t ioctl_minor;	/* KFD's ioctls have version 1.N */
	uint32_t gpu_id;	/* what the ioctls call this GPU */
	uint32_t topology_node; /* its folder in /sys/class/kfd/kfd/topology/nodes */
	uint32_t render_minor;	/* the N of /dev/dri/renderDN */
	uint32_t gfx_version;	/* gfx_target_version: 90010 is gfx90a; 0 if the kernel lacks it */
	uint32_t cu_count;	/* compute units, over all XCCs */
	uint32_t xcc_count;
	uint32_t sdma_engines;
	uint32_t sdma_xgmi_engines;
	/* The next three go into the fields of CREATE_QUEUE that have their names. */
	uint32_t eop_buffer_size;
	uint32_t ctl_stack_size;
	uint32_t ctx_save_restore_size;
	uint64_t debug_size;	 /* of each XCC, for a debugger's use of the save area */
	uint64_t save_area_size; /* of the block at ctx_save_restore_address */
};

/* Opens the amd node @node, as the first pool on it would, and describes it. */
BERTH_API int berth_kfd_info(int node, struct berth_kfd_info *info);

/*
 * The KFD handle of the buffer behind @ptr, a block of a BERTH_POOL_DEDICATED pool of device or
 * host memory on an amd node. The handle stays Berth's, and is good until the block is freed,
 * evicted or migrated.
 */
BERTH_API int berth_kfd_handle(const void *ptr, uint64_t *handle);

#ifdef __cplusplus
}
#endif

#endif
