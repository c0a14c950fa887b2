// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/store/image.h"
#include "lib/store/trust.h"

#define ADVICE "set the pool's spill_dir or BERTH_SPILL_DIR"

static DEFINE_LIST(files);

static void before_fork(void)
{
	struct store_file *file;

	list_for_each_entry(file, &files, link)
		file->shared |= file->inheritable;
}

/* A child must not keep the blocks of a spill file in use if it can never read them. */
static void in_child(void)
{
	struct store_file *file;

	list_for_each_entry(file, &files, link) {
		if (file->callers || file->inheritable || file->fd < 0)
			continue;
		close(file->fd);
		file->fd = -1;
	}
}

DEFINE_GLOBAL_LOCK(files_lock, RANK_LEAF, .prepare = before_fork, .child = in_child);

static int fail_no_descriptor(void)
{
	int err = -errno;

	return fail(err < 0 ? err : -EMFILE, "the file takes a descriptor: %s; raise \"ulimit -n\"",
		    errno_text(err).s);
}

/* Takes over @fd, also if it fails. */
static int file_create(const struct store_file *like, int fd, const char *name,
		       struct store_file **result)
{
	struct store_file *file;
	char *copy;

	fd = fd_above_streams(fd);
	if (fd < 0)
		return fail_no_descriptor();
	file = malloc(sizeof(*file));
	copy = strdup(name);
	if (!file || !copy) {
		free(file);
		free(copy);
		close(fd);
		return fail_no_metadata();
	}
	*file = *like;
	file->fd = fd;
	file->clone_fd = -1;
	file->name = copy;
	file->refs = 1;
	list_init(&file->pieces);
	pthread_mutex_lock(&files_lock);
	list_add(&file->link, &files);
	pthread_mutex_unlock(&files_lock);
	*result = file;
	return 0;
}

static void forget_store(struct store_file *file)
{
	if (file && file->store) {
		file->store->spill = NULL;
		file->store = NULL;
	}
}

void spill_forget(struct store *store)
{
	pthread_mutex_lock(&files_lock);
	forget_store(store->spill);
	pthread_mutex_unlock(&files_lock);
}

void file_put(struct store_file *file)
{
	bool last;

	pthread_mutex_lock(&files_lock);
	last = !--file->refs;
	if (last) {
		forget_store(file);
		list_del(&file->link);
	}
	pthread_mutex_unlock(&files_lock);
	if (!last)
		return;
	host_room_release(&file->claim);
	if (file->fd >= 0)
		close(file->fd);
	if (file->clone_fd >= 0)
		close(file->clone_fd);
	free(file->name);
	free(file);
}

static void put_now(struct chore *chore)
{
	file_put(container_of(chore, struct store_file, closing));
}

/* Closing a file that was unlinked frees its blocks, which takes time. */
void file_put_later(struct store_file *file)
{
	bool last;

	pthread_mutex_lock(&files_lock);
	last = file->refs == 1;
	file->refs -= !last;
	file->reusable &= !last;
	pthread_mutex_unlock(&files_lock);
	if (last)
		chore_add(&file->closing, put_now, 0);
}

void file_attach(struct store_file *file, struct piece *piece)
{
	pthread_mutex_lock(&files_lock);
	file->refs++;
	file->live += piece->size;
	list_add_tail(&piece->file_link, &file->pieces);
	pthread_mutex_unlock(&files_lock);
}

void file_detach(struct store_file *file, struct piece *piece)
{
	pthread_mutex_lock(&files_lock);
	file->live -= piece->size;
	list_del(&piece->file_link);
	/* Nothing more is added to an empty file, so that it closes without being punched. */
	if (!file->live)
		forget_store(file);
	pthread_mutex_unlock(&files_lock);
}

