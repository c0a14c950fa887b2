// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <berth.h>

#include "tools/verify.h"

#define EDGE (4 * KiB)
#define WHOLE_MAX (4 * EDGE)
#define SAMPLE 256
#define SAMPLE_SPACING (2 * MiB)
#define SAMPLES_MAX 16

struct checked_window {
	size_t offset;
	size_t size;
};

/* No two blocks begin on one line, even if they share an id. */
static uint64_t seed_of(const struct id_record *block)
{
	return mix64(block->line);
}

/* Window @index of @block, or false past the last. */
static bool find_window(const struct id_record *block, size_t index, struct checked_window *window)
{
	size_t inside = block->size - 2 * EDGE, samples, stride;

	if (block->size <= WHOLE_MAX) {
		*window = (struct checked_window){ 0, block->size };
		return !index && block->size;
	}
	if (index < 2) {
		*window = (struct checked_window){ index ? block->size - EDGE : 0, EDGE };
		return true;
	}
	index -= 2;
	samples = min_size(inside / SAMPLE_SPACING + 1, SAMPLES_MAX);
	stride = inside / samples;
	window->offset = EDGE + index * stride + mix64(seed_of(block) + index) % (stride - SAMPLE);
	window->size = SAMPLE;
	return index < samples;
}

static void make_pattern(const struct id_record *block, struct checked_window window,
			 uint64_t *words)
{
	uint64_t seed = seed_of(block) + window.offset;

	for (size_t at = 0; at < window.size; at += sizeof(*words))
		*words++ = mix64(seed + at);
}

static int copy(void *dst, const void *src, size_t size, bool direct)
{
	if (!direct)
		return berth_copy(dst, src, size);
	memcpy(dst, src, size);
	return 0;
}

const char *verify_write(const struct id_record *block, bool direct)
{
	uint64_t words[WHOLE_MAX / sizeof(uint64_t)];
	struct checked_window window;

	for (size_t i = 0; find_window(block, i, &window); i++) {
		make_pattern(block, window, words);
		if (copy((char *)block->ptr + window.offset, words, window.size, direct))
			return berth_last_error();
	}
	return NULL;
}

static const char *compare(const struct id_record *block, struct checked_window window,
			   const uint8_t *found, const uint8_t *expected)
{
	static char message[160];
	size_t at = 0;

	if (!memcmp(found, expected, window.size))
		return NULL;
	while (found[at] == expected[at])
		at++;
	snprintf(message, sizeof(message),
		 "the block from line %" PRIu64 " is damaged: byte %zu of %" PRIu64
		 " at %p is 0x%02x, not 0x%02x",
		 block->line, window.offset + at, block->size, block->ptr, found[at], expected[at]);
	return message;
}

static const char *check(const struct id_record *block, bool direct, bool zeros)
{
	uint64_t expected[WHOLE_MAX / sizeof(uint64_t)];
	const char *cause = NULL;
	uint8_t found[WHOLE_MAX];
	struct checked_window window;

	for (size_t i = 0; !cause && find_window(block, i, &window); i++) {
		if (zeros)
			memset(expected, 0, window.size);
		else
			make_pattern(block, window, expected);
		if (copy(found, (char *)block->ptr + window.offset, window.size, direct))
			return berth_last_error();
		cause = compare(block, window, found, (const uint8_t *)expected);
	}
	return cause;
}

const char *verify_pattern(const struct id_record *block, bool direct)
{
	return check(block, direct, false);
}

const char *verify_zeros(const struct id_record *block, bool direct)
{
	return check(block, direct, true);
}
