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
 * So a buffer is exported as soon as it is made, and the handles that this process has of one
 * dma-buf form a family, whose members are freed together once none of them is in use.
 */
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kfd/bo.h"
#include "lib/base/fork.h"

struct bo_family {
	ino_t inode;	     /* of the dma-buf, which the driver keeps while a member lives */
	struct list members; /* by kfd_bo.sibling */
	unsigned int users;  /* the sum of the members' */
};

/* Guards the families and their members' @users. Held across IMPORT and FREE. */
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

static int export_ioctl(const struct kfd_bo *bo, int *fd)
{
	struct kfd_export_args args = { .handle = bo->handle, .flags = O_CLOEXEC };
	int ret = kfd_ioctl(kfd.fd, KFD_EXPORT_DMABUF, &args);

	if (!ret)
		*fd = args.dmabuf_fd;
	return ret;
}

static int explain_export(int err, const struct kfd_bo *bo)
{
	if (err == -EMFILE)
		return fail(err, "no file descriptor is left for a dma-buf; raise \"ulimit -n\"");
	return fail_driver(err, "amd%u: cannot export %s as a dma-buf", bo->gpu->index,
			   size_text(bo->size).s);
}

int kfd_bo_prepare_export(const struct kfd_bo *bo)
{
	int fd, ret;

	/* Shared numbers came with Linux 6.8, which reports the same KFD version as 6.7. */
	if (kfd.minor < KFD_MINOR_EXT_COHERENT)
		return 0;
	ret = export_ioctl(bo, &fd);
	if (!ret)
		close(fd);
	/* The driver has kept the dma-buf by the time that it looks for a descriptor. */
	return ret && ret != -EMFILE ? explain_export(ret, bo) : 0;
}

int kfd_bo_export(struct kfd_bo *bo, int *result)
{
	struct bo_family *family;
	int fd, ret = kfd_require(KFD_MINOR_EXPORT, "sharing by dma-buf");

	if (ret)
		return ret;
	ret = export_ioctl(bo, &fd);
	if (ret)
		return explain_export(ret, bo);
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
