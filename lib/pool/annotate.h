/* SPDX-License-Identifier: MIT */
/*
 * Tells AddressSanitizer or Valgrind which bytes of host chunks belong to a
 * live block. Nothing, unless built with SANITIZE=address or CONFIG_VALGRIND=y.
 */
#ifndef LIB_POOL_ANNOTATE_H
#define LIB_POOL_ANNOTATE_H

#include "lib/heap/index.h"
#include "lib/pool/chunk.h"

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

/* Skips chunks that are not host pages, and never closes one that a change is copying. */
void annotate(uintptr_t start, uintptr_t end, bool usable);

static inline void annotate_usable(uintptr_t addr, size_t size)
{
	if (ANNOTATED)
		annotate(addr, addr + size, true);
}

static inline void annotate_unusable(uintptr_t addr, size_t size)
{
	if (ANNOTATED)
		annotate(addr, addr + size, false);
}

/*
 * Locked, with the caches empty: closes what no block uses of a chunk. It never closes
 * a block, even briefly, as threads go on using pages that migrate in place.
 */
void annotate_chunk(struct chunk *chunk);

#endif
