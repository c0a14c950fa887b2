// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/text.h"

#define EXCERPT_MAX 40

static bool is_shown(uint32_t c)
{
	bool control = c < 0x20 || (c >= 0x7f && c < 0xa0);
	bool reorders = (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
	bool invalid = (c >= 0xd800 && c < 0xe000) || c == 0xfffe || c == 0xffff || c > 0x10ffff;

	return !control && !reorders && !invalid;
}

/* The length of the character at @s, or 0 if it has to be escaped. */
static size_t shown_length(const unsigned char *s)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	size_t length;
	uint32_t c;

	if (*s < 0x80)
		return is_shown(*s);
	if (*s < 0xc0 || *s >= 0xf8)
		return 0;
	length = 2 + (*s >= 0xe0) + (*s >= 0xf0);
	c = *s & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((s[i] & 0xc0) != 0x80)
			return 0;
		c = c << 6 | (s[i] & 0x3f);
	}
	return c >= least[length] && is_shown(c) ? length : 0;
}

char *printable(const char *text)
{
	char *copy = malloc(4 * strlen(text) + 1), *out = copy;

	if (!copy)
		return NULL;
	while (*text) {
		size_t length = shown_length((const unsigned char *)text);

		if (length) {
			out = mempcpy(out, text, length);
			text += length;
		} else {
			out += sprintf(out, "\\x%02x", (unsigned char)*text++);
		}
	}
	*out = '\0';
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
