/* SPDX-License-Identifier: MIT */
/*
 * The process's own libdrm. It keeps one open render file for each GPU, and
 * sharing that file is what lets Berth and ROCr use one GPU in one process.
 */
#ifndef KFD_LIBDRM_H
#define KFD_LIBDRM_H

#include <amdgpu.h>
#include <amdgpu_drm.h>

#define LIBDRM_CALLS(X)        \
	X(device_initialize)   \
	X(device_deinitialize) \
	X(device_get_fd)       \
	X(query_gpu_info)      \
	X(bo_import)           \
	X(bo_export)           \
	X(bo_free)             \
	X(bo_va_op_raw)

#define LIBDRM_POINTER(name) __typeof__(&amdgpu_##name) name;

extern struct libdrm {
	LIBDRM_CALLS(LIBDRM_POINTER)
} kfd_drm;

/* Fills in @kfd_drm. The caller serialises. */
int kfd_libdrm_load(void);

#endif
