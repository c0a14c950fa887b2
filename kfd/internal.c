// SPDX-License-Identifier: MIT
/* Buffer objects that no caller owns: a queue's, staging, and those the driver would not free. */
#include <sys/mman.h>

#include "kfd/bo.h"
#include "kfd/cpu.h"
#include "lib/base/addresses.h"
#include "numa/numa.h"

/* Uncached, so that the CPU and an engine can take turns with no cache flush in between. */
#define HOST_FLAGS                                                    \
	(KFD_ALLOC_WRITABLE | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE | \
	 KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED)

/* The back end's entries on the retry list are owned by its driver record. */
#define RETRY_OWNER (&kfd)

static int retry_free(struct retry *retry)
{
	return kfd_bo_free(container_of(retry, struct kfd_bo, retry));
}

void kfd_bo_discard(struct kfd_bo *bo)
{
	if (bo)
		retry_now_or_later(&bo->retry, RETRY_OWNER, retry_free);
}

void kfd_bo_retry(void)
{
	retry_run_quietly(RETRY_OWNER);
}

/* Maps a new @bo on its GPU. If that fails, or @ret tells of an earlier failure, it is freed. */
static int open_to_gpu(struct kfd_bo *bo, int ret, struct kfd_bo **result)
{
	int node = BERTH_AMD(bo->gpu->index);

	if (!ret)
		ret = kfd_bo_set_access(bo, &node, 1, BERTH_ACCESS_READ_WRITE);
	if (ret)
		kfd_bo_discard(bo);
	else
		*result = bo;
	return ret;
}

/* GTT of the queue's own GPU: from gfx11 the driver pins the write pointer there. */
int kfd_bo_alloc_control(struct kfd_gpu *gpu, size_t size, struct kfd_bo **result)
{
	struct kfd_bo *bo;
	int ret = kfd_bo_alloc(
		gpu, NULL, size,
		HOST_FLAGS | KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE, &bo);

	if (ret)
		return ret;
	ret = kfd_cpu_map_file(&bo->nofork, bo->addr, size, gpu->render_fd, bo->mmap_offset,
			       BERTH_ACCESS_READ_WRITE);
	return open_to_gpu(bo, ret, result);
}

static int map_near(const struct kfd_gpu *gpu, void *addr, size_t size)
{
	struct placement *placement;
	int ret = placement_create(NULL, BERTH_AMD(gpu->index), 0, &placement);

	if (ret)
		return ret;
	ret = host_pages_map(placement, addr, size);
	placement_put(placement);
	return ret;
}

/* Staging is made of registered pages, since GTT cannot be placed on a NUMA node. */
int kfd_bo_alloc_staging(struct kfd_gpu *gpu, size_t size, struct kfd_bo **result)
{
	struct kfd_bo *bo;
	void *addr;
	int ret = addresses_reserve(size, CHUNK_STEP, NULL, &addr);

	if (ret)
		return ret;
	ret = map_near(gpu, addr, size);
	if (!ret)
		ret = kfd_bo_alloc(gpu, addr, size, HOST_FLAGS | KFD_IOC_ALLOC_MEM_FLAGS_USERPTR,
				   &bo);
	if (ret) {
		munmap(addr, size);
		return ret;
	}
	bo->owns_range = true;
	bo->stays_mapped = true;
	return open_to_gpu(bo, kfd_nofork_add(&bo->nofork, addr, size), result);
}
