// SPDX-License-Identifier: MIT
#include <string.h>

#include "tools/cli.h"
#include "tools/table.h"

#define GAP 2

void table_add(struct text_table *table, const char *text)
{
	/* The array doubles just before it fills, so its capacity need not be stored. */
	if (is_power_of_2(table->count + 1))
		table->cells = must_have(
			reallocarray(table->cells, 2 * (table->count + 1), sizeof(*table->cells)));
	table->cells[table->count++] = must_have(printable(text ? text : ""));
}

/* Counts characters, which in UTF-8 are the bytes that do not continue another. */
static int width_of(const char *text)
{
	int width = 0;

	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

/*
 * A column of width 0 is left out, and one whose heading begins with ">" is aligned right. An empty
 * cell shows as "-", except in the last column.
 */
static void print_row(const struct text_table *table, const char *const *row, const int *widths)
{
	int blanks = 0; /* They are printed only before a later cell, so no line ends in any. */

	for (size_t i = 0; table->headings[i]; i++) {
		const char *text = *row[i] || !table->headings[i + 1] ? row[i] : "-";
		int spare = widths[i] - width_of(text);
		int before = *table->headings[i] == '>' ? spare : 0;

		if (!widths[i] || !*text)
			continue;
		printf("%*s%s", blanks + before, "", text);
		blanks = spare - before + GAP;
	}
	putchar('\n');
}

void table_print(struct text_table *table)
{
	const char *headings[TABLE_COLUMNS_MAX] = { NULL };
	int widths[TABLE_COLUMNS_MAX] = { 0 };
	size_t columns = 0;

	for (; table->headings[columns]; columns++)
		headings[columns] = table->headings[columns] + (*table->headings[columns] == '>');
	for (size_t i = 0; columns && i < table->count; i++) {
		int *width = &widths[i % columns];

		if (*table->cells[i])
			*width = (int)max_size(max_size(*width, width_of(headings[i % columns])),
					       width_of(table->cells[i]));
	}
	if (table->count)
		print_row(table, headings, widths);
	for (size_t i = 0; columns && i + columns <= table->count; i += columns)
		print_row(table, (const char *const *)table->cells + i, widths);
	while (table->count)
		free(table->cells[--table->count]);
	free(table->cells);
	table->cells = NULL;
}

void table_print_below(struct text_table *table)
{
	if (table->count)
		putchar('\n');
	table_print(table);
}
