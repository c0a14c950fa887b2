// SPDX-License-Identifier: MIT
/* Callers' files: opening and sharing them, and making sure that a store destroys no backup. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/descriptor.h"
#include "lib/store/files.h"
#include "lib/store/image.h"
#include "lib/store/trust.h"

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

	files_lock();
	list_for_each_entry(file, &store_files, link) {
		if (file->reusable && is_same_file(&file->stamp, now) &&
		    file->stamp.st_size == now->st_size &&
		    !memcmp(&file->stamp.st_ctim, &now->st_ctim, sizeof(now->st_ctim)) &&
		    !load_relaxed(&file->changed) && !load_relaxed(&file->is_clone)) {
			found = file;
			found->refs++;
			break;
		}
	}
	files_unlock();
	return found;
}

static void prepare_for_loads(struct store_file *file)
{
	struct file_look look = { 0 };

	if (file->reopened)
		file_try_direct(file);
	/* A later load may share the clone only if the times would show that it is out of date. */
	if (file->can_clone)
		file_look(file, &look);
	file_safeguard(file);
	files_lock();
	file->reusable = !file->transient && (!file->can_clone || look.version);
	files_unlock();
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
		return file_fail_no_descriptor();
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
	if (!file_claim_ram(file, min_size(bytes, holes), &file->claim))
		return 0;
	return fail_in(-ENOMEM, "\"%s\" is held in RAM", file->name);
}

int file_prepare_overwrite(struct store_file *file, const struct berth_file_block *blocks,
			   size_t count)
{
	struct store_file *other;
	int ret = file_check_size_limit("the file",
					blocks[count - 1].offset + blocks[count - 1].size);

	ret = ret ?: claim_growth(file, blocks, count);
	if (ret)
		return ret;
	files_lock();
	list_for_each_entry(other, &store_files, link) {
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
	files_unlock();
	if (ret >= 0)
		return 0;
	return fail(
		-EBUSY,
		"those bytes of \"%s\" are the backup of an evicted block; restore or free it first",
		file->name);
}

/* The file's pieces are all of the store that has just written them, and no other thread's. */
static void note_written_version(struct store_file *file)
{
	struct file_look look = { 0 };
	struct piece *piece;

	file_look(file, &look);
	files_lock();
	list_for_each_entry(piece, &file->pieces, file_link)
		piece->file_version = look.version;
	files_unlock();
}

int file_stamp_written(struct store_file *file)
{
	int ret;

	files_lock();
	ret = fstat(file->fd, &file->stamp) ? -errno : 0;
	files_unlock();
	if (ret)
		return file_fail(file, true, ret);
	if (file->reopened)
		file_try_direct(file);
	file_safeguard(file);
	note_written_version(file);
	return 0;
}
