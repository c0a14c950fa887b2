/* SPDX-License-Identifier: MIT */
/* Aligned columns on standard output. A column with no text under its heading is left out. */
#ifndef TOOLS_TABLE_H
#define TOOLS_TABLE_H

#include "lib/base/compiler.h"

#define TABLE_COLUMNS_MAX 16

struct text_table {
	/* Ends with NULL. A heading that begins with '>' aligns its column to the right. */
	const char *const *headings;
	char **cells;
	size_t count;
};

/* The next cell, row by row. NULL and "" are empty. */
void table_add(struct text_table *table, const char *text);
/* Frees the cells. */
void table_print(struct text_table *table);
/* The same after a blank line, unless it has no rows. */
void table_print_below(struct text_table *table);

#endif
