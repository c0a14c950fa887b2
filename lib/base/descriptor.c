// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/descriptor.h"

int fd_duplicate(int fd)
{
	return fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

int fd_above_streams(int fd)
{
	int moved, err;

	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	moved = fd_duplicate(fd);
	err = errno;
	close(fd);
	errno = err;
	return moved;
}

int fd_identify(int fd, struct file_identity *identity)
{
	struct stat status;

	if (fstat(fd, &status))
		return -1;
	*identity = (struct file_identity){ status.st_dev, status.st_ino };
	return 0;
}

bool fd_is_lost(int fd, const struct file_identity *identity)
{
	struct file_identity now;

	if (fd_identify(fd, &now))
		return errno == EBADF;
	return now.device != identity->device || now.inode != identity->inode;
}
