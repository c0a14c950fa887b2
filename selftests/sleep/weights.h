/* SPDX-License-Identifier: MIT */
/* Files of known contents, and what the tests of sleeping share. */
#ifndef SELFTESTS_SLEEP_WEIGHTS_H
#define SELFTESTS_SLEEP_WEIGHTS_H

#include "selftests/evict/tenant.h"

/*
 * Makes a file with no name in /var/tmp, which holds a pattern for each of @blocks at its offset.
 * Returns its descriptor, or aborts.
 */
int weights_create(const struct berth_file_block *blocks, size_t count);
/* Writes those patterns to @fd, and returns it. */
int weights_write(int fd, const struct berth_file_block *blocks, size_t count);
/* 0 if each block that has a @ptr holds its pattern; else an errno. */
int weights_check(const struct berth_file_block *blocks, size_t count);
/* Whether the file holds @block's pattern at its offset. */
bool weights_hold(int fd, const struct berth_file_block *block);
/* Gives the file another mtime, as a write in a later tick of the clock would. */
void weights_touch(int fd);

/* A request for the given blocks of a tenant. It lives to the end of the enclosing block. */
#define REQUEST(...) (&(struct berth_request){ .sz = sizeof(struct berth_request), __VA_ARGS__ })
#define BLOCK_RANGE(tenant, index) \
	((struct berth_range){ (tenant)->blocks[index], (tenant)->sizes[index] })
#define ONE_BLOCK(tenant, index, ...) \
	REQUEST(.ranges = &BLOCK_RANGE(tenant, index), .range_count = 1, __VA_ARGS__)

/* 0 if the tenant's block holds its pattern; -EBUSY if it is evicted. */
static inline int block_check(const struct tenant *tenant, size_t index)
{
	return pattern_check(tenant->blocks[index], tenant->sizes[index],
			     (uintptr_t)tenant->blocks[index]);
}

/* Evicts, restores and validates. */
int pool_cycle(struct berth_pool *pool, enum berth_tier tier);
/* Inverts one byte as a kernel or the CPU would, with no call that Berth could notice. */
int flip_byte(int node, void *ptr);

uint64_t pool_caps(struct berth_pool *pool);

#endif
