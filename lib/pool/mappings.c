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

/* Both are atomic. A race between two threads at worst causes a needless count. */
static size_t buffers, next_count = FEW_BUFFERS;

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

int mappings_check_room(void)
{
	size_t now = load_relaxed(&buffers), used, allowed, fit;
	uint64_t most;

	if (likely(now < load_relaxed(&next_count)))
		return 0;
	call_hold_cancel();
	if (sysfs_read_u64(&most, NULL, "/proc/sys/vm/max_map_count"))
		most = SIZE_MAX;
	used = count_mappings();
	allowed = most - most / SPARED_SHARE;
	if (used >= allowed)
		return fail(
			-ENOMEM,
			"the process has %zu of its %zu mappings, and the rest are left to the program; use fewer pools or dedicated blocks, or raise vm.max_map_count",
			used, (size_t)most);
	/* The last steps are not small, since each count takes long by then. */
	fit = max_size((allowed - used) / 2, most / SPARED_SHARE / 8) / MAPPINGS_PER_BUFFER;
	store_relaxed(&next_count, now + min_size(fit, now));
	return 0;
}
