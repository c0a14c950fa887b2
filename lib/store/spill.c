// SPDX-License-Identifier: MIT
/* Spill files: making them, setting space aside in them, and giving that back. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/base/error.h"
#include "lib/store/files.h"

void spill_forget(struct store *store)
{
	files_lock();
	file_forget_store(store->spill);
	files_unlock();
}

void file_punch(struct store_file *file, uint64_t offset, uint64_t size)
{
	bool worth_it;

	files_lock();
	worth_it = !file->callers && !file->shared && file->live && file->fd >= 0;
	files_unlock();
	if (worth_it)
		fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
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

static int spill_create(const char *dir, bool inheritable, struct store_file **file)
{
	struct store_file like = { .inheritable = inheritable };
	int fd = open(dir, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	int ret;

	if (fd >= 0)
		like.io = BERTH_IO_TMPFILE;
	else
		fd = *dir ? open_named(dir) : -ENOENT;
	if (fd < 0)
		return fail(fd, "cannot make a spill file in \"%s\": %s; %s", dir, errno_text(fd).s,
			    fd == -EMFILE ? "raise \"ulimit -n\"" :
					    SPILL_ADVICE " to a writable folder");
	if (host_file_medium(fd) != MEDIUM_DISK)
		like.io |= BERTH_IO_IN_RAM;
	/* Without direct I/O, pages that were read ahead would outlast every attempt to drop them. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	ret = file_create(&like, fd, dir, file);
	if (!ret)
		file_try_direct(*file);
	return ret;
}

/* fallocate() would fill the disk before it failed. */
static int check_room(const struct store_file *file, uint64_t size, struct room_claim *claim)
{
	struct statfs fs;

	if (!fstatfs(file->fd, &fs) && fs.f_blocks && size > (uint64_t)fs.f_bavail * fs.f_frsize)
		return fail(
			-ENOSPC,
			"its spill needs %s, but \"%s\" has %s free; make room or " SPILL_ADVICE,
			size_text(size).s, file->name,
			size_text((uint64_t)fs.f_bavail * fs.f_frsize).s);
	if (file_claim_ram(file, size, claim))
		return fail(-ENOSPC,
			    "\"%s\" is held in RAM, which has no room for %s; " SPILL_ADVICE
			    " to a disk",
			    file->name, size_text(size).s);
	return 0;
}

/* Besides finding a full disk early, this keeps writes from queueing up to extend the file. */
static int allocate(struct store_file *file, uint64_t offset, uint64_t size)
{
	struct room_claim claim = { 0 };
	int ret = check_room(file, size, &claim);

	if (ret && chores_finish())
		ret = check_room(file, size, &claim);
	if (!ret && TEMP_FAILURE_RETRY(fallocate(file->fd, 0, offset, size)) &&
	    (errno == ENOSPC || errno == EDQUOT || errno == EFBIG ||
	     (ftruncate(file->fd, offset + size) && errno == EFBIG)))
		ret = file_fail(file, true, -errno);
	host_room_release(&claim);
	return ret;
}

/* Offsets are never reused, so a file that is mostly holes is left to run out. */
static struct store_file *spill_to_append(struct store *store, const char *dir, uint64_t size)
{
	uint64_t limit = file_size_limit();
	struct store_file *file;

	files_lock();
	file = store->spill;
	if (file && !file->shared && file->fd >= 0 && file->live >= file->end / 2 &&
	    file->end + size <= limit && !strcmp(file->name, dir)) {
		file->refs++;
	} else {
		file_forget_store(file);
		file = NULL;
	}
	files_unlock();
	return file;
}

const char *spill_default_dir(void)
{
	const char *dir = secure_getenv("BERTH_SPILL_DIR");

	return dir && *dir ? dir : "/var/tmp";
}

int spill_reserve(struct store *store, const char *dir, uint64_t size, bool inheritable,
		  struct store_file **result, uint64_t *offset)
{
	struct store_file *file;
	int ret = file_check_size_limit("its spill", size);

	if (ret)
		return ret;
	dir = dir ?: spill_default_dir();
	file = spill_to_append(store, dir, size);
	ret = file ? 0 : spill_create(dir, inheritable, &file);
	if (ret)
		return ret;
	ret = allocate(file, file->end, size);
	if (ret) {
		file_put(file);
		return ret;
	}
	files_lock();
	*offset = file->end;
	file->end += size;
	file->inheritable |= inheritable;
	file->store = store;
	store->spill = file;
	files_unlock();
	*result = file;
	return 0;
}
