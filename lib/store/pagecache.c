// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/store/pagecache.h"

/* A probe of fewer bytes than this would cost as much as reading them. */
#define PROBE_MIN (64 * KiB)

/* The start would mislead, since whoever read the file's header has read ahead of it too. */
static uint64_t probed_page(uint64_t offset, size_t size)
{
	return align_down(offset + size / 2, page_size());
}

/*
 * mincore() and cachestat() tell only the file's owner and writers, and common seccomp filters
 * refuse them. A read that may not wait tells anybody, but starts to fetch the page that it misses.
 */
static bool seems_cached(int fd, uint64_t offset, size_t size)
{
	struct rusage before = { 0 }, after = { 0 };
	char byte;

	getrusage(RUSAGE_THREAD, &before);
	if (preadv2(fd, &(struct iovec){ &byte, 1 }, 1, probed_page(offset, size), RWF_NOWAIT) != 1)
		return false;
	/* A fast disk may have answered before the read would have had to wait. */
	getrusage(RUSAGE_THREAD, &after);
	return after.ru_inblock == before.ru_inblock;
}

/* On a network each open() is a round trip, and a read that may not wait is refused. */
static bool may_probe(const struct store_file *file)
{
	return file->callers && file->reopened && !file->transient;
}

int page_cache_open(const struct store_file *file, uint64_t offset, size_t size)
{
	/* The descriptor is brief, so that a file costs the process only one that lasts. */
	int fd = may_probe(file) ? file_reopen(file->fd, O_RDONLY) : -1;

	if (fd < 0)
		return -1;
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	if (file->in_ram || size < PROBE_MIN || seems_cached(fd, offset, size))
		return fd;
	close(fd);
	return -1;
}

/* The page that the probe fetched would make the next probe take all these bytes for cached. */
void page_cache_undo_probe(const struct store_file *file, uint64_t offset, size_t size)
{
	if (may_probe(file))
		posix_fadvise(file->fd, probed_page(offset, size), page_size(),
			      POSIX_FADV_DONTNEED);
}

int page_cache_read(int fd, char *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t got =
			TEMP_FAILURE_RETRY(pread(fd, data + done, size - done, offset + done));

		if (got <= 0)
			return got ? -errno : -ENODATA;
		done += got;
	}
	return 0;
}
