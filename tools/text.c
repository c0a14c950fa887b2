// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/printable.h"
#include "tools/text.h"

#define EXCERPT_MAX 40

char *printable(const char *text)
{
	size_t size = ESCAPED_BYTE_LENGTH * strlen(text) + 1;
	char *copy = malloc(size);

	if (copy)
		printable_copy(copy, size, text);
	return copy;
}

struct label format_label(const char *fmt, ...)
{
	struct label label;
	va_list args;

	va_start(args, fmt);
	vsnprintf(label.s, sizeof(label.s), fmt, args);
	va_end(args);
	return label;
}

struct label human_size(uint64_t bytes)
{
	static const char units[] = "KMGTPE";
	double value = (double)bytes / 1024;
	int unit = 0;

	if (bytes < 1024)
		return format_label("%" PRIu64 " B", bytes);
	for (; value >= 1023.5; unit++)
		value /= 1024;
	return format_label("%.*g %ciB", value < 999.5 ? 3 : 4, value, units[unit]);
}

struct label human_count(uint64_t count)
{
	if (count < 1000)
		return format_label("%" PRIu64, count);
	return format_label("%s,%03" PRIu64, human_count(count / 1000).s, count % 1000);
}

struct label excerpt(const char *text)
{
	int length = (int)strnlen(text, EXCERPT_MAX);

	/* Not in the middle of a character. */
	for (int back = 0; back < 3 && length && (text[length] & 0xc0) == 0x80; back++)
		length--;
	return format_label("%.*s%s", length, text, text[length] ? "..." : "");
}
