/* SPDX-License-Identifier: MIT */
/*
 * Assertions about the library's own state. They exist only in a build with
 * CONFIG_DEBUG=y, which is the one way in which the library can abort.
 */
#ifndef LIB_BASE_ASSERT_H
#define LIB_BASE_ASSERT_H

#include <stdbool.h>

#ifdef CONFIG_DEBUG
#undef NDEBUG
#include <assert.h>
#define DEBUG_BUILD true
#define debug_assert(condition) assert(condition)
#else
#define DEBUG_BUILD false
/* The condition is compiled but not run, so that it cannot go stale. */
#define debug_assert(condition) ((void)(0 && (condition)))
#endif

#endif
