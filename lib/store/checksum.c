// SPDX-License-Identifier: MIT
#include <string.h>
#include <xxhash.h>

#include "lib/store/checksum.h"

/* A slice that has been summed is still in the core's own cache when it is copied. */
#define SLICE (128 * KiB)
/* Any odd factor makes the sum depend on every slice, and on their order. */
#define SLICE_FACTOR 0x9e3779b97f4a7c15ULL

/* The same hash by the widest vectors that the CPU has. Only some builds of xxHash have it. */
XXH64_hash_t XXH3_64bits_dispatch(const void *data, size_t size) __attribute__((weak));

static uint64_t hash(const void *data, size_t size)
{
	return XXH3_64bits_dispatch ? XXH3_64bits_dispatch(data, size) : XXH3_64bits(data, size);
}

#if defined(__SSE2__) && !defined(__CHECKER__)
#include <emmintrin.h>

#define CACHE_LINE_BYTES 64

/*
 * An ordinary store reads its cache line from RAM first, and pushes the staging out of the cache.
 * memcpy() avoids both only for sizes far above a slice's.
 */
static void copy_past_cache(char *to, const char *from, size_t size)
{
	size_t at = min_size(-(uintptr_t)to % CACHE_LINE_BYTES, size);
	size_t end = at + align_down(size - at, CACHE_LINE_BYTES);

	memcpy(to, from, at);
	for (; at < end; at += sizeof(__m128i))
		_mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
	memcpy(to + end, from + end, size - end);
	/* No lock orders such stores. */
	_mm_sfence();
}
#else
#define copy_past_cache memcpy
#endif

uint64_t checksum_bytes(const char *bytes, size_t size, char *copy)
{
	uint64_t sum = 0;

	for (size_t at = 0; at < size; at += SLICE) {
		size_t step = min_size(size - at, SLICE);

		sum = sum * SLICE_FACTOR + hash(bytes + at, step);
		if (copy && size >= SLICE)
			copy_past_cache(copy + at, bytes + at, step);
		else if (copy)
			memcpy(copy + at, bytes + at, step);
	}
	return sum;
}
