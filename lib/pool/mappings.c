// SPDX-License-Identifier: MIT
/*
 * Only reading /proc/self/maps tells how many mappings there are, which is slow. So they are
 * counted again only when the buffers have doubled, or may have used half of the room.
 */
#include <stdio.h>

#include "lib/base/call.h"
#include "lib/base/sysfs.h"
#include "lib/pool/mappings.h"

/* The program keeps this share of vm.max_map_count. */
#define SPARED_SHARE 16
/* A buffer is a mapping, and may split its reservation in two. */
#define MAPPINGS_PER_BUFFER 2
/* With fewer buffers than this, Berth is not what fills the table. */
#define FEW_BUFFERS 1024
/* Seals split mappings only while the process uses less than this share of its limit. */
#define SPLIT_SHARE 2
/* So many splits are allowed before the first count, and are refused after a count that said no. */
#define SPLIT_BATCH 1024L

/* Both are atomic. A race between two threads at worst causes a needless count. */
static size_t buffers, next_count = FEW_BUFFERS;
/* How many splits to allow, or if negative to refuse, until the next count. It is atomic too. */
static long split_credit = SPLIT_BATCH;

void mappings_note_buffer(void)
{
	__atomic_add_fetch(&buffers, 1, __ATOMIC_RELAXED);
}

void mappings_forget_buffer(void)
{
	size_t left = __atomic_sub_fetch(&buffers, 1, __ATOMIC_RELAXED);
	size_t due = max_size(2 * left, FEW_BUFFERS);

	if (due < load_relaxed(&next_count))
		store_relaxed(&next_count, due);
}

static size_t count_mappings(void)
{
	FILE *file = fopen("/proc/self/maps", "re");
	size_t lines = 0;

	if (!file)
		return 0;
	for (int c; (c = getc_unlocked(file)) != EOF;)
		lines += c == '\n';
	fclose(file);
	return lines;
}

static size_t most_mappings(void)
{
	uint64_t most;

	return sysfs_read_u64(&most, NULL, "/proc/sys/vm/max_map_count") ? SIZE_MAX : most;
}

int mappings_check_room(void)
{
	size_t now = load_relaxed(&buffers), most, used, allowed, fit;

	if (likely(now < load_relaxed(&next_count)))
		return 0;
	call_hold_cancel();
	most = most_mappings();
	used = count_mappings();
	allowed = most - most / SPARED_SHARE;
	if (used >= allowed)
		return fail(
			-ENOMEM,
			"the process has %zu of its %zu mappings, and the rest are left to the program; use fewer pools or dedicated blocks, or raise vm.max_map_count",
			used, most);
	/* The last steps are not small, since each count takes long by then. */
	fit = max_size((allowed - used) / 2, most / SPARED_SHARE / 8) / MAPPINGS_PER_BUFFER;
	store_relaxed(&next_count, now + min_size(fit, now));
	return 0;
}

bool mappings_may_split(void)
{
	long credit = load_relaxed(&split_credit);

	if (!credit) {
		size_t allowed = most_mappings() / SPLIT_SHARE, used = count_mappings();

		/* A split adds two mappings at most. */
		credit = used + 2 * SPLIT_BATCH < allowed ? (long)(allowed - used) / 2 :
							    -SPLIT_BATCH;
	}
	store_relaxed(&split_credit, credit > 0 ? credit - 1 : credit + 1);
	return credit > 0;
}
