/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_FUZZ_FUZZ_H
#define SELFTESTS_FUZZ_FUZZ_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth.h>

#include "lib/base/compiler.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What holds for every input, beyond not crashing. */
#define require(condition)                                                                        \
	do {                                                                                      \
		if (!(condition)) {                                                               \
			fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
			abort();                                                                  \
		}                                                                                 \
	} while (0)

/* Exactly as long as the text, so that a read past its end is caught. The caller frees it. */
static inline char *input_text(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);

	require(text);
	return text;
}

static inline FILE *input_file(const uint8_t *data, size_t size)
{
	FILE *file = size ? fmemopen((void *)data, size, "r") : fopen("/dev/null", "re");

	require(file);
	return file;
}

#endif
