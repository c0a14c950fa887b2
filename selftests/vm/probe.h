/* SPDX-License-Identifier: MIT */
/* What a node can really do at an address, as against what Berth says. */
#ifndef SELFTESTS_VM_PROBE_H
#define SELFTESTS_VM_PROBE_H

#include <string.h>

#include "selftests/lib/test.h"
#include "models/control.h"

#define CPU BERTH_CPU(0)
#define NONE BERTH_ACCESS_NONE
#define READ BERTH_ACCESS_READ
#define WRITE BERTH_ACCESS_READ_WRITE

static inline bool is_cpu(int node)
{
	return BERTH_NODE_KIND(node) == BERTH_KIND_CPU;
}

/* By the CPU's faults or a model's page tables. A real GPU cannot be asked, and passes. */
static inline bool node_has(int node, void *ptr, enum berth_access access)
{
	const struct model_control *model = model_of(node);

	if (is_cpu(node))
		return access == (cpu_faults(ptr, false) ? NONE :
				  cpu_faults(ptr, true)	 ? READ :
							   WRITE);
	return !model || access == model_access(model, node, ptr);
}

/* Whether @node finds at @ptr the bytes that the CPU has at @expected. As above on a real GPU. */
static inline bool node_sees(int node, const void *ptr, const void *expected, size_t size)
{
	const struct model_control *model = model_of(node);
	bool same;
	void *found;

	if (!model)
		return !is_cpu(node) || !memcmp(ptr, expected, size);
	found = malloc(size);
	same = found && !model->read(BERTH_NODE_INDEX(node), found, ptr, size) &&
	       !memcmp(found, expected, size);
	free(found);
	return same;
}

/* The BERTH_CAP_* of a pool made with @opts; 0 if there can be none. */
static inline uint64_t caps_of(const struct berth_pool_opts *opts)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct berth_pool *pool;

	if (berth_pool_create(opts, &pool))
		return 0;
	berth_pool_info(pool, &info);
	berth_pool_destroy(pool);
	return info.caps;
}

/* Skips a test of what the variant's memory lacks. Another test checks the refusal. */
#define REQUIRE_CAP(caps, cap)                                      \
	do {                                                        \
		if (!((caps) & (cap)))                              \
			SKIP(return, "this memory lacks %s", #cap); \
	} while (0)

#endif
