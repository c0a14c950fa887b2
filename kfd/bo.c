// SPDX-License-Identifier: MIT
/* Making and freeing buffer objects. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kfd/bo.h"
#include "lib/base/addresses.h"
#include "lib/driver/backend.h"

static void bo_delete(struct kfd_bo *bo)
{
	kfd_dedicated_del(bo);
	kfd_nofork_del(&bo->nofork);
	if (bo->owns_range)
		munmap(bo->addr, bo->size);
	pthread_mutex_destroy(&bo->lock);
	free(bo);
}

static int bo_new(struct kfd_gpu *gpu, void *addr, size_t size, uint32_t flags,
		  struct kfd_bo **result)
{
	struct kfd_bo *bo = calloc(1, sizeof(*bo) + kfd.machine->gpu_count * sizeof(bo->uses[0]));
	int ret;

	if (!bo)
		return fail_no_metadata();
	pthread_mutex_init(&bo->lock, NULL);
	list_init(&bo->dedicated);
	ret = kfd_check_gpu(gpu);
	if (!ret && !addr) {
		ret = addresses_reserve(size, size < CHUNK_STEP ? page_size() : CHUNK_STEP, NULL,
					&addr);
		bo->owns_range = !ret;
	}
	bo->gpu = gpu;
	bo->flags = flags;
	bo->addr = addr;
	bo->size = size;
	if (!ret && (uintptr_t)addr + size - 1 > gpu->va_limit)
		ret = fail(-EOPNOTSUPP,
			   "amd%u reaches only the first %s of addresses, and not %p; Berth needs "
			   "gfx9 or later, with amdgpu.vm_size at its default",
			   gpu->index, size_text(gpu->va_limit + 1).s, addr);
	if (ret)
		bo_delete(bo);
	else
		*result = bo;
	return ret;
}

static int explain_alloc(int err, const struct kfd_bo *bo)
{
	bool userptr = bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
	struct short_text size = size_text(bo->size);
	unsigned int index = bo->gpu->index;

	if (err == -ENOMEM && bo->owner && !bo->gpu->apu)
		return fail(err,
			    "amd%u is out of device memory: the driver refused %s of its %s, which "
			    "all processes share; free, trim or evict some",
			    index, size.s, size_text(bo->owner->memory_bytes).s);
	if (err == -ENOMEM)
		return fail(err,
			    "amd%u is out of host memory: the driver refused %s, under its limit "
			    "for all processes; free or unlock some",
			    index, size.s);
	if (err == -EADDRINUSE)
		return fail(err,
			    "amd%u: %s at %p is already shared (SVM) memory, perhaps registered by "
			    "HIP or ROCr; use it through whoever registered it",
			    index, size.s, (void *)bo->addr);
	if (userptr && (err == -EFAULT || err == -EPERM))
		return fail(err, "amd%u: some of %s at %p is %s; give writable host memory", index,
			    size.s, (void *)bo->addr, err == -EPERM ? "read-only" : "not mapped");
	return fail_driver(err, "amd%u: cannot allocate %s with flags %#x", index, size.s,
			   bo->flags);
}

int kfd_bo_alloc(struct kfd_gpu *gpu, void *addr, size_t size, uint32_t flags,
		 struct kfd_bo **result)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args args = {
		.size = size,
		.mmap_offset = flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR ? (uintptr_t)addr : 0,
		.gpu_id = gpu->id,
		.flags = flags,
	};
	struct kfd_bo *bo;
	int ret = bo_new(gpu, addr, size, flags, &bo);

	if (ret)
		return ret;
	if (flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM)
		bo->owner = gpu->node;
	args.va_addr = (uintptr_t)bo->addr;
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &args);
	if (ret) {
		explain_alloc(ret, bo);
		bo_delete(bo);
		return ret;
	}
	bo->handle = args.handle;
	bo->mmap_offset = args.mmap_offset;
	*result = bo;
	return 0;
}

int kfd_bo_export_handle(const struct kfd_bo *bo, int *fd)
{
	struct kfd_export_args args = { .handle = bo->handle, .flags = O_CLOEXEC };
	int ret = kfd_ioctl(kfd.fd, KFD_EXPORT_DMABUF, &args);

	if (ret == -EMFILE)
		return fail(ret, "no file descriptor is left for a dma-buf; raise \"ulimit -n\"");
	if (ret)
		return fail_driver(ret, "amd%u: cannot export %s as a dma-buf", bo->gpu->index,
				   size_text(bo->size).s);
	*fd = args.dmabuf_fd;
	return 0;
}

int kfd_bo_import_handle(struct kfd_gpu *gpu, int fd, void *addr, size_t size, uint32_t flags,
			 struct kfd_bo **result)
{
	struct kfd_ioctl_import_dmabuf_args args = {
		.gpu_id = gpu->id,
		.dmabuf_fd = fd,
	};
	struct kfd_bo *bo;
	int ret = bo_new(gpu, addr, size, flags, &bo);

	if (ret)
		return ret;
	args.va_addr = (uintptr_t)bo->addr;
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_IMPORT_DMABUF, &args);
	if (ret) {
		bo_delete(bo);
		return fail_driver(ret, "amd%u: cannot import a dma-buf of %s", gpu->index,
				   size_text(size).s);
	}
	bo->handle = args.handle;
	bo->imported = true;
	*result = bo;
	return 0;
}

int kfd_bo_free_handle(struct kfd_bo *bo)
{
	struct kfd_ioctl_free_memory_of_gpu_args args = { .handle = bo->handle };
	int ret = kfd_bo_unmap_all(bo);

	if (ret)
		return ret;
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_FREE_MEMORY_OF_GPU, &args);
	if (ret == -EPERM)
		return fail(ret,
			    "amd%u: %s at %p is the process's event page, which the driver keeps "
			    "until exit; give it a pool that is never evicted or destroyed",
			    bo->gpu->index, size_text(bo->size).s, (void *)bo->addr);
	if (ret)
		return fail_driver(ret, "amd%u: cannot free %s at %p", bo->gpu->index,
				   size_text(bo->size).s, (void *)bo->addr);
	bo_delete(bo);
	return 0;
}
