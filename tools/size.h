/* SPDX-License-Identifier: MIT */
/*
 * The one grammar of sizes, for berth and berth-model: a number as strtold() reads
 * it, and perhaps a binary unit. It is a header because the models link nothing of
 * the command or the library. Causes are worded as in number.h.
 */
#ifndef TOOLS_SIZE_H
#define TOOLS_SIZE_H

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SIZE_TOO_LARGE "does not fit in 64 bits"
#define SIZE_MALFORMED "is not a size; write bytes, or a unit as in 512K, 64MiB or 1.5G"

/* Returns NULL with the unit's power of two in @shift, or the cause. */
static inline const char *size_unit(const char *unit, unsigned int *shift)
{
	static const char prefixes[] = "KMGTP";
	const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));

	*shift = 0;
	if (!*unit || !strcasecmp(unit, "B") || !strcasecmp(unit, "bytes"))
		return NULL;
	if (!prefix)
		return SIZE_MALFORMED;
	*shift = 10 * (prefix - prefixes + 1);
	if (!strcasecmp(unit + 1, "B"))
		return "is ambiguous, as that unit may count in 1000s or in 1024s; write bytes, or K, M or G for 1024s";
	if (unit[1] && strcasecmp(unit + 1, "i") && strcasecmp(unit + 1, "iB"))
		return SIZE_MALFORMED;
	return NULL;
}

/* Reads 4096, 0x1000, 64K, 1.5G or 2 MiB, and drops parts of a byte. Returns NULL, or the cause. */
static inline const char *size_parse(const char *text, uint64_t *bytes)
{
	unsigned int shift;
	long double number;
	const char *cause;
	char *unit;

	if (!isdigit((unsigned char)text[*text == '.']))
		return SIZE_MALFORMED;
	/* A double would be bytes off in the petabytes. */
	number = strtold(text, &unit);
	cause = size_unit(unit + strspn(unit, " "), &shift);
	if (cause)
		return cause;
	number *= (long double)(1ULL << shift);
	if (number > UINT64_MAX)
		return SIZE_TOO_LARGE;
	*bytes = (uint64_t)number;
	return NULL;
}

#endif
