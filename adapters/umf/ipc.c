// SPDX-License-Identifier: MIT
/* UMF's handles are plain bytes, so the importer has to fetch the file descriptor itself. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "adapters/umf/provider.h"

int ipc_export(const struct berth_ptr_info *block, const void *ptr, size_t size,
	       struct ipc_handle *handle)
{
	size_t offset = (const char *)ptr - (const char *)block->base;
	struct berth_share share = { .sz = sizeof(share) };
	struct stat file;
	int ret;

	if (size > block->size - offset)
		return fail(-EINVAL, "%zu bytes at %p run past their block; share one allocation",
			    size, ptr);
	ret = berth_export(block->base, &share);
	if (ret)
		return ret;
	if (fstat(share.fd, &file)) {
		ret = -errno;
		close(share.fd);
		berth_unexport(block->base);
		return fail(ret, "cannot identify the exported file: %s", errno_text(ret).s);
	}
	*handle = (struct ipc_handle){
		.pid = getpid(),
		.fd = share.fd,
		.device = file.st_dev,
		.inode = file.st_ino,
		.offset = share.offset + offset,
		.size = size,
		.buffer_size = share.buffer_size,
		.flags = share.flags,
		.block = (uintptr_t)block->base,
	};
	return 0;
}

static bool is_its_file(const struct ipc_handle *handle, const struct stat *file)
{
	return file->st_dev == handle->device && file->st_ino == handle->inode;
}

static bool is_its_fd(const struct ipc_handle *handle, int fd)
{
	struct stat file;

	return !fstat(fd, &file) && is_its_file(handle, &file);
}

int ipc_unexport(const struct ipc_handle *handle)
{
	int ret;

	if (handle->pid != getpid() || !is_its_fd(handle, handle->fd))
		return fail(-EINVAL,
			    "this is not a live IPC handle of this process; put each once");
	ret = berth_unexport((void *)(uintptr_t)handle->block);
	if (!ret)
		close(handle->fd);
	return ret;
}

/* Works for any file, but takes the right to trace the exporter. */
static int fetch_by_pidfd(const struct ipc_handle *handle)
{
	int pidfd = syscall(SYS_pidfd_open, handle->pid, 0);
	int fd;

	if (pidfd < 0)
		return -errno;
	fd = syscall(SYS_pidfd_getfd, pidfd, handle->fd, 0);
	if (fd < 0)
		fd = -errno;
	close(pidfd);
	return fd;
}

/* Allowed in containers and under Yama, but only a memfd is the same thing when opened anew. */
static int fetch_by_proc(const struct ipc_handle *handle)
{
	struct stat file;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle->pid, handle->fd);
	if (stat(path, &file) || !S_ISREG(file.st_mode) || !is_its_file(handle, &file))
		return -1;
	return open(path, O_RDWR | O_CLOEXEC);
}

static int stale(const struct ipc_handle *handle)
{
	return fail(
		-ESTALE,
		"process %d no longer exports this block; it must keep it until we have opened it",
		handle->pid);
}

static int fetch_fd(const struct ipc_handle *handle)
{
	int fd, err;

	if (handle->pid == getpid()) {
		fd = fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
		err = -errno;
	} else {
		fd = err = fetch_by_pidfd(handle);
	}
	if (fd < 0)
		fd = fetch_by_proc(handle);
	if (fd >= 0)
		return fd;
	if (err == -ESRCH || err == -EBADF)
		return stale(handle);
	return fail(
		err,
		"cannot take file descriptor %d from process %d: %s; let it call prctl(PR_SET_PTRACER), or send berth_export()'s descriptor over a socket",
		handle->fd, handle->pid, errno_text(err).s);
}

int ipc_import(const struct ipc_handle *handle, int node, void **ptr)
{
	struct berth_share share = {
		.sz = sizeof(share),
		.fd = fetch_fd(handle),
		.offset = handle->offset,
		.size = handle->size,
		.buffer_size = handle->buffer_size,
		.flags = handle->flags,
	};
	int ret;

	if (share.fd < 0)
		return share.fd;
	ret = is_its_fd(handle, share.fd) ? berth_import(&share, node, ptr) : stale(handle);
	close(share.fd);
	return ret;
}
