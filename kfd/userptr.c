// SPDX-License-Identifier: MIT
/* Host pages that GPUs use in place, and at the CPU's address. */
#include <stdlib.h>

#include "kfd/kfd.h"

int kfd_userptr_register(const struct memory_spec *spec, void *addr, size_t size,
			 unsigned int flags, struct registration **registration)
{
	struct kfd_registration *new;
	int ret = kfd_check_process();

	if (ret)
		return ret;
	new = calloc(1, sizeof(*new));
	if (!new)
		return fail_no_metadata();
	/*
	 * Only pools insist on the address. A caller's own pages may also hold
	 * what a child needs, so those stay in. This comes first because
	 * changing the pages of a live userptr can pause every queue.
	 */
	if (flags & REGISTER_SAME_ADDRESS)
		ret = kfd_nofork_add(&new->nofork, addr, size);
	if (!ret)
		ret = kfd_bo_alloc(kfd_gpu(spec->node), addr, size, kfd_userptr_flags(spec),
				   &new->bo);
	if (ret) {
		kfd_nofork_undo(&new->nofork);
		free(new);
		return ret;
	}
	/* A pool's pages are mapped as its residency says. Others are there to be copied. */
	new->bo->stays_mapped = !(flags & REGISTER_SAME_ADDRESS);
	if (spec->flags & BERTH_POOL_DEDICATED)
		kfd_dedicated_add(new->bo);
	new->base = (struct registration){
		.backend = &kfd_backend, .addr = addr, .size = size, .device_addr = addr
	};
	*registration = &new->base;
	return 0;
}

int kfd_userptr_access(struct registration *registration, const int *nodes, size_t count,
		       enum berth_access access)
{
	int ret = kfd_check_process();

	return ret ? ret :
		     kfd_bo_set_access(to_kfd_registration(registration)->bo, nodes, count, access);
}

int kfd_userptr_unregister(struct registration *registration)
{
	struct kfd_registration *old = to_kfd_registration(registration);
	struct saved_error cause;
	int nodes[KFD_MAX_GPUS];
	size_t count;
	int ret = kfd_check_process();

	if (ret)
		return ret;
	count = kfd_bo_wanted(old->bo, nodes);
	ret = kfd_bo_free(old->bo);
	if (ret) {
		error_save(&cause);
		kfd_bo_set_access(old->bo, nodes, count, BERTH_ACCESS_READ_WRITE);
		error_restore(&cause);
		return ret;
	}
	kfd_nofork_undo(&old->nofork);
	free(old);
	return 0;
}
