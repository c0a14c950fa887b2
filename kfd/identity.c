// SPDX-License-Identifier: MIT
/*
 * Making sure that a buffer's dma-buf is that buffer.
 *
 * The first export of a buffer looks up its GEM handle, in a table that all processes share. Any
 * of them can delete that handle by freeing an import (dmabuf.c), and the next buffer then takes
 * its number. The export fails or gives that other buffer, and the driver keeps the answer for good.
 */
#include <unistd.h>

#include "kfd/bo.h"

int kfd_import_gem(const struct kfd_gpu *gpu, int fd, amdgpu_bo_handle *gem)
{
	struct amdgpu_bo_import_result result;
	int ret = kfd_drm.bo_import(gpu->device, amdgpu_bo_handle_type_dma_buf_fd, fd, &result);

	if (ret == -1)
		ret = errno ? -errno : -EIO;
	if (ret)
		return fail_driver(ret, "amd%u: libdrm cannot import a dma-buf", gpu->index);
	*gem = result.buf_handle;
	return 0;
}

/* No two live buffers of a device have the same offset for mmap(). */
static int compare_offsets(const struct kfd_bo *bo, amdgpu_bo_handle gem)
{
	union drm_amdgpu_gem_mmap args = { 0 };
	int ret = kfd_drm.bo_export(gem, amdgpu_bo_handle_type_kms, &args.in.handle);

	if (!ret)
		ret = kfd_ioctl(bo->gpu->render_fd, DRM_IOCTL_AMDGPU_GEM_MMAP, &args);
	if (ret)
		return fail_driver(ret, "amd%u: cannot identify a dma-buf", bo->gpu->index);
	return args.out.addr_ptr == bo->mmap_offset ? 0 : -ESTALE;
}

int kfd_bo_fix_identity(const struct kfd_bo *bo)
{
	amdgpu_bo_handle gem;
	int fd, ret = kfd_bo_export_handle(bo, &fd);

	/* The number is gone, or a userptr has it. */
	if (ret == -ENOENT || ret == -EPERM)
		return -ESTALE;
	/* The driver has kept the dma-buf by the time that it looks for a descriptor. */
	if (ret)
		return ret == -EMFILE ? 0 : ret;
	ret = kfd_import_gem(bo->gpu, fd, &gem);
	close(fd);
	if (ret)
		return ret;
	ret = compare_offsets(bo, gem);
	kfd_drm.bo_free(gem);
	return ret;
}
