// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/base/error.h"
#include "lib/store/spillfile.h"
#include "lib/base/fork.h"
#include "numa/numa.h"

#define ADVICE "set the pool's spill_dir or BERTH_SPILL_DIR"

static DEFINE_LIST(open_files);

/* A child must neither change its parent's files nor keep their blocks in use. */
static void close_all(void)
{
	struct spill_file *file, *next;

	list_for_each_entry_safe(file, next, &open_files, link) {
		close(file->fd);
		file->fd = -1;
		list_del(&file->link);
	}
}

DEFINE_GLOBAL_LOCK(files_lock, RANK_LEAF, .child = close_all);

static const char *default_dir(void)
{
	const char *dir = secure_getenv("BERTH_SPILL_DIR");

	return dir && *dir ? dir : "/var/tmp";
}

static int open_named(const char *dir)
{
	char path[PATH_MAX];
	int fd, err;

	if (snprintf(path, sizeof(path), "%s/.berth-XXXXXX", dir) >= (int)sizeof(path))
		return -ENAMETOOLONG;
	fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (!unlink(path))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

static int create(struct spill_file *file)
{
	int fd = open(file->dir, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);

	if (fd >= 0)
		file->io |= BERTH_IO_TMPFILE;
	else
		fd = *file->dir ? open_named(file->dir) : -ENOENT;
	if (fd < 0)
		return fail(fd, "cannot make a spill file in \"%s\": %s; %s", file->dir,
			    errno_text(fd).s,
			    fd == -EMFILE ? "raise \"ulimit -n\"" : ADVICE " to a writable folder");
	file->fd = fd;
	pthread_mutex_lock(&files_lock);
	list_add(&file->link, &open_files);
	pthread_mutex_unlock(&files_lock);
	if (!fcntl(fd, F_SETFL, O_DIRECT))
		file->io |= BERTH_IO_DIRECT;
	return 0;
}

/* The kernel would kill for the first and the last of these, and fill the disk for the second. */
static int check_room(const struct spill_file *file, uint64_t size)
{
	struct rlimit limit;
	struct statfs fs;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
		return fail(-EFBIG,
			    "its spill needs %s, but files may have %s; raise \"ulimit -f\"",
			    size_text(size).s, size_text(limit.rlim_cur).s);
	if (fstatfs(file->fd, &fs))
		return 0;
	if (fs.f_blocks && size > (uint64_t)fs.f_bfree * fs.f_frsize)
		return fail(-ENOSPC,
			    "its spill needs %s, but \"%s\" has %s free; make room or " ADVICE,
			    size_text(size).s, file->dir,
			    size_text((uint64_t)fs.f_bavail * fs.f_frsize).s);
	if ((fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC) && size > host_room())
		return fail(-ENOSPC,
			    "\"%s\" is held in RAM, which has no room for %s; " ADVICE " to a disk",
			    file->dir, size_text(size).s);
	return 0;
}

/* Besides finding a full disk early, this keeps writes from queueing up to extend the file. */
static int allocate(struct spill_file *file, uint64_t size)
{
	if (!TEMP_FAILURE_RETRY(fallocate(file->fd, 0, 0, size)))
		return 0;
	if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG ||
	    (ftruncate(file->fd, size) && errno == EFBIG))
		return spill_file_fail(file, true, -errno);
	return 0;
}

int spill_file_open(struct spill_file *file, const char *dir, uint64_t size)
{
	int ret;

	*file = (struct spill_file){
		.fd = -1,
		.dir = strdup(dir ? dir : default_dir()),
	};
	ret = file->dir ? create(file) : fail_no_metadata();
	if (!ret)
		ret = check_room(file, size);
	if (!ret)
		ret = allocate(file, size);
	if (ret)
		spill_file_close(file);
	return ret;
}

void spill_file_close(struct spill_file *file)
{
	if (file->fd >= 0) {
		pthread_mutex_lock(&files_lock);
		list_del(&file->link);
		pthread_mutex_unlock(&files_lock);
		close(file->fd);
	}
	free(file->dir);
	file->fd = -1;
	file->dir = NULL;
}

int spill_file_buffer(struct spill_file *file)
{
	if (fcntl(file->fd, F_SETFL, 0))
		return -errno;
	file->io &= ~BERTH_IO_DIRECT;
	return 0;
}

int spill_file_settle(struct spill_file *file, bool written)
{
	int flags =
		SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
	int ret = 0;

	/*
	 * The file need not outlast a power cut, so the disk's own cache is left
	 * alone after direct I/O. But some file systems accept O_DIRECT and use
	 * the page cache all the same.
	 */
	if (written && file->io & BERTH_IO_DIRECT)
		ret = TEMP_FAILURE_RETRY(sync_file_range(file->fd, 0, 0, flags));
	else if (written)
		ret = TEMP_FAILURE_RETRY(fdatasync(file->fd));
	if (ret && errno != ENOSYS && errno != EINVAL && errno != EPERM)
		return spill_file_fail(file, true, -errno);
	posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
	return 0;
}

void spill_file_punch(struct spill_file *file, uint64_t offset, uint64_t size)
{
	if (size && file->fd >= 0)
		fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

int spill_file_fail(const struct spill_file *file, bool writing, int err)
{
	if (!writing)
		return fail(err,
			    "cannot read its spill file in \"%s\": %s; check the disk and retry",
			    file->dir, errno_text(err).s);
	return fail(err, "cannot write its spill file in \"%s\": %s; %s or " ADVICE, file->dir,
		    errno_text(err).s,
		    err == -ENOSPC || err == -EDQUOT ? "make room" : "check the disk");
}
