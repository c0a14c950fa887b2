/* SPDX-License-Identifier: MIT */
/* What the selftests share: a fixture variant for each back end, and patterns. */
#ifndef SELFTESTS_LIB_TEST_H
#define SELFTESTS_LIB_TEST_H

#include <errno.h>
#include <stdbool.h>

#include <berth.h>

#include "lib/base/compiler.h"

/* 0 if a pool can be made on @node; else why not, with berth_last_error() set. */
int node_usable(int node);

/* Another GPU that the topology says can reach @memory of the GPU @node, or 0. */
int find_peer(int node, enum berth_memory memory);

/*
 * What a back end can do where no BERTH_CAP_* tells. Common tests ask these and never
 * compare kinds; selftests/core/kinds.c has the right answers for the known ones.
 */

/* Whether the driver of @node maps its memory at addresses that were reserved for a CPU. */
bool takes_host_addresses(int node);
/* Whether a mapping can be read-only on @node. */
bool has_read_only(int node);
/* Whether @node has executable pools. A driver that loads its own code has none. */
bool has_executable(int node);

/*
 * Write and check a pattern that depends on @seed and on each byte's offset.
 * They go through berth_copy(), so they work on any memory. 0, or an errno:
 * -EILSEQ for a byte that differs.
 */
int pattern_write(void *ptr, size_t size, uint64_t seed);
int pattern_check(const void *ptr, size_t size, uint64_t seed);
int bytes_check(const void *ptr, size_t size, unsigned char byte);

/* Whether the CPU faults on reading, or on writing, the byte at @ptr. */
bool cpu_faults(void *ptr, bool write);

/* From now on system call @number gives @err; if @third is not -1, only with that third argument. */
int refuse_call(int number, long third, int err);

/*
 * Runs @work on @count threads that start together, each with its own index. Returns the first
 * result that is not 0, with that thread's last error printed as a diagnostic.
 */
int run_threads(int count, int (*work)(int index, const void *data), const void *data);

/* Aborts if the pool gives none. */
struct berth_pool_stats pool_stats(struct berth_pool *pool);

/* splitmix64. */
uint64_t next_random(uint64_t *state);

#endif
