/* SPDX-License-Identifier: MIT */
/* Text for people. What a user or a machine named goes through here before it is shown. */
#ifndef TOOLS_TEXT_H
#define TOOLS_TEXT_H

#include "lib/base/compiler.h"

/*
 * A copy that is valid UTF-8 and safe in a terminal and in XML: the
 * bytes of anything else are spelled \xNN. NULL if out of memory.
 */
char *printable(const char *text);

/* UTF-8, spelled in bytes because sparse reads no universal character names. */
#define NO_BREAK_SPACE "\xc2\xa0"
#define NARROW_NO_BREAK_SPACE "\xe2\x80\xaf"
#define ZERO_WIDTH_SPACE "\xe2\x80\x8b"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CURLY_APOSTROPHE "\xe2\x80\x99"
#define TIMES_SIGN "\xc3\x97"

/* These live to the end of the statement: human_size(n).s is "1.25 GiB". */
struct label {
	char s[64];
};

struct label human_size(uint64_t bytes);
struct label human_count(uint64_t count); /* "16,510" */
struct label excerpt(const char *text);	  /* the start of it, for a message */
__printf(1, 2) struct label format_label(const char *fmt, ...);

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

#endif
