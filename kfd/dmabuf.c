// SPDX-License-Identifier: MIT
/*
 * Exporting and importing buffer objects, around two things that the driver does not count:
 *
 * - All handles of one dma-buf on a device, in any process, share one GEM handle number. Every
 *   FREE deletes that number, even if another buffer has it by then. A buffer's first export
 *   looks its number up, and would fail or give that other buffer.
 * - Every FREE takes the process's eviction fence off the memory. The kernel may then move it
 *   without stopping the queues that use it through another handle.
 *
 * So a buffer is exported and checked as soon as it is made (identity.c), and the handles that this
 * process has of one dma-buf form a family, whose members are freed together once none is in use.
 */
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kfd/bo.h"
#include "lib/base/fork.h"

/* Each try is lost only if another process deletes the number within two ioctls. */
#define ALLOC_TRIES 32

struct bo_family {
	ino_t inode;	     /* of the dma-buf, which the driver keeps while a member lives */
	struct list members; /* by kfd_bo.sibling */
	unsigned int users;  /* the sum of the members' */
};

/*
 * Guards the families and their members' @users. It is held across IMPORT and FREE, and from an
 * ALLOC to its export, so that no new buffer takes a number between two FREEs of one family. The
 * driver runs all of these under one mutex of the process anyway.
 */
DEFINE_GLOBAL_LOCK(families_lock, RANK_BACKEND);
static void *families; /* a tsearch() tree */

static int compare_inodes(const void *left, const void *right)
{
	const struct bo_family *a = left, *b = right;

	return (a->inode > b->inode) - (a->inode < b->inode);
}

/* Finds or makes the family of @fd. A new one is empty, and needs a member or drop_if_empty(). */
static int family_of(int fd, struct bo_family **result)
{
	struct bo_family *new, **found;
	struct stat status;

	/* The descriptor is known to be good, which leaves only a lack of kernel memory. */
	if (fstat(fd, &status))
		return fail(-ENOMEM, "cannot identify the dma-buf in fd %d: %s; free some memory",
			    fd, errno_text(errno).s);
	new = calloc(1, sizeof(*new));
	if (!new)
		return fail_no_metadata();
	new->inode = status.st_ino;
	list_init(&new->members);
	found = tsearch(new, &families, compare_inodes);
	if (!found || *found != new)
		free(new);
	if (!found)
		return fail_no_metadata();
	*result = *found;
	return 0;
}

static void drop_if_empty(struct bo_family *family)
{
	if (!list_empty(&family->members))
		return;
	tdelete(family, &families, compare_inodes);
	free(family);
}

static void add_user(struct bo_family *family, struct kfd_bo *bo)
{
	if (!bo->family) {
		bo->family = family;
		list_add(&bo->sibling, &family->members);
	}
	bo->users++;
	family->users++;
}

static int try_alloc(struct kfd_gpu *gpu, void *addr, size_t size, uint32_t flags,
		     struct kfd_bo **result)
{
	struct kfd_bo *bo;
	int ret = kfd_bo_alloc(gpu, addr, size, flags, &bo);

	if (ret)
		return ret;
	ret = kfd_bo_fix_identity(bo);
	if (ret)
		kfd_bo_discard(bo);
	else
		*result = bo;
	return ret;
}

int kfd_bo_alloc_exportable(struct kfd_gpu *gpu, void *addr, size_t size, uint32_t flags,
			    struct kfd_bo **bo)
{
	int ret = -ESTALE;

	/* Shared numbers came with Linux 6.8, which reports the same KFD version as 6.7. */
	if (kfd.minor < KFD_MINOR_EXT_COHERENT)
		return kfd_bo_alloc(gpu, addr, size, flags, bo);
	pthread_mutex_lock(&families_lock);
	for (int tries = 0; tries < ALLOC_TRIES && ret == -ESTALE; tries++)
		ret = try_alloc(gpu, addr, size, flags, bo);
	pthread_mutex_unlock(&families_lock);
	if (ret != -ESTALE)
		return ret;
	return fail(
		-EAGAIN,
		"amd%u: the driver took each new buffer for another, as it does while a program "
		"keeps freeing imports of this GPU's memory; try again",
		gpu->index);
}

int kfd_bo_export(struct kfd_bo *bo, int *result)
{
	struct bo_family *family;
	int fd, ret = kfd_require(KFD_MINOR_EXPORT, "sharing by dma-buf");

	if (!ret)
		ret = kfd_bo_export_handle(bo, &fd);
	if (ret)
		return ret;
	pthread_mutex_lock(&families_lock);
	if (!bo->family) {
		ret = family_of(fd, &family);
		if (!ret)
			add_user(family, bo);
	}
	pthread_mutex_unlock(&families_lock);
	if (ret)
		close(fd);
	else
		*result = fd;
	return ret;
}

/* A handle in a range of its own serves any number of users; one at @addr serves one at a time. */
static struct kfd_bo *find_import(struct bo_family *family, const struct kfd_gpu *gpu, void *addr)
{
	struct kfd_bo *bo;

	list_for_each_entry(bo, &family->members, sibling) {
		if (!bo->imported || bo->gpu != gpu)
			continue;
		if (addr ? bo->addr == addr && !bo->users : bo->owns_range)
			return bo;
	}
	return NULL;
}

int kfd_bo_import(struct kfd_gpu *gpu, int fd, void *addr, size_t size, uint32_t flags,
		  const struct kfd_node *owner, struct kfd_bo **result)
{
	struct bo_family *family;
	struct kfd_bo *bo;
	int ret;

	pthread_mutex_lock(&families_lock);
	ret = family_of(fd, &family);
	if (ret)
		goto unlock;
	bo = find_import(family, gpu, addr);
	if (!bo) {
		ret = kfd_bo_import_handle(gpu, fd, addr, size, flags, &bo);
		if (ret) {
			drop_if_empty(family);
			goto unlock;
		}
		bo->owner = owner;
	}
	add_user(family, bo);
	*result = bo;
unlock:
	pthread_mutex_unlock(&families_lock);
	return ret;
}

/* Frees @last, the only member in use, and then the idle ones. */
static int free_family(struct bo_family *family, struct kfd_bo *last)
{
	struct kfd_bo *bo, *next;
	int ret;

	list_del(&last->sibling);
	ret = kfd_bo_free_handle(last);
	if (ret) {
		list_add(&last->sibling, &family->members);
		return ret;
	}
	list_for_each_entry_safe(bo, next, &family->members, sibling) {
		list_del(&bo->sibling);
		bo->family = NULL;
		kfd_bo_discard(bo);
	}
	drop_if_empty(family);
	return 0;
}

static int drop_user(struct bo_family *family, struct kfd_bo *bo)
{
	int ret;

	if (family->users == 1)
		return free_family(family, bo);
	/* An idle member is mapped nowhere, so its addresses are free for other buffers. */
	ret = bo->users == 1 ? kfd_bo_unmap_all(bo) : 0;
	if (ret)
		return ret;
	bo->users--;
	family->users--;
	return 0;
}

int kfd_bo_free(struct kfd_bo *bo)
{
	int ret;

	if (!bo->family)
		return kfd_bo_free_handle(bo);
	pthread_mutex_lock(&families_lock);
	ret = drop_user(bo->family, bo);
	pthread_mutex_unlock(&families_lock);
	return ret;
}
