// SPDX-License-Identifier: MIT
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/base/fork.h"

#define RESERVE_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* Addresses are lost when memory is short, so noting them takes none. */
#define LOST_MAX 64

/* Guards the two below. @nr_lost may be loaded without it, and is all but always 0. */
DEFINE_GLOBAL_LOCK(lost_lock, RANK_LEAF);
static size_t nr_lost;
static struct lost_range {
	char *start, *end;
} lost[LOST_MAX];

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

static void note_lost(char *start, char *end)
{
	struct lost_range *last = &lost[LOST_MAX - 1];

	pthread_mutex_lock(&lost_lock);
	if (nr_lost < LOST_MAX) {
		lost[nr_lost] = (struct lost_range){ start, end };
		store_relaxed(&nr_lost, nr_lost + 1);
	} else {
		*last = (struct lost_range){ start < last->start ? start : last->start,
					     end > last->end ? end : last->end };
	}
	pthread_mutex_unlock(&lost_lock);
}

/* Locked. */
static void forget_lost(struct lost_range *range)
{
	*range = lost[nr_lost - 1];
	store_relaxed(&nr_lost, nr_lost - 1);
}

/* Locked. Returns the lowest lost range that overlaps [@start, @end), or NULL. */
static struct lost_range *first_lost(const char *start, const char *end)
{
	struct lost_range *first = NULL;

	for (struct lost_range *range = lost; range < lost + nr_lost; range++) {
		if (range->start < end && range->end > start &&
		    (!first || range->start < first->start))
			first = range;
	}
	return first;
}

static bool is_lost(const char *addr, size_t size)
{
	bool found;

	if (likely(!load_relaxed(&nr_lost)))
		return false;
	pthread_mutex_lock(&lost_lock);
	found = first_lost(addr, addr + size);
	pthread_mutex_unlock(&lost_lock);
	return found;
}

/* mmap() of a new reservation, which keeps out of what is still free in a lost range. */
static char *reserve_anywhere(size_t size)
{
	char *raw = mmap(NULL, size, PROT_NONE, RESERVE_FLAGS, -1, 0), *other;

	if (raw == MAP_FAILED || !is_lost(raw, size))
		return raw;
	/* Doubling soon outgrows the hole. */
	other = reserve_anywhere(2 * size);
	munmap(raw, size);
	if (other != MAP_FAILED)
		munmap(other + size, size);
	return other;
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

	if (hint && !((uintptr_t)hint & (align - 1)) && !is_lost(hint, size) &&
	    reserve_at(hint, size)) {
		*addr = hint;
		return 0;
	}
	if (__builtin_add_overflow(size, slack, &padded))
		return fail(-ENOMEM, "%zu bytes do not fit the address space", size);
	raw = reserve_anywhere(padded);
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
		raw = reserve_anywhere(size + period);
	if (raw == MAP_FAILED)
		return addresses_reserve(size, align, NULL, addr);
	head = ((uintptr_t)like % period + period - (uintptr_t)raw % period) % period;
	if (head)
		munmap(raw, head);
	munmap(raw + head + size, period - head);
	*addr = raw + head;
	return 0;
}

/* After a call that was to map over this reservation has failed. Returns whether it still stands. */
static bool keep_reserved(char *addr, size_t size)
{
	/* The kernel unmaps all or nothing. What is still ours has no hole, and cannot be read. */
	if (reserve_at(addr, size) ||
	    (!msync(addr, size, MS_ASYNC) && madvise(addr, page_size(), MADV_POPULATE_READ)))
		return true;
	note_lost(addr, addr + size);
	return false;
}

int addresses_check(void *addr, size_t size)
{
	struct lost_range *range;

	if (likely(!load_relaxed(&nr_lost)))
		return 0;
	pthread_mutex_lock(&lost_lock);
	while ((range = first_lost(addr, (char *)addr + size)) &&
	       reserve_at(range->start, range->end - range->start))
		forget_lost(range);
	pthread_mutex_unlock(&lost_lock);
	if (!range)
		return 0;
	return fail(
		-ENOMEM,
		"the kernel dropped part of the %s at %p when it was short of memory, and another "
		"mapping lies there now; retry once that has gone",
		size_text(size).s, addr);
}

/* Unmaps the range, or reserves it anew if it is to @stay, and steps over what is lost. */
static int clear_own(char *start, size_t size, bool stay)
{
	bool any_lost = load_relaxed(&nr_lost);
	char *end = start + size;
	int ret = 0;

	if (any_lost)
		pthread_mutex_lock(&lost_lock);
	while (!ret && start < end) {
		struct lost_range *range = any_lost ? first_lost(start, end) : NULL;
		char *stop = range ? range->start : end;

		if (start < stop && stay)
			ret = mmap(start, stop - start, PROT_NONE, RESERVE_FLAGS | MAP_FIXED, -1,
				   0) == MAP_FAILED;
		else if (start < stop)
			ret = munmap(start, stop - start);
		start = range ? range->end : end;
		if (!ret && range && !stay && range->start >= end - size && range->end <= end)
			forget_lost(range);
	}
	if (any_lost)
		pthread_mutex_unlock(&lost_lock);
	return ret;
}

int addresses_free(void *addr, size_t size)
{
	return clear_own(addr, size, false) ? fail_mmap("free", size) : 0;
}

void addresses_drop(void *addr, size_t size)
{
	/* At vm.max_map_count a mapping cannot be split, but its pages can still go. */
	if (clear_own(addr, size, false) && !load_relaxed(&nr_lost))
		madvise(addr, size, MADV_DONTNEED);
}

int addresses_reset(void *addr, size_t size)
{
	return clear_own(addr, size, true) ? fail_mmap("unmap", size) : 0;
}

int addresses_map(void *addr, size_t size, int flags, int fd, off_t offset)
{
	int err;

	if (mmap(addr, size, PROT_NONE, flags | MAP_FIXED, fd, offset) != MAP_FAILED)
		return 0;
	err = -errno;
	keep_reserved(addr, size);
	return err;
}

int addresses_move(void *from, void *to, size_t size, size_t page)
{
	size_t done = 0, step = size;
	int ret = addresses_check(to, size);

	while (!ret && done < size) {
		int err;

		step = min_size(step, size - done);
		if (mremap((char *)from + done, step, step, MREMAP_MAYMOVE | MREMAP_FIXED,
			   (char *)to + done) != MAP_FAILED) {
			done += step;
			continue;
		}
		err = errno;
		/* Before Linux 6.17 one call cannot span mappings, which NUMA policies may split. */
		if (!keep_reserved((char *)to + done, step) || err != EFAULT || step == page) {
			errno = err;
			ret = fail_mmap("move", size);
		}
		step = align_up(step / 2, page);
	}
	if (ret) {
		munmap((char *)from + done, size - done);
		addresses_reset(to, done);
	}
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

void addresses_fill_hole(void *addr, size_t size)
{
	(void)mmap(addr, size, PROT_NONE, RESERVE_FLAGS | MAP_FIXED_NOREPLACE, -1, 0);
}
