// SPDX-License-Identifier: MIT
/* Buffer objects that no caller owns: a queue's, staging, and those the driver would not free. */
#include <sys/mman.h>

#include "kfd/bo.h"
#include "kfd/cpu.h"
#include "lib/base/addresses.h"
#include "lib/base/fork.h"
#include "numa/numa.h"

#define HOST_FLAGS                                                    \
	(KFD_ALLOC_WRITABLE | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE | \
	 KFD_IOC_ALLOC_MEM_FLAGS_COHERENT)

DEFINE_GLOBAL_LOCK(orphans_lock, RANK_LEAF);
static DEFINE_LIST(orphans);

void kfd_bo_discard(struct kfd_bo *bo)
{
	struct saved_error cause;

	if (!bo)
		return;
	error_save(&cause);
	if (!kfd_bo_free(bo))
		return;
	error_restore(&cause);
	pthread_mutex_lock(&orphans_lock);
	list_add(&bo->orphan, &orphans);
	pthread_mutex_unlock(&orphans_lock);
}

void kfd_bo_retry(void)
{
	struct kfd_bo *bo, *next;
	DEFINE_LIST(taken);

	pthread_mutex_lock(&orphans_lock);
	list_add(&taken, &orphans);
	list_del(&orphans);
	pthread_mutex_unlock(&orphans_lock);
	list_for_each_entry_safe(bo, next, &taken, orphan)
		kfd_bo_discard(bo);
}

/* Finishes a new @bo, whose making so far gave @ret. */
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
	int ret = kfd_bo_alloc(gpu, NULL, size,
			       HOST_FLAGS | KFD_IOC_ALLOC_MEM_FLAGS_GTT |
				       KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE |
				       KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED,
			       &bo);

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

/* Our own pages, since GTT cannot be placed on a NUMA node. */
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
	return open_to_gpu(bo, kfd_nofork_add(&bo->nofork, addr, size), result);
}
