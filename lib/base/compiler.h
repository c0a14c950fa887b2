/* SPDX-License-Identifier: MIT */
/* Small helpers in the kernel's idiom. */
#ifndef LIB_BASE_COMPILER_H
#define LIB_BASE_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)
#define GiB ((size_t)1 << 30)

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

#ifndef __printf
#define __printf(fmt, args) __attribute__((format(printf, fmt, args)))
#endif
#define __cold __attribute__((cold))
#define __noinline __attribute__((noinline))
#define __maybe_unused __attribute__((unused))
#define __cacheline_aligned __attribute__((aligned(64)))

#ifndef ARRAY_SIZE
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#endif
#define container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

/* For fields that some readers see without the lock. */
#define load_relaxed(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store_relaxed(p, value) __atomic_store_n(p, value, __ATOMIC_RELAXED)
#define store_release(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)

static inline size_t min_size(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
	return a > b ? a : b;
}

static inline bool is_power_of_2(size_t n)
{
	return n && !(n & (n - 1));
}

/* @align is a power of two. */
static inline size_t align_down(size_t n, size_t align)
{
	return n & ~(align - 1);
}

static inline size_t align_up(size_t n, size_t align)
{
	return align_down(n + align - 1, align);
}

static inline unsigned int ilog2(uint64_t n)
{
	return 63 - __builtin_clzll(n);
}

#endif
