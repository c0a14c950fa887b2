/* SPDX-License-Identifier: MIT */
/*
 * Users choose the names of pools, files and groups, and a name may hold any bytes. Printed as it
 * is, one could steer a terminal or forge a line of a log. Every message therefore passes through
 * printable_copy(). The command and the models use it too, so it is all in this header.
 */
#ifndef LIB_BASE_PRINTABLE_H
#define LIB_BASE_PRINTABLE_H

#include <string.h>

#include "lib/base/compiler.h"

/* The length of "\xNN", and so the most that one byte can become. */
#define ESCAPED_BYTE_LENGTH 4

/*
 * Returns the length of the UTF-8 character at @text and stores it in *@code, or returns 0 if the
 * bytes are not UTF-8. The C library's decoder would depend on the program's locale.
 */
static inline size_t utf8_decode(const char *text, uint32_t *code)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t length;

	*code = *bytes;
	if (*bytes < 0x80)
		return 1;
	if (*bytes < 0xc0 || *bytes >= 0xf8)
		return 0;
	length = 2 + (*bytes >= 0xe0) + (*bytes >= 0xf0);
	*code &= 0x7f >> length;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (bytes[i] & 0x3f);
	}
	if (*code < least[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000))
		return 0;
	return length;
}

/* False for a character that steers a terminal, ends a line, reorders text, or is illegal in XML. */
static inline bool is_printable(uint32_t code)
{
	bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
	bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

	return !control && !reorders && code != 0xfffe && code != 0xffff;
}

/*
 * Copies @text to @out, which has room for @size bytes, and spells each byte that is not part of
 * a printable character as \xNN. Returns the length of the copy, which always ends in a NUL and is
 * cut only between characters. A backslash stays as it is, so a message that quotes another is not
 * escaped twice.
 */
static inline size_t printable_copy(char *out, size_t size, const char *text)
{
	static const char digits[] = "0123456789abcdef";
	size_t used = 0;

	while (*text) {
		unsigned char byte = *text;
		char escaped[ESCAPED_BYTE_LENGTH] = { '\\', 'x', digits[byte >> 4],
						      digits[byte & 15] };
		uint32_t code;
		size_t length = utf8_decode(text, &code);
		bool as_is = length && is_printable(code);
		size_t needed = as_is ? length : sizeof(escaped);

		if (used + needed >= size)
			break;
		memcpy(out + used, as_is ? text : escaped, needed);
		used += needed;
		text += as_is ? length : 1;
	}
	out[used] = '\0';
	return used;
}

#endif
