// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "selftests/numa/kernel.h"

#define MASK_BITS 1024
#define LONG_BITS (8 * sizeof(long))

size_t bytes_on(const void *ptr, size_t size, int id)
{
	size_t page = getpagesize(), bytes = 0, done = 0;

	while (done < size) {
		void *pages[256];
		int status[ARRAY_SIZE(pages)];
		size_t count = 0;

		for (; count < ARRAY_SIZE(pages) && done < size; done += page)
			pages[count++] = (char *)ptr + done;
		if (move_pages(0, count, pages, NULL, status, 0))
			return SIZE_MAX;
		while (count--) {
			if (status[count] >= 0 && (id == ANY_NODE || status[count] == id))
				bytes += page;
		}
	}
	return bytes;
}

static bool has_bit(const unsigned long *mask, int bit)
{
	return mask[bit / LONG_BITS] >> bit % LONG_BITS & 1;
}

int next_allowed(int id)
{
	unsigned long mask[MASK_BITS / LONG_BITS] = { 0 };

	get_mempolicy(NULL, mask, MASK_BITS, NULL, MPOL_F_MEMS_ALLOWED);
	while (++id < MASK_BITS) {
		if (has_bit(mask, id))
			return id;
	}
	return -1;
}

int policy_at(const void *ptr, int id, bool *named)
{
	unsigned long mask[MASK_BITS / LONG_BITS] = { 0 };
	int mode = -1;

	get_mempolicy(&mode, mask, MASK_BITS, (void *)ptr, ptr ? MPOL_F_ADDR : 0);
	if (named)
		*named = has_bit(mask, id);
	return mode;
}

/* Over the mappings that overlap a range: the sum of @key, or with NULL their number. */
static size_t sum_smaps(uintptr_t from, uintptr_t to, const char *key, bool of_files_too)
{
	FILE *file = fopen("/proc/self/smaps", "r");
	bool inside = false;
	char line[4352];
	size_t sum = 0;

	while (file && fgets(line, sizeof(line), file)) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);

		if (*rest == '-') {
			/* Anonymous memory has no device and no inode. */
			inside = start < to && strtoul(rest + 1, NULL, 16) > from &&
				 (of_files_too || strstr(rest, " 00:00 0 "));
			sum += inside && !key;
		} else if (inside && key && !strncmp(line, key, strlen(key))) {
			sum += strtoul(line + strlen(key), NULL, 10) * KiB;
		}
	}
	if (file)
		fclose(file);
	return sum;
}

size_t mapping_bytes(const void *ptr, const char *key)
{
	return sum_smaps((uintptr_t)ptr, (uintptr_t)ptr + 1, key, true);
}

size_t locked_bytes(void)
{
	return sum_smaps(0, UINTPTR_MAX, "Locked:", true);
}

size_t referenced_anonymous_bytes(void)
{
	return sum_smaps(0, UINTPTR_MAX, "Referenced:", false);
}

size_t mappings_in(const void *ptr, size_t size)
{
	return sum_smaps((uintptr_t)ptr, (uintptr_t)ptr + size, NULL, true);
}

long read_number(const char *fmt, ...)
{
	char path[256], text[32];
	long number = -1;
	va_list args;
	FILE *file;

	va_start(args, fmt);
	vsnprintf(path, sizeof(path), fmt, args);
	va_end(args);
	file = fopen(path, "r");
	if (file && fgets(text, sizeof(text), file))
		number = strtol(text, NULL, 10);
	if (file)
		fclose(file);
	return number;
}

bool policies_work(void)
{
	static char probe = 1;

	return !set_mempolicy(MPOL_DEFAULT, NULL, 0) && bytes_on(&probe, 1, ANY_NODE) != SIZE_MAX;
}

int placed_alloc(struct placed *block, int node, uint64_t flags,
		 const struct berth_placement *placement, size_t size)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts),
					.node = node,
					.memory = BERTH_MEMORY_HOST,
					.flags = flags,
					.placement = placement };
	int ret = berth_pool_create(&opts, &block->pool);

	if (ret)
		return ret;
	block->size = size;
	ret = berth_alloc(block->pool, size, 2 * MiB, &block->ptr);
	if (ret) {
		berth_pool_destroy(block->pool);
		block->pool = NULL;
	}
	return ret;
}

/* One word in every KiB: guests are emulated, and slow. */
#define WORD_STEP (KiB / sizeof(uintptr_t))

void placed_touch(const struct placed *block)
{
	uintptr_t *words = block->ptr;

	for (size_t i = 0; i < block->size / sizeof(*words); i += WORD_STEP)
		words[i] = (uintptr_t)&words[i];
}

bool placed_intact(const struct placed *block)
{
	const uintptr_t *words = block->ptr;

	for (size_t i = 0; i < block->size / sizeof(*words); i += WORD_STEP) {
		if (words[i] != (uintptr_t)&words[i])
			return false;
	}
	return true;
}

int placed_report(struct placed *block)
{
	block->info.sz = sizeof(block->info);
	return berth_pool_placement(block->pool, &block->info);
}
