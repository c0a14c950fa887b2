// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/store/trust.h"
#include "numa/numa.h"

/* Older versions of linux/magic.h lack these, and ZFS is not part of the kernel. */
#define BCACHEFS_MAGIC 0xca451a4e
#define EXFAT_MAGIC 0x2011bab0
#define NTFS3_MAGIC 0x7366746e
#define ZFS_MAGIC 0x2fc12fc1

#define NS_PER_SECOND 1000000000LL
/* The steps of the times on FAT, the coarsest of all. */
#define COARSEST_TICK (2 * NS_PER_SECOND)
/* Nobody else can reach a clone, so it has one version for ever. */
#define CLONE_VERSION 1

/* It keeps two threads from replacing one descriptor at the same time. */
DEFINE_GLOBAL_LOCK(clone_lock, RANK_LEAF);

/* Whether @fd is in the lowest @quarters of the descriptors that the process may have. */
static bool descriptors_last(int fd, unsigned int quarters)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd < limit.rlim_cur / 4 * quarters;
}

void file_classify(struct store_file *file)
{
	struct statfs fs;

	switch (fstatfs(file->fd, &fs) ? 0 : (uint32_t)fs.f_type) {
	case BCACHEFS_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
		file->can_clone = true;
		break;
	case OVERLAYFS_SUPER_MAGIC:
		file->is_overlaid = true;
		break;
	case EROFS_SUPER_MAGIC_V1:
	case EXFAT_MAGIC:
	case EXT4_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case ISOFS_SUPER_MAGIC:
	case MSDOS_SUPER_MAGIC:
	case NTFS3_MAGIC:
	case RAMFS_MAGIC:
	case SQUASHFS_MAGIC:
	case TMPFS_MAGIC:
	case ZFS_MAGIC:
		break;
	default:
		/* On a network or behind FUSE, a file can change or vanish with no sign here. */
		file->transient = true;
	}
	file->in_ram = host_file_medium(file->fd) != MEDIUM_DISK;
	/* A backup of Berth's own costs a copy, but running out of descriptors stops the program. */
	file->transient |= !descriptors_last(file->fd, 3);
}

/* Returns a nameless file that shares the blocks of @file, or -1. */
static int make_clone(const struct store_file *file)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s", file->name);
	fd = open(dirname(path), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	/* A folder of checkpoints is often read-only, and the spill folder may share its disk. */
	if (fd < 0)
		fd = open(spill_default_dir(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	fd = fd_above_streams(fd);
	if (fd < 0 || (descriptors_last(fd, 2) && !ioctl(fd, FICLONE, file->fd)))
		return fd;
	close(fd);
	return -1;
}

/*
 * The pages only have to be clean. fdatasync() would also flush the disk's own cache, which takes
 * seconds after large writes, but nothing else reaches the pages behind an overlay.
 */
static bool write_back(const struct store_file *file)
{
	int all = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;

	if (!file->is_overlaid)
		return !TEMP_FAILURE_RETRY(sync_file_range(file->fd, 0, 0, all));
	return !TEMP_FAILURE_RETRY(fdatasync(file->fd)) || errno == EINVAL || errno == EROFS;
}

void file_safeguard(struct store_file *file)
{
	if (file->transient || file->in_ram)
		return;
	/* A store through a mapping moves the file's times only if its page was clean. */
	if (!write_back(file))
		store_relaxed(&file->times_lag, true);
	if (file->can_clone)
		store_release(&file->clone_fd, make_clone(file));
}

bool file_use_clone(struct store_file *file)
{
	int clone;

	pthread_mutex_lock(&clone_lock);
	clone = load_acquire(&file->clone_fd);
	if (clone >= 0 && TEMP_FAILURE_RETRY(dup3(clone, file->fd, O_CLOEXEC)) >= 0) {
		if (load_relaxed(&file->io) & BERTH_IO_DIRECT)
			fcntl(file->fd, F_SETFL, O_DIRECT);
		store_release(&file->is_clone, true);
		store_release(&file->clone_fd, -1);
		close(clone);
	}
	pthread_mutex_unlock(&clone_lock);
	return load_acquire(&file->is_clone);
}

static int64_t ns_of(struct timespec time)
{
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

/*
 * Every write moves the ctime, and no program can set that back. But the kernel takes it from a
 * clock that runs in ticks, so it shows no write that falls in the same tick as the one before.
 */
static int64_t version_of(const struct store_file *file, const struct stat *status,
			  struct timespec before)
{
	int64_t ctime = ns_of(status->st_ctim);

	/* In RAM a page is mapped for writing at once, so a store to it moves no time at all. */
	if (file->in_ram || load_relaxed(&file->times_lag))
		return 0;
	if (ctime + (status->st_ctim.tv_nsec ? 0 : COARSEST_TICK) >= ns_of(before))
		return 0;
	/* Images that are built to be reproducible have all their times at 0. */
	return ctime + CLONE_VERSION + 1;
}

int file_look(struct store_file *file, struct file_look *look)
{
	const struct stat *stamp = &file->stamp;
	struct timespec before;
	struct stat now;
	bool changed;

	clock_gettime(CLOCK_REALTIME_COARSE, &before);
	if (fstat(file->fd, &now))
		return -errno;
	if (now.st_size != stamp->st_size || ns_of(now.st_mtim) != ns_of(stamp->st_mtim))
		store_relaxed(&file->changed, true);
	/* See file_prepare_overwrite() for the order. */
	changed = __atomic_load_n(&file->changed, __ATOMIC_SEQ_CST);
	if ((changed || ns_of(now.st_ctim) != ns_of(stamp->st_ctim) ||
	     load_acquire(&file->is_clone)) &&
	    file_use_clone(file))
		*look = (struct file_look){ false, CLONE_VERSION };
	else
		*look = (struct file_look){ changed, version_of(file, &now, before) };
	return 0;
}
