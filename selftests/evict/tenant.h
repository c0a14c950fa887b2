/* SPDX-License-Identifier: MIT */
/* A pool with blocks of known contents, and figures about it. Calls return 0 or an errno. */
#ifndef SELFTESTS_EVICT_TENANT_H
#define SELFTESTS_EVICT_TENANT_H

#include "selftests/lib/test.h"
#include "models/control.h"

#define TENANT_BLOCKS 32

struct tenant {
	struct berth_pool *pool;
	size_t count;
	char *blocks[TENANT_BLOCKS]; /* NULL once freed */
	size_t sizes[TENANT_BLOCKS];
};

/* Adds @count blocks, each with a pattern of its own. */
int tenant_add(struct tenant *tenant, size_t count, size_t size);
/* Adds about 5 MiB in slots and extents whose sizes are multiples of nothing. */
int tenant_add_odd(struct tenant *tenant);
int tenant_free(struct tenant *tenant, size_t index);
/* -EILSEQ if a block that is left has lost its pattern. */
int tenant_check(const struct tenant *tenant);
/* Evicts, restores and checks. */
int tenant_cycle(const struct tenant *tenant, enum berth_tier tier);
/* Validates and destroys the pool, if there is one. */
int tenant_destroy(struct tenant *tenant);

/* These two abort if there is no answer. */
struct berth_evict_info evict_info(struct berth_pool *pool);
struct berth_usage_info node_usage(int node, enum berth_memory memory);

static inline bool is_evicted(const struct tenant *tenant)
{
	return evict_info(tenant->pool).state == BERTH_STATE_EVICTED;
}

/* Whether such memory is the host's RAM, as all of an APU's may be. */
bool is_ram(int node, enum berth_memory memory);

#define EVICT_OPTS(...) \
	(&(struct berth_evict_opts){ .sz = sizeof(struct berth_evict_opts), __VA_ARGS__ })

/* All zeros without a model. */
struct model_counts driver_counts(int node);

/* Bytes, from a line of /proc/self/status such as "VmRSS:". */
uint64_t status_bytes(const char *key);
/* Counts this process's open files that have no name in @dir. @last, unless NULL, gets one. */
int unnamed_files(const char *dir, int *last);

/* Runs @function in a child. Returns what it does, from 0 to 255, or minus a fatal signal. */
int in_child(int (*function)(void *data), void *data);

#endif