void file_punch(struct store_file *file, uint64_t offset, uint64_t size)
{
	bool worth_it;

	pthread_mutex_lock(&files_lock);
	worth_it = !file->callers && !file->shared && file->live && file->fd >= 0;
	pthread_mutex_unlock(&files_lock);
	if (worth_it)
		fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

static void try_direct(struct store_file *file)
{
	if (!fcntl(file->fd, F_SETFL, O_DIRECT))
		__atomic_or_fetch(&file->io, BERTH_IO_DIRECT, __ATOMIC_RELAXED);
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
			    fd == -EMFILE ? "raise \"ulimit -n\"" : ADVICE " to a writable folder");
	if (host_file_medium(fd) != MEDIUM_DISK)
		like.io |= BERTH_IO_IN_RAM;
	/* Without direct I/O, pages that were read ahead would outlast every attempt to drop them. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	ret = file_create(&like, fd, dir, file);
	if (!ret)
		try_direct(*file);
	return ret;
}

/* A write past this kills the process with SIGXFSZ. */
static uint64_t size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) ? UINT64_MAX : limit.rlim_cur;
}

static int check_size_limit(const char *what, uint64_t size)
{
	if (size <= size_limit())
		return 0;
	return fail(-EFBIG, "%s needs %s, but files may have %s; raise \"ulimit -f\"", what,
		    size_text(size).s, size_text(size_limit()).s);
}

/* A file that lives in RAM is not refused what the host lacks: its writer is killed. */
static int claim_ram(const struct store_file *file, uint64_t size, struct room_claim *claim)
{
	enum file_medium medium = host_file_medium(file->fd);

	if (medium == MEDIUM_DISK)
		return 0;
	return host_room_claim(claim, size, medium == MEDIUM_RAM ? SPARE_NO_SWAP : 0);
}

