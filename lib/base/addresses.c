// SPDX-License-Identifier: MIT
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"

#define RESERVE_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

size_t page_size(void)
{
	return getpagesize();
}

size_t addresses_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_AS, &limit) ? SIZE_MAX : limit.rlim_cur;
}

static int fail_mmap(const char *verb, size_t size)
{
	return fail(-ENOMEM,
		    "cannot %s %s of addresses: %s; check \"ulimit -v\" and vm.max_map_count", verb,
		    size_text(size).s, errno_text(errno).s);
}

static bool reserve_at(void *hint, size_t size)
{
	void *got = mmap(hint, size, PROT_NONE, RESERVE_FLAGS, -1, 0);

	if (got != hint && got != MAP_FAILED)
		munmap(got, size);
	return got == hint;
}

int addresses_reserve(size_t size, size_t align, void *hint, void **addr)
{
	size_t slack = max_size(align, page_size()) - page_size();
	size_t head, padded;
	char *raw;

	if (hint && !((uintptr_t)hint & (align - 1)) && reserve_at(hint, size)) {
		*addr = hint;
		return 0;
	}
	if (__builtin_add_overflow(size, slack, &padded))
		return fail(-ENOMEM, "%zu bytes do not fit the address space", size);
	raw = mmap(NULL, padded, PROT_NONE, RESERVE_FLAGS, -1, 0);
	if (raw == MAP_FAILED)
		return fail_mmap("reserve", size);
	head = align_up((uintptr_t)raw, slack + page_size()) - (uintptr_t)raw;
	/* If trimming fails, the slack stays reserved, which costs only addresses. */
	if (head)
		munmap(raw, head);
	if (slack - head)
		munmap(raw + head + size, slack - head);
	*addr = raw + head;
	return 0;
}

int addresses_reserve_in_phase(size_t size, size_t align, void *like, size_t period, void **addr)
{
	char *raw = MAP_FAILED;
	size_t head;

	/* Other threads must not run into "ulimit -v" while the surplus is reserved. */
	if (period && period <= addresses_limit() / 16)
		raw = mmap(NULL, size + period, PROT_NONE, RESERVE_FLAGS, -1, 0);
	if (raw == MAP_FAILED)
		return addresses_reserve(size, align, NULL, addr);
	head = ((uintptr_t)like % period + period - (uintptr_t)raw % period) % period;
	if (head)
		munmap(raw, head);
	munmap(raw + head + size, period - head);
	*addr = raw + head;
	return 0;
}

int addresses_free(void *addr, size_t size)
{
	return munmap(addr, size) ? fail_mmap("free", size) : 0;
}

void addresses_drop(void *addr, size_t size)
{
	/* At vm.max_map_count a mapping cannot be split, but its pages can still go. */
	if (size && munmap(addr, size))
		madvise(addr, size, MADV_DONTNEED);
}

int addresses_reset(void *addr, size_t size)
{
	if (mmap(addr, size, PROT_NONE, RESERVE_FLAGS | MAP_FIXED, -1, 0) == MAP_FAILED)
		return fail_mmap("unmap", size);
	return 0;
}

int addresses_move(void *from, void *to, size_t size, size_t page)
{
	size_t done = 0, step = size;
	int ret;

	while (done < size) {
		step = min_size(step, size - done);
		if (mremap((char *)from + done, step, step, MREMAP_MAYMOVE | MREMAP_FIXED,
			   (char *)to + done) != MAP_FAILED) {
			done += step;
			continue;
		}
		/* Before Linux 6.17 one call cannot span mappings, which NUMA policies may split. */
		if (errno != EFAULT || step == page)
			goto out_drop;
		step = align_up(step / 2, page);
	}
	return 0;

out_drop:
	ret = fail_mmap("move", size);
	munmap((char *)from + done, size - done);
	/* A failed mremap() may have unmapped its target. */
	addresses_reset(to, size);
	return ret;
}

bool kernel_is_at_least(const char *version)
{
	struct utsname system;

	return !uname(&system) && strverscmp(system.release, version) >= 0;
}

bool addresses_move_huge_pages(void)
{
	return kernel_is_at_least("5.16");
}
