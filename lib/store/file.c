// SPDX-License-Identifier: MIT
/* What spill files and callers' files share: their references, their limits and their errors. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/store/files.h"
#include "lib/store/image.h"

DEFINE_LIST(store_files);

static void before_fork(void)
{
	struct store_file *file;

	list_for_each_entry(file, &store_files, link)
		file->shared |= file->inheritable;
}

/* A child must not keep the blocks of a spill file in use if it can never read them. */
static void in_child(void)
{
	struct store_file *file;

	list_for_each_entry(file, &store_files, link) {
		if (file->callers || file->inheritable || file->fd < 0)
			continue;
		close(file->fd);
		file->fd = -1;
	}
}

DEFINE_GLOBAL_LOCK(list_lock, RANK_LEAF, .prepare = before_fork, .child = in_child);

void files_lock(void)
{
	pthread_mutex_lock(&list_lock);
}

void files_unlock(void)
{
	pthread_mutex_unlock(&list_lock);
}

int file_fail_no_descriptor(void)
{
	int err = -errno;

	return fail(err < 0 ? err : -EMFILE, "the file takes a descriptor: %s; raise \"ulimit -n\"",
		    errno_text(err).s);
}

/* Takes over @fd, also if it fails. */
int file_create(const struct store_file *like, int fd, const char *name, struct store_file **result)
{
	struct store_file *file;
	char *copy;

	fd = fd_above_streams(fd);
	if (fd < 0)
		return file_fail_no_descriptor();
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
	files_lock();
	list_add(&file->link, &store_files);
	files_unlock();
	*result = file;
	return 0;
}

void file_forget_store(struct store_file *file)
{
	if (file && file->store) {
		file->store->spill = NULL;
		file->store = NULL;
	}
}

void file_put(struct store_file *file)
{
	bool last;

	files_lock();
	last = !--file->refs;
	if (last) {
		file_forget_store(file);
		list_del(&file->link);
	}
	files_unlock();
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

	files_lock();
	last = file->refs == 1;
	file->refs -= !last;
	file->reusable &= !last;
	files_unlock();
	if (last)
		chore_add(&file->closing, put_now, 0);
}

void file_attach(struct store_file *file, struct piece *piece)
{
	files_lock();
	file->refs++;
	file->live += piece->size;
	list_add_tail(&piece->file_link, &file->pieces);
	files_unlock();
}

void file_detach(struct store_file *file, struct piece *piece)
{
	files_lock();
	file->live -= piece->size;
	list_del(&piece->file_link);
	/* Nothing more is added to an empty file, so that it closes without being punched. */
	if (!file->live)
		file_forget_store(file);
	files_unlock();
}

void file_try_direct(struct store_file *file)
{
	if (!fcntl(file->fd, F_SETFL, O_DIRECT))
		__atomic_or_fetch(&file->io, BERTH_IO_DIRECT, __ATOMIC_RELAXED);
}

/* A write past this kills the process with SIGXFSZ. */
uint64_t file_size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) ? UINT64_MAX : limit.rlim_cur;
}

int file_check_size_limit(const char *what, uint64_t size)
{
	if (size <= file_size_limit())
		return 0;
	return fail(-EFBIG, "%s needs %s, but files may have %s; raise \"ulimit -f\"", what,
		    size_text(size).s, size_text(file_size_limit()).s);
}

/* A file that lives in RAM is not refused what the host lacks: its writer is killed. */
int file_claim_ram(const struct store_file *file, uint64_t size, struct room_claim *claim)
{
	enum file_medium medium = host_file_medium(file->fd);

	if (medium == MEDIUM_DISK)
		return 0;
	return host_room_claim(claim, size, medium == MEDIUM_RAM ? SPARE_NO_SWAP : 0);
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
	return file_stamp_written(file);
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
	return fail(err, "cannot write its spill file in \"%s\": %s; %s or " SPILL_ADVICE,
		    file->name, errno_text(err).s, remedy);
}
