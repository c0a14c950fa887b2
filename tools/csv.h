/* SPDX-License-Identifier: MIT */
/* Delimited text, a row at a time: UTF-8 or UTF-16, any line ending, quotes as in RFC 4180. */
#ifndef TOOLS_CSV_H
#define TOOLS_CSV_H

#include <iconv.h>
#include <stdio.h>

#include "lib/base/compiler.h"

/* Bytes in a row, without its line ending. */
#define CSV_ROW_MAX 65536
#define CSV_BLOCK 4096

struct csv {
	FILE *file;
	iconv_t from_utf16;  /* NULL for a file in UTF-8. */
	char raw[CSV_BLOCK]; /* UTF-16 that is not yet converted. */
	size_t raw_count;
	char text[2 * CSV_BLOCK]; /* UTF-8 to give out before reading on. */
	size_t text_count, text_used;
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
/* Follows csv_start(), even one that failed. It leaves the file open. */
void csv_end(struct csv *csv);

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
