// SPDX-License-Identifier: MIT
/* smaps tells each mapping's page sizes, and move_pages() each page's node. */
#include <numaif.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/base/sysfs.h"
#include "numa/machine.h"
#include "numa/pagemap.h"
#include "numa/where.h"

#define BATCH 512

/* These stand in place of a NUMA id: the page is not in memory, or its node is hidden. */
#define PAGE_ABSENT (-1)
#define PAGE_UNTOLD (-2)

/* Linux 6.7's PAGEMAP_SCAN. */
struct scan_request {
	uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
	uint64_t inverted, required, any_of, returned;
};

#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define SCAN_PRESENT (1 << 3)
#define SCAN_HUGE (1 << 6)

struct vma {
	uintptr_t start, end;
	uint64_t page_size; /* above the base size for explicit huge pages */
	uint64_t resident;
	uint64_t transparent; /* bytes of @resident */
};

struct smaps_walk {
	const struct host_machine *machine;
	struct page_tally *tally;
	const struct stretch *next, *last;
	struct vma vma;
	uint64_t huge_size; /* of a transparent huge page */
	int pagemap;
	bool no_move_pages;
	int ids[BATCH];
};

static bool sorts_before(const struct berth_pages_info *entry, int node, size_t page)
{
	/* Node 0 wraps round to the end. */
	if (entry->node != node)
		return (unsigned int)entry->node - 1 < (unsigned int)node - 1;
	return entry->page_size > page;
}

static int tally_add(struct page_tally *tally, int id, size_t page, uint64_t bytes)
{
	struct berth_pages_info *entries = tally->entries;
	int node = id < 0 ? 0 : BERTH_CPU(id);
	size_t i = 0;

	if (id == PAGE_ABSENT)
		page = 0;
	while (i < tally->count && sorts_before(&entries[i], node, page))
		i++;
	if (i == tally->count || entries[i].node != node || entries[i].page_size != page) {
		entries = reallocarray(entries, tally->count + 1, sizeof(*entries));
		if (!entries)
			return fail_no_metadata();
		memmove(&entries[i + 1], &entries[i], (tally->count++ - i) * sizeof(*entries));
		entries[i] = (struct berth_pages_info){ .sz = sizeof(*entries),
							.node = node,
							.page_size = page };
		tally->entries = entries;
	}
	entries[i].bytes += bytes;
	tally->bytes += bytes;
	return 0;
}

/* Containers often forbid move_pages(). get_mempolicy() would fault an absent page in. */
static int locate_slowly(const struct smaps_walk *walk, void *page)
{
	uint64_t entry;
	int id = PAGE_UNTOLD;

	if (!pagemap_read(walk->pagemap, (uintptr_t)page, &entry, 1))
		return PAGE_UNTOLD;
	if (!(entry & PAGEMAP_PRESENT))
		return PAGE_ABSENT;
	if (idset_count(&walk->machine->with_memory) == 1)
		return idset_next(&walk->machine->with_memory, 0);
	return get_mempolicy(&id, NULL, 0, page, MPOL_F_NODE | MPOL_F_ADDR) ? PAGE_UNTOLD : id;
}

/*
 * On some kernels move_pages() calls a page absent while NUMA balancing waits
 * for its next use. To ask any other way is such a use, and may move the page.
 */
static void find_hidden(struct smaps_walk *walk, uintptr_t first, size_t step, size_t count)
{
	size_t page = page_size(), run = step == page ? count : 1;
	uint64_t entries[BATCH];

	for (size_t start = 0; start < count; start += run) {
		size_t got = pagemap_read(walk->pagemap, first + start * step, entries, run);

		for (size_t i = 0; i < got; i++) {
			if (walk->ids[start + i] == PAGE_ABSENT && entries[i] & PAGEMAP_PRESENT &&
			    entries[i] & (PAGEMAP_FILE | PAGEMAP_EXCLUSIVE))
				walk->ids[start + i] = PAGE_UNTOLD;
		}
	}
}

static void locate(struct smaps_walk *walk, uintptr_t first, size_t step, size_t count)
{
	bool any_absent = false;
	void *pages[BATCH];

	for (size_t i = 0; i < count; i++)
		pages[i] = (void *)(first + i * step);
	if (!walk->no_move_pages && move_pages(0, count, pages, NULL, walk->ids, 0))
		walk->no_move_pages = true;
	for (size_t i = 0; i < count; i++) {
		if (walk->no_move_pages)
			walk->ids[i] = locate_slowly(walk, pages[i]);
		else if (walk->ids[i] < 0)
			walk->ids[i] = PAGE_ABSENT;
		any_absent |= walk->ids[i] == PAGE_ABSENT;
	}
	if (any_absent)
		find_hidden(walk, first, step, count);
}

static int count_pages(struct smaps_walk *walk, uintptr_t start, uintptr_t end, size_t page)
{
	int ret = 0;

	while (start < end && !ret) {
		uintptr_t first = align_down(start, page);
		size_t count = min_size(BATCH, (end - first + page - 1) / page);

		locate(walk, first, page, count);
		for (size_t i = 0; i < count && !ret; i++) {
			uintptr_t stop = min_size(end, first + (i + 1) * page);

			ret = tally_add(walk->tally, walk->ids[i], page, stop - start);
			start = stop;
		}
	}
	return ret;
}

