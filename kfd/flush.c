// SPDX-License-Identifier: MIT
#include "kfd/bo.h"
#include "kfd/flush.h"
#include "lib/base/addresses.h"

static struct tlb_flusher {
	pthread_mutex_t lock; /* held for a whole flush, since each needs a MAP of its own */
	struct kfd_bo *page;
	unsigned int users;
} flushers[KFD_MAX_GPUS] = {
	[0 ... KFD_MAX_GPUS - 1] = { .lock = PTHREAD_MUTEX_INITIALIZER },
};

int kfd_flusher_get(struct kfd_gpu *gpu)
{
	struct tlb_flusher *flusher = &flushers[gpu->index];
	int ret = 0;

	pthread_mutex_lock(&flusher->lock);
	if (!flusher->users)
		ret = kfd_bo_alloc(gpu, NULL, page_size(),
				   KFD_IOC_ALLOC_MEM_FLAGS_GTT | KFD_ALLOC_WRITABLE,
				   &flusher->page);
	if (!ret)
		flusher->users++;
	pthread_mutex_unlock(&flusher->lock);
	return ret;
}

void kfd_flusher_put(const struct kfd_gpu *gpu)
{
	struct tlb_flusher *flusher = &flushers[gpu->index];

	pthread_mutex_lock(&flusher->lock);
	if (!--flusher->users) {
		kfd_bo_discard(flusher->page);
		flusher->page = NULL;
	}
	pthread_mutex_unlock(&flusher->lock);
}

/*
 * MAP waits for its own page-table job, which is queued behind those of GEM_VA. Mapping a page
 * that is mapped already would queue none, so a refused UNMAP is made up for first.
 */
int kfd_flush_tlb(const struct kfd_gpu *gpu)
{
	struct tlb_flusher *flusher = &flushers[gpu->index];
	int node = BERTH_AMD(gpu->index), ret;

	pthread_mutex_lock(&flusher->lock);
	ret = kfd_bo_unmap_all(flusher->page);
	if (!ret)
		ret = kfd_bo_set_access(flusher->page, &node, 1, BERTH_ACCESS_READ_WRITE);
	if (!ret)
		kfd_bo_unmap_all(flusher->page);
	pthread_mutex_unlock(&flusher->lock);
	return ret ? fail_in(ret, "cannot flush the TLBs of amd%u", gpu->index) : 0;
}
