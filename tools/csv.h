/* SPDX-License-Identifier: MIT */
/* Delimited text, a row at a time: UTF-8 or UTF-16, any line ending, quotes as in RFC 4180. */
#ifndef TOOLS_CSV_H
#define TOOLS_CSV_H

#include <stdio.h>

#include "lib/base/compiler.h"

/* Bytes in a row, without its line ending. */
#define CSV_ROW_MAX 65536

struct csv {
	FILE *file;
	enum {
		CSV_UTF8,
		CSV_UTF16_LE,
		CSV_UTF16_BE
	} encoding;
	unsigned char ahead[4]; /* bytes to give out before the file's, last first */
	size_t ahead_count;
	bool after_cr;
	uint64_t lines_read;

	uint64_t line;	   /* where the row begins, from 1 */
	bool terminated;   /* a line ending followed it */
	const char *error; /* why the last call failed */
	size_t length;
	char *cursor; /* the next field; NULL after the last */
	char row[CSV_ROW_MAX + 1];
};

/* Each returns -1 and sets @csv->error on failure. */
int csv_start(struct csv *csv, FILE *file);

/* Reads a line into @csv->row. 1, or 0 at the end of the file. */
int csv_next_row(struct csv *csv);

/*
 * Cuts the next field out of the row, without its quotes and padding. 1, or 0
 * after the last. With @multiline, an open quote takes in the lines that follow.
 */
int csv_next_field(struct csv *csv, char delimiter, bool multiline, char **field);

/* Makes @text, no longer than a row, the row to cut. */
void csv_set_row(struct csv *csv, const char *text);

#endif