/*
 * Before Linux 6.7 only a mapping's total is known. It is credited to the
 * first blocks that could be huge pages: whole, and on one node.
 */
static bool could_be_huge(struct smaps_walk *walk, uintptr_t block)
{
	if (walk->vma.transparent < walk->huge_size)
		return false;
	locate(walk, block, walk->huge_size / BATCH, BATCH);
	for (size_t i = 0; i < BATCH; i++) {
		if (walk->ids[i] == PAGE_ABSENT || walk->ids[i] != walk->ids[0])
			return false;
	}
	walk->vma.transparent -= walk->huge_size;
	walk->vma.resident -= walk->huge_size;
	return true;
}

static bool is_huge(struct smaps_walk *walk, uintptr_t block)
{
	uint64_t region[3] = { 0 };
	struct scan_request request = { .size = sizeof(request),
					.start = block,
					.end = block + walk->huge_size,
					.regions = (uintptr_t)region,
					.region_count = 1,
					.required = SCAN_PRESENT | SCAN_HUGE,
					.returned = SCAN_HUGE };
	int found;

	if (block < walk->vma.start || request.end > walk->vma.end)
		return false;
	if (walk->vma.transparent == walk->vma.resident)
		return true;
	found = ioctl(walk->pagemap, SCAN_IOCTL, &request);
	return found < 0 ? could_be_huge(walk, block) : found;
}

static int count_in_vma(struct smaps_walk *walk, uintptr_t start, uintptr_t end)
{
	int ret = 0;

	if (walk->vma.page_size > page_size())
		return count_pages(walk, start, end, walk->vma.page_size);
	if (!walk->vma.resident)
		return tally_add(walk->tally, PAGE_ABSENT, 0, end - start);
	if (!walk->vma.transparent)
		return count_pages(walk, start, end, page_size());
	while (start < end && !ret) {
		uintptr_t block = align_down(start, walk->huge_size);
		uintptr_t stop = min_size(end, block + walk->huge_size);

		ret = count_pages(walk, start, stop,
				  is_huge(walk, block) ? walk->huge_size : page_size());
		start = stop;
	}
	return ret;
}

/* Counts the stretches in the mapping that has just been read, and passes those that end in it. */
static int finish_vma(struct smaps_walk *walk)
{
	int ret = 0;

	while (!ret && walk->next < walk->last && walk->next->start < walk->vma.end) {
		uintptr_t start = max_size(walk->next->start, walk->vma.start);
		uintptr_t end = min_size(walk->next->end, walk->vma.end);

		if (start < end)
			ret = count_in_vma(walk, start, end);
		if (walk->next->end > walk->vma.end)
			break;
		walk->next++;
	}
	return ret;
}

static int take_line(struct smaps_walk *walk, const char *line)
{
	struct vma *vma = &walk->vma;
	uintptr_t start, end;
	uint64_t kib;
	char *rest;
	int ret;

	start = strtoull(line, &rest, 16);
	if (*rest == '-') {
		end = strtoull(rest + 1, NULL, 16);
		ret = finish_vma(walk);
		/* A mapping that grows while smaps is read can show twice. */
		*vma = (struct vma){ .start = max_size(start, vma->end), .end = end };
		return ret;
	}
	if (vma->end <= walk->next->start)
		return 0;
	if (text_field(line, "KernelPageSize", &kib))
		vma->page_size = kib * KiB;
	else if (text_field(line, "Rss", &kib))
		vma->resident = kib * KiB;
	else if (text_field(line, "AnonHugePages", &kib) ||
		 text_field(line, "ShmemPmdMapped", &kib) ||
		 text_field(line, "FilePmdMapped", &kib))
		vma->transparent += kib * KiB;
	return 0;
}

static int fail_smaps(void)
{
	int err = errno == ENOMEM || errno == EMFILE || errno == ENFILE ? -errno : -EOPNOTSUPP;

	return fail(err, "cannot read /proc/self/smaps: %s; it takes /proc and a free descriptor",
		    errno_text(errno).s);
}

static int walk_smaps(struct smaps_walk *walk)
{
	FILE *smaps = fopen("/proc/self/smaps", "re");
	char *line = NULL;
	size_t capacity = 0;
	int ret = 0;

	if (!smaps)
		return fail_smaps();
	while (!ret && walk->next < walk->last) {
		if (getline(&line, &capacity, smaps) < 0) {
			ret = feof(smaps) ? finish_vma(walk) : fail_smaps();
			break;
		}
		ret = take_line(walk, line);
	}
	free(line);
	fclose(smaps);
	return ret;
}

int where_count(const struct stretch *stretches, size_t count, struct page_tally *tally)
{
	struct smaps_walk walk = { .tally = tally, .next = stretches };
	int ret = machine_get(&walk.machine);

	*tally = (struct page_tally){ 0 };
	if (ret || !count)
		return ret;
	walk.last = stretches + count;
	walk.huge_size = walk.machine->transparent_size;
	walk.pagemap = pagemap_descriptor();
	ret = walk_smaps(&walk);
	if (walk.pagemap >= 0)
		close(walk.pagemap);
	if (ret) {
		free(tally->entries);
		*tally = (struct page_tally){ 0 };
	}
	return ret;
}
