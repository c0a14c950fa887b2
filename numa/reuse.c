// SPDX-License-Identifier: MIT
/*
 * Passing huge pages from a mapping that ends to one that begins, which spares the kernel
 * clearing new ones.
 *
 * mremap() takes them from their old addresses, which so fault at once. But it also takes along
 * whatever the program has set on the mapping, and pages that a device still holds. So they enter
 * the new mapping by UFFDIO_MOVE, which moves bare pages, and refuses those that are pinned or
 * shared with a child. Wherever a step fails, the new mapping simply gets new pages.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/descriptor.h"
#include "numa/host.h"
#include "numa/pagemap.h"
#include "numa/policy.h"

/* That of a transparent huge page, where base pages have 4 KiB. */
#define HUGE_SIZE (2 * MiB)

/* UFFDIO_MOVE and PAGEMAP_SCAN are newer than some kernel headers, so they have names of ours. */
struct page_move {
	uint64_t to, from, size, mode;
	int64_t moved;
};

struct page_scan {
	uint64_t struct_size, flags;
	uint64_t start, end, reached;
	uint64_t regions, nr_regions, max_pages;
	uint64_t inverted, required, any_of, reported; /* SCAN_* */
};

#define IOCTL_MOVE _IOWR(UFFDIO, 0x05, struct page_move)
#define IOCTL_SCAN _IOWR('f', 16, struct page_scan)
#define SCAN_PRESENT (1 << 3)
#define SCAN_ZERO_PAGE (1 << 5)
#define SCAN_HUGE (1 << 6)

/* UFFDIO_MOVE came in Linux 6.8, but could crash it on a page that was being migrated. */
static bool kernel_moves_pages(void)
{
	return kernel_is_at_least("6.17") ||
	       (kernel_is_at_least("6.12.43") && !kernel_is_at_least("6.13"));
}

bool used_pages_suit(const struct placement *placement)
{
	return placement_is_plain(placement) && !placement_eager(placement) &&
	       page_size() == 4 * KiB && kernel_moves_pages();
}

/* Closing a userfaultfd walks all of the process's mappings, so one serves many moves. */
static bool open_mover(struct used_pages *used)
{
	struct uffdio_api api = { UFFD_API };

	if (used->opened)
		return used->mover >= 0;
	used->opened = true;
	/* With this flag the call needs no privilege. */
	used->mover = fd_above_streams(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
	if (used->mover >= 0 && ioctl(used->mover, UFFDIO_API, &api)) {
		close(used->mover);
		used->mover = -1;
	}
	return used->mover >= 0;
}

void used_pages_take(struct used_pages *used, void *addr, size_t size)
{
	void *aside;

	size = align_down(size, HUGE_SIZE);
	if (!size || !open_mover(used) || mprotect(addr, size, PROT_NONE))
		return;
	/* The kernel aligns such a size. A target of ours might be left unmapped by a failure. */
	aside = mremap(addr, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	if (aside == MAP_FAILED)
		return;
	used->addr = aside;
	used->size = size;
	if ((uintptr_t)aside % HUGE_SIZE || mprotect(aside, size, PROT_READ | PROT_WRITE))
		used_pages_drop(used);
}

void used_pages_drop(struct used_pages *used)
{
	addresses_drop(used->addr, used->size);
	used->size = 0;
}

void used_pages_close(struct used_pages *used)
{
	used_pages_drop(used);
	if (used->opened && used->mover >= 0)
		close(used->mover);
	used->opened = false;
}

/* Whether all the pages are on the node where this thread would get new ones of @placement. */
static bool is_at_home(const struct used_pages *used, const struct placement *placement)
{
	int node = placement_node(placement);
	struct idset nodes = { 0 };

	if (placement->inherits && policy_of_thread(&placement->wanted, &nodes) != MPOL_DEFAULT)
		return false;
	if ((placement->inherits || placement->policy == BERTH_POLICY_LOCAL) &&
	    host_local_node(&node))
		return false;
	idset_add(&nodes, BERTH_NODE_INDEX(node));
	/* Where the call itself is refused, no placement has any effect. */
	return policy_set(used->addr, used->size, MPOL_BIND, &nodes, MPOL_MF_STRICT) != -EIO;
}

/* Base pages would be slower to move than to clear, and would never become huge again. */
static bool is_huge_page(int pagemap, const char *page)
{
	uint64_t region[3];
	struct page_scan scan = { .struct_size = sizeof(scan),
				  .start = (uintptr_t)page,
				  .end = (uintptr_t)page + HUGE_SIZE,
				  .regions = (uintptr_t)region,
				  .nr_regions = 1,
				  .inverted = SCAN_ZERO_PAGE,
				  .required = SCAN_PRESENT | SCAN_HUGE | SCAN_ZERO_PAGE,
				  .reported = SCAN_HUGE };

	return ioctl(pagemap, IOCTL_SCAN, &scan) == 1;
}

static size_t move_huge_pages(const struct used_pages *used, char *addr, size_t size)
{
	int pagemap = pagemap_descriptor();
	size_t given = 0;

	if (pagemap < 0)
		return 0;
	for (size_t at = 0; at < used->size && given + HUGE_SIZE <= size; at += HUGE_SIZE) {
		char *page = used->addr + at;
		struct page_move move = { (uintptr_t)addr + given, (uintptr_t)page, HUGE_SIZE };

		if (is_huge_page(pagemap, page))
			ioctl(used->mover, IOCTL_MOVE, &move);
		/* A page that was split meanwhile may have moved in part, and that counts too. */
		if (move.moved > 0)
			given += HUGE_SIZE;
	}
	close(pagemap);
	return given;
}

size_t used_pages_give(struct used_pages *used, const struct placement *placement, void *addr,
		       size_t size)
{
	struct uffdio_register target = { { (uintptr_t)addr, size }, UFFDIO_REGISTER_MODE_MISSING };
	size_t given;

	if (!used->size || !is_at_home(used, placement) ||
	    ioctl(used->mover, UFFDIO_REGISTER, &target))
		return 0;
	given = move_huge_pages(used, addr, size);
	ioctl(used->mover, UFFDIO_UNREGISTER, &target.range);
	return given;
}
