// SPDX-License-Identifier: MIT
/* Files whose bytes live in RAM, so that writing them takes room as touching pages does. */
#include <errno.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>

#include "lib/base/addresses.h"
#include "numa/numa.h"

/*
 * An overlay hides the type of its upper file system, but passes on its figures and FIEMAP. Those
 * on disks either map their extents or, as ZFS does, have large blocks.
 */
static bool overlays_ram(int fd, const struct statfs *fs)
{
	struct fiemap first_byte = { .fm_length = 1 };

	return (size_t)fs->f_bsize == page_size() && fs->f_bavail == fs->f_bfree &&
	       ioctl(fd, FS_IOC_FIEMAP, &first_byte) && errno == EOPNOTSUPP;
}

enum file_medium host_file_medium(int fd)
{
	struct statfs fs;

	if (fstatfs(fd, &fs))
		return MEDIUM_DISK;
	if (fs.f_type == TMPFS_MAGIC)
		return MEDIUM_RAM_OR_SWAP;
	if (fs.f_type == RAMFS_MAGIC)
		return MEDIUM_RAM;
	if (fs.f_type != OVERLAYFS_SUPER_MAGIC || !overlays_ram(fd, &fs))
		return MEDIUM_DISK;
	/* A ramfs has no size. */
	return fs.f_blocks ? MEDIUM_RAM_OR_SWAP : MEDIUM_RAM;
}
