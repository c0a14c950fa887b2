// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "numa/pagemap.h"

#define BATCH 1024
#define OWNED (PAGEMAP_PRESENT | PAGEMAP_EXCLUSIVE)

int pagemap_descriptor(void)
{
	return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
}

size_t pagemap_read(int fd, uintptr_t addr, uint64_t *entries, size_t count)
{
	ssize_t got =
		pread(fd, entries, count * sizeof(*entries), addr / page_size() * sizeof(*entries));

	return got > 0 ? got / sizeof(*entries) : 0;
}

/* Counts all pages but those whose entries have exactly the @wanted ones of the bits in @mask. */
static size_t bytes_unlike(const void *addr, size_t size, uint64_t mask, uint64_t wanted)
{
	size_t page = page_size(), count;
	uintptr_t at = align_down((uintptr_t)addr, page);
	uintptr_t end = align_up((uintptr_t)addr + size, page);
	size_t bytes = end - at;
	uint64_t entries[BATCH];
	int fd = pagemap_descriptor();

	if (fd < 0)
		return bytes;
	for (; at < end; at += count * page) {
		count = pagemap_read(fd, at, entries, min_size(BATCH, (end - at) / page));
		if (!count)
			break;
		for (size_t i = 0; i < count; i++)
			bytes -= (entries[i] & mask) == wanted ? page : 0;
	}
	close(fd);
	return bytes;
}

size_t pagemap_absent_bytes(const void *addr, size_t size)
{
	return bytes_unlike(addr, size, PAGEMAP_PRESENT, PAGEMAP_PRESENT);
}

size_t pagemap_unowned_bytes(const void *addr, size_t size)
{
	/* A file's page in a private mapping is copied by the first write. */
	return bytes_unlike(addr, size, OWNED | PAGEMAP_FILE, OWNED);
}
