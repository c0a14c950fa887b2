/* SPDX-License-Identifier: MIT */
/*
 * BERTH_TRACE=FILE: records every pool's allocations for "berth replay".
 * Pools then use no thread caches, so each event passes under its pool's lock,
 * and an address is never seen to be reused before it is freed.
 */
#ifndef LIB_POOL_TRACE_H
#define LIB_POOL_TRACE_H

#include "lib/base/compiler.h"

extern bool trace_recording __attribute__((visibility("hidden")));

/* Before each new pool: opens the file, if one is asked for and is not open yet. */
int trace_start(void);
/* A @size of 0 is a free. */
void trace_record(uintptr_t addr, size_t size, uint64_t stream);

static inline bool trace_on(void)
{
	return unlikely(load_relaxed(&trace_recording));
}

static inline void trace_alloc(uintptr_t addr, size_t size, uint64_t stream)
{
	if (trace_on())
		trace_record(addr, size, stream);
}

static inline void trace_free(uintptr_t addr, uint64_t stream)
{
	trace_alloc(addr, 0, stream);
}

#endif
