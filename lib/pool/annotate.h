/* SPDX-License-Identifier: MIT */
/*
 * Tells AddressSanitizer or Valgrind which bytes of host chunks belong to a
 * live block. Nothing, unless built with SANITIZE=address or CONFIG_VALGRIND=y.
 */
#ifndef LIB_POOL_ANNOTATE_H
#define LIB_POOL_ANNOTATE_H

#include "lib/pool/chunk.h"
#include "lib/heap/index.h"

#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define ANNOTATED true
#define checker_close(ptr, size) ASAN_POISON_MEMORY_REGION(ptr, size)
#define checker_open(ptr, size) ASAN_UNPOISON_MEMORY_REGION(ptr, size)
#elif defined(CONFIG_VALGRIND)
#include <valgrind/memcheck.h>
#define ANNOTATED true
#define checker_close(ptr, size) ((void)VALGRIND_MAKE_MEM_NOACCESS(ptr, size))
/* Defined, because a GPU writes where Valgrind cannot see. */
#define checker_open(ptr, size) ((void)VALGRIND_MAKE_MEM_DEFINED(ptr, size))
#else
#define ANNOTATED false
#define checker_close(ptr, size) ((void)(ptr), (void)(size))
#define checker_open(ptr, size) ((void)(ptr), (void)(size))
#endif

static inline bool annotated(uintptr_t addr)
{
	const struct chunk *chunk = ANNOTATED ? index_chunk(addr) : NULL;

	return chunk && chunk_on_host(chunk) && chunk->mapped;
}

static inline void annotate_usable(uintptr_t addr, size_t size)
{
	if (annotated(addr))
		checker_open((void *)addr, size);
}

static inline void annotate_unusable(uintptr_t addr, size_t size)
{
	if (annotated(addr))
		checker_close((void *)addr, size);
}

/* Locked. A change copies whole runs, padding and all, so this opens every chunk. */
void annotate_change_begins(struct berth_pool *pool);
/*
 * Locked, with the caches empty: closes what no block uses. It never closes a
 * block, even briefly, as threads go on using pages that migrate in place.
 */
void annotate_change_ends(struct berth_pool *pool);

#endif