/* fallocate() would fill the disk before it failed. */
static int check_room(const struct store_file *file, uint64_t size, struct room_claim *claim)
{
	struct statfs fs;

	if (!fstatfs(file->fd, &fs) && fs.f_blocks && size > (uint64_t)fs.f_bavail * fs.f_frsize)
		return fail(-ENOSPC,
			    "its spill needs %s, but \"%s\" has %s free; make room or " ADVICE,
			    size_text(size).s, file->name,
			    size_text((uint64_t)fs.f_bavail * fs.f_frsize).s);
	if (claim_ram(file, size, claim))
		return fail(-ENOSPC,
			    "\"%s\" is held in RAM, which has no room for %s; " ADVICE " to a disk",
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
	uint64_t limit = size_limit();
	struct store_file *file;

	pthread_mutex_lock(&files_lock);
	file = store->spill;
	if (file && !file->shared && file->fd >= 0 && file->live >= file->end / 2 &&
	    file->end + size <= limit && !strcmp(file->name, dir)) {
		file->refs++;
	} else {
		forget_store(file);
		file = NULL;
	}
	pthread_mutex_unlock(&files_lock);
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
	int ret = check_size_limit("its spill", size);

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
	pthread_mutex_lock(&files_lock);
	*offset = file->end;
	file->end += size;
	file->inheritable |= inheritable;
	file->store = store;
	store->spill = file;
	pthread_mutex_unlock(&files_lock);
	*result = file;
	return 0;
}

static int check_descriptor(int fd, bool writing, struct stat *status)
{
	int flags = fcntl(fd, F_GETFL), mode = flags & O_ACCMODE;

	if (flags < 0 || flags & O_PATH)
		return fail(-EBADF, "%d is not an open file; pass a descriptor from open()", fd);
	if (fstat(fd, status))
		return fail(-errno, "cannot examine descriptor %d: %s", fd, errno_text(errno).s);
	if (!S_ISREG(status->st_mode))
		return fail(-EINVAL,
			    "descriptor %d is not a regular file; only those can be a backup", fd);
	if (mode == (writing ? O_RDONLY : O_WRONLY))
		return fail(-EBADF, "descriptor %d is not open for %s; open the file with %s", fd,
			    writing ? "writing" : "reading", writing ? "O_RDWR" : "O_RDONLY");
	if (writing && flags & O_APPEND)
		return fail(-EINVAL,
			    "descriptor %d ignores offsets; open the file without O_APPEND", fd);
	return 0;
}

static struct short_text link_to(int fd)
{
	struct short_text link;

	snprintf(link.s, sizeof(link.s), "/proc/self/fd/%d", fd);
	return link;
}

int file_reopen(int fd, int flags)
{
	return fd_above_streams(open(link_to(fd).s, flags | O_CLOEXEC));
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Takes a reference to the file that an earlier load opened, if nothing has touched it since. */
static struct store_file *find_reusable(const struct stat *now)
{
	struct store_file *file, *found = NULL;

	pthread_mutex_lock(&files_lock);
	list_for_each_entry(file, &files, link) {
		if (file->reusable && is_same_file(&file->stamp, now) &&
		    file->stamp.st_size == now->st_size &&
		    !memcmp(&file->stamp.st_ctim, &now->st_ctim, sizeof(now->st_ctim)) &&
		    !load_relaxed(&file->changed) && !load_relaxed(&file->is_clone)) {
			found = file;
			found->refs++;
			break;
		}
	}
	pthread_mutex_unlock(&files_lock);
	return found;
}

static void prepare_for_loads(struct store_file *file)
{
	struct file_look look = { 0 };

	if (file->reopened)
		try_direct(file);
	/* A later load may share the clone only if the times would show that it is out of date. */
	if (file->can_clone)
		file_look(file, &look);
	file_safeguard(file);
	pthread_mutex_lock(&files_lock);
	file->reusable = !file->transient && (!file->can_clone || look.version);
	pthread_mutex_unlock(&files_lock);
}

int file_open_callers(int fd, bool writing, struct store_file **file)
{
	struct store_file like = { .callers = true, .reopened = true };
	struct short_text link = link_to(fd);
	char path[PATH_MAX] = "";
	int ret = check_descriptor(fd, writing, &like.stamp);

	if (ret)
		return ret;
	*file = writing ? NULL : find_reusable(&like.stamp);
	if (*file)
		return 0;
	/* A duplicate would share its flags with the caller's, and so could not use direct I/O. */
	like.fd = file_reopen(fd, writing ? O_RDWR : O_RDONLY);
	if (like.fd < 0 && errno != EMFILE && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
		return fail(-EBADF,
			    "descriptor %d could not be read back; open the file with O_RDWR", fd);
	if (like.fd < 0) {
		like.reopened = false;
		like.fd = fd_duplicate(fd);
	}
	if (like.fd < 0)
		return fail_no_descriptor();
	file_classify(&like);
	ret = file_create(&like, like.fd,
			  readlink(link.s, path, sizeof(path) - 1) > 0 ? path : link.s, file);
	/* Writes at any offset go through the page cache. */
	if (!ret && !writing)
		prepare_for_loads(*file);
	return ret;
}

static bool overwrites(const struct berth_file_block *blocks, size_t count, uint64_t offset,
		       size_t size)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (blocks[middle].offset + blocks[middle].size > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low < count && blocks[low].offset < offset + size;
}

/* Returns whether @blocks overwrite bytes that @file holds, or -EBUSY if it has their only copy. */
static int find_overwritten(const struct store_file *file, const struct berth_file_block *blocks,
			    size_t count)
{
	const struct piece *piece;
	bool any = false;

	list_for_each_entry(piece, &file->pieces, file_link) {
		for_each_run(run, piece) {
			if (!overwrites(blocks, count, piece->file_offset + run->at, run->size))
				continue;
			if (__atomic_load_n(&piece->image->only_copy, __ATOMIC_SEQ_CST))
				return -EBUSY;
			any = true;
		}
	}
	return any;
}

/* @blocks are sorted by offset. Bytes that the file has already take no more room. */
static int claim_growth(struct store_file *file, const struct berth_file_block *blocks,
			size_t count)
{
	uint64_t end =
		max_size(blocks[count - 1].offset + blocks[count - 1].size, file->stamp.st_size);
	uint64_t holes = end - min_size(end, (uint64_t)file->stamp.st_blocks * S_BLKSIZE);
	uint64_t bytes = 0;

	for (size_t i = 0; i < count; i++)
		bytes += blocks[i].size;
	if (!claim_ram(file, min_size(bytes, holes), &file->claim))
		return 0;
	return fail_in(-ENOMEM, "\"%s\" is held in RAM", file->name);
}

int file_prepare_overwrite(struct store_file *file, const struct berth_file_block *blocks,
			   size_t count)
{
	struct store_file *other;
	int ret = check_size_limit("the file", blocks[count - 1].offset + blocks[count - 1].size);

	ret = ret ?: claim_growth(file, blocks, count);
	if (ret)
		return ret;
	pthread_mutex_lock(&files_lock);
	list_for_each_entry(other, &files, link) {
		if (ret < 0 || other == file || !other->callers ||
		    !is_same_file(&other->stamp, &file->stamp) || load_acquire(&other->is_clone))
			continue;
		ret = find_overwritten(other, blocks, count);
		if (ret <= 0)
			continue;
		/*
		 * An mtime may be too coarse to show this write. An eviction that begins now
		 * either sees the mark, or is seen by the second look.
		 */
		__atomic_store_n(&other->changed, true, __ATOMIC_SEQ_CST);
		ret = find_overwritten(other, blocks, count);
	}
	pthread_mutex_unlock(&files_lock);
	if (ret >= 0)
		return 0;
	return fail(
		-EBUSY,
		"those bytes of \"%s\" are the backup of an evicted block; restore or free it first",
		file->name);
}

int file_use_cache(struct store_file *file)
{
	if (fcntl(file->fd, F_SETFL, 0))
		return -errno;
	__atomic_and_fetch(&file->io, ~BERTH_IO_DIRECT, __ATOMIC_RELAXED);
	return 0;
}

static int check_sync(const struct store_file *file, int result)
{
	if (result && errno != ENOSYS && errno != EINVAL && errno != EPERM)
		return file_fail(file, true, -errno);
	return 0;
}

int file_drop_cache(struct store_file *file, uint64_t offset, uint64_t size, bool written)
{
	int flags =
		SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;

	if (written) {
		int ret = check_sync(
			file, TEMP_FAILURE_RETRY(sync_file_range(file->fd, offset, size, flags)));

		if (ret)
			return ret;
	}
	posix_fadvise(file->fd, offset, size, POSIX_FADV_DONTNEED);
	return 0;
}

/* The file's pieces are all of the store that has just written them, and no other thread's. */
static void note_written_version(struct store_file *file)
{
	struct file_look look = { 0 };
	struct piece *piece;

	file_look(file, &look);
	pthread_mutex_lock(&files_lock);
	list_for_each_entry(piece, &file->pieces, file_link)
		piece->file_version = look.version;
	pthread_mutex_unlock(&files_lock);
}

int file_finish_writing(struct store_file *file)
{
	int ret;

	host_room_release(&file->claim);
	/*
	 * A spill need not outlast a power cut, so the disk's own cache is left alone after direct
	 * I/O. But some file systems accept O_DIRECT and use the page cache all the same.
	 */
	if (load_relaxed(&file->io) & BERTH_IO_DIRECT)
		return file_drop_cache(file, 0, 0, true);
	ret = check_sync(file, TEMP_FAILURE_RETRY(fdatasync(file->fd)));
	if (ret)
		return ret;
	if (!file->callers)
		return file_drop_cache(file, 0, 0, false);
	pthread_mutex_lock(&files_lock);
	ret = fstat(file->fd, &file->stamp) ? -errno : 0;
	pthread_mutex_unlock(&files_lock);
	if (ret)
		return file_fail(file, true, ret);
	if (file->reopened)
		try_direct(file);
	file_safeguard(file);
	note_written_version(file);
	return 0;
}

int file_fail(const struct store_file *file, bool writing, int err)
{
	const char *remedy = err == -ENOSPC || err == -EDQUOT ? "make room" : "check the disk";

	if (file->callers)
		return fail(err, "cannot %s \"%s\": %s; %s and retry", writing ? "write" : "read",
			    file->name, errno_text(err).s, remedy);
	if (!writing)
		return fail(err, "cannot read its spill file in \"%s\": %s; %s and retry",
			    file->name, errno_text(err).s, remedy);
	return fail(err, "cannot write its spill file in \"%s\": %s; %s or " ADVICE, file->name,
		    errno_text(err).s, remedy);
}
