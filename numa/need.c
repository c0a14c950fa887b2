// SPDX-License-Identifier: MIT
/* How much room a call needs: the pages that it will really touch, and whether swap can take them. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "lib/base/addresses.h"
#include "numa/host.h"
#include "numa/pagemap.h"

bool reservation_is_locked(void *addr)
{
	/* The kernel refuses this advice for locked memory, and before Linux 5.4 for any. */
	return madvise(addr, page_size(), MADV_COLD) && errno == EINVAL &&
	       !madvise(addr, 0, MADV_COLD);
}

bool new_mappings_are_populated(void)
{
	void *page =
		mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bool populated;

	if (page == MAP_FAILED)
		return false;
	populated = reservation_is_locked(page) && !pagemap_unowned_bytes(page, page_size());
	munmap(page, page_size());
	return populated;
}

struct page_need placement_need(const struct placement *placement, void *addr, size_t size)
{
	size_t transparent = placement->machine->transparent_size;
	bool by_process = reservation_is_locked(addr);
	struct page_need need = { .locked = by_process || placement->flags & BERTH_PLACE_LOCK };

	if (placement_eager(placement) || (by_process && new_mappings_are_populated()))
		need.unit = 0;
	else if (placement_has_base_pages(placement))
		need.unit = page_size();
	else if (size >= transparent)
		need.unit = transparent;
	else /* The kernel may be set to make huge pages of smaller sizes too. */
		need.unit = CHUNK_STEP;
	return need;
}

static size_t absent_bytes(const struct pages *pages)
{
	struct stat file;

	if (pages->untouched)
		return pages->size;
	if (!pages->file)
		return pagemap_unowned_bytes(pages->addr, pages->size);
	/* A file has its pages whether or not this mapping has used them. */
	if (fstat(pages->file, &file))
		return pages->size;
	return pages->size - min_size(pages->size, (size_t)file.st_blocks * S_BLKSIZE);
}

int pages_claim(const struct placement *placement, const struct pages *pages,
		struct room_claim *claim)
{
	/* Explicit huge pages come from the kernel's reserve, and take no room. */
	return placement_claim(placement, claim, pages->huge_size ? 0 : absent_bytes(pages),
			       pages->locked || placement->flags & BERTH_PLACE_LOCK);
}

/*
 * Of a range that may be any memory of the program's, counts only the private and writable
 * mappings. The pages of the others belong to a file, which may have them already.
 */
static size_t unowned_in_private(uintptr_t start, uintptr_t end)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t bytes = 0, capacity = 0;
	char *line = NULL;

	if (!maps)
		return 0;
	/* A line is "START-END rw-p OFFSET DEVICE INODE NAME". */
	while (getline(&line, &capacity, maps) > 0) {
		char *rest;
		uintptr_t low = max_size(strtoull(line, &rest, 16), start);
		uintptr_t high = min_size(strtoull(rest + 1, &rest, 16), end);

		if (low >= end)
			break;
		if (low < high && rest[2] == 'w' && rest[4] == 'p')
			bytes += pagemap_unowned_bytes((void *)low, high - low);
	}
	free(line);
	fclose(maps);
	return bytes;
}

int host_room_claim_pages(struct room_claim *claim, const void *addr, size_t size,
			  unsigned int flags)
{
	size_t bytes = 0;

	if (size > UNCLAIMED_MAX)
		bytes = flags & PAGES_SHARED ? pagemap_absent_bytes(addr, size) :
					       pagemap_unowned_bytes(addr, size);
	if (bytes > UNCLAIMED_MAX && flags & PAGES_FOREIGN)
		bytes = unowned_in_private((uintptr_t)addr, (uintptr_t)addr + size);
	return placement_claim(NULL, claim, bytes > UNCLAIMED_MAX ? bytes : 0,
			       flags & PAGES_PINNED);
}

size_t host_owned_bytes(const void *addr, size_t size)
{
	return size - pagemap_unowned_bytes(addr, size);
}

unsigned int host_threads_that_fit(unsigned int wanted)
{
	pthread_attr_t defaults;
	size_t stack = 0;

	if (!wanted || !new_mappings_are_populated() || pthread_attr_init(&defaults))
		return wanted;
	pthread_attr_getstacksize(&defaults, &stack);
	pthread_attr_destroy(&defaults);
	return min_size(wanted, host_room() / 2 / max_size(stack, 1));
}
