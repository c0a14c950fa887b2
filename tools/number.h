/* SPDX-License-Identifier: MIT */
/*
 * Numbers as people type them and spreadsheets save them. Each parser returns
 * NULL, or the cause, worded to follow the quoted value: "is negative".
 */
#ifndef TOOLS_NUMBER_H
#define TOOLS_NUMBER_H

#include "lib/base/compiler.h"

#define DIGITS "0123456789"

/* What is known of how one source writes numbers. It decides what 4.096 and 512,000 are. */
struct notation {
	bool decimal_comma; /* it may write fractions with a comma */
	char thousands;	    /* the mark that an earlier number had beyond doubt, or 0 */
};

/* A whole number below 2^64: 4096, 0x1000, 4096.0, 4.096E+03, 4,096 or 1.048.576. */
const char *parse_whole(const char *text, struct notation *notation, uint64_t *value);

/* That, or a number with a binary unit: 64K, 1.5G, 2 MiB. Parts of a byte are dropped. */
const char *parse_size(const char *text, struct notation *notation, uint64_t *bytes);

#endif
