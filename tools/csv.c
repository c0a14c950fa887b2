// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>

#include "tools/csv.h"
#include "tools/text.h"

#define DOS_END_OF_FILE 0x1a
#define MAGIC_MAX 4
#define STRINGIFY(x) #x
#define NUMBER_TEXT(x) STRINGIFY(x)

static int refuse(struct csv *csv, const char *cause)
{
	csv->error = cause;
	return -1;
}

/* Files that are given by mistake, by their first bytes. */
static const char *foreign_format(const char *start)
{
	static const struct {
		const char *magic, *cause;
	} formats[] = {
		{ "\x1f\x8b", "this is a gzip file; pipe it through zcat, and read \"-\"" },
		{ "\xfd\x37zX", "this is an xz file; pipe it through xzcat, and read \"-\"" },
		{ "\x28\xb5\x2f\xfd",
		  "this is a zstd file; pipe it through zstdcat, and read \"-\"" },
		{ "PK\x03\x04", "this is a workbook or a zip archive; save the sheet as CSV" },
		{ "\xd0\xcf\x11\xe0", "this is a workbook; save the sheet as CSV" },
		{ "\x80",
		  "this looks like a pickle; convert a PyTorch snapshot with \"python3 -m berth.snapshot\"" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if (!strncmp(start, formats[i].magic, strlen(formats[i].magic)))
			return formats[i].cause;
	return NULL;
}

int csv_start(struct csv *csv, FILE *file)
{
	char *start = csv->text;

	memset(csv, 0, offsetof(struct csv, row));
	csv->file = file;
	csv->line = 1;
	csv->text_count = fread(start, 1, 2, file);
	if (!strcmp(start, "\xff\xfe") || !strcmp(start, "\xfe\xff")) {
		iconv_t converter = iconv_open("UTF-8", *start == '\xff' ? "UTF-16LE" : "UTF-16BE");

		if ((intptr_t)converter == -1)
			return refuse(csv, "this system cannot convert UTF-16; save it as UTF-8");
		csv->from_utf16 = converter;
		csv->text_count = 0;
		return 0;
	}
	csv->text_count += fread(start + csv->text_count, 1, MAGIC_MAX - csv->text_count, file);
	if (ferror(file))
		return refuse(csv, strerror(errno));
	csv->error = foreign_format(start);
	return csv->error ? -1 : 0;
}

void csv_end(struct csv *csv)
{
	if (csv->from_utf16)
		iconv_close(csv->from_utf16);
	csv->from_utf16 = NULL;
}

/* Half of a surrogate pair, or a last odd byte, becomes "?": it may lie in a column that is ignored. */
static void convert_block(struct csv *csv)
{
	size_t left = csv->raw_count, capacity = sizeof(csv->text);
	char *in = csv->raw, *out = csv->text;

	left += fread(in + left, 1, sizeof(csv->raw) - left, csv->file);
	iconv(csv->from_utf16, &in, &left, &out, &capacity);
	if (left && out == csv->text) {
		in += min_size(left, 2);
		left -= min_size(left, 2);
		*out++ = '?';
	}
	memmove(csv->raw, in, left);
	csv->raw_count = left;
	csv->text_count = out - csv->text;
	csv->text_used = 0;
}

static int next_byte(struct csv *csv)
{
	if (csv->text_used == csv->text_count) {
		if (!csv->from_utf16)
			return getc_unlocked(csv->file);
		convert_block(csv);
	}
	return csv->text_count ? (unsigned char)csv->text[csv->text_used++] : EOF;
}

static int append_byte(struct csv *csv, char c)
{
	if (csv->length == CSV_ROW_MAX)
		return refuse(csv, "the row is longer than " NUMBER_TEXT(CSV_ROW_MAX) " bytes");
	csv->row[csv->length++] = c;
	return 0;
}

static int append_line(struct csv *csv)
{
	size_t start = csv->length;
	int c = next_byte(csv);

	if (c == '\n' && csv->after_cr)
		c = next_byte(csv);
	for (; c != EOF && c != '\n' && c != '\r'; c = next_byte(csv)) {
		if (!c)
			return refuse(csv, "a NUL byte: this is not text; save it as UTF-8 CSV");
		if (append_byte(csv, (char)c))
			return -1;
	}
	if (c == EOF && ferror(csv->file))
		return refuse(csv, strerror(errno));
	if (c == EOF && csv->length > start && csv->row[csv->length - 1] == DOS_END_OF_FILE)
		csv->length--;
	csv->row[csv->length] = '\0';
	csv->after_cr = c == '\r';
	csv->terminated = c != EOF;
	csv->lines_read++;
	return csv->terminated || csv->length > start;
}

int csv_next_row(struct csv *csv)
{
	csv->line = csv->lines_read + 1;
	csv->length = 0;
	csv->cursor = csv->row;
	return append_line(csv);
}

void csv_set_row(struct csv *csv, const char *text)
{
	csv->length = stpcpy(csv->row, text) - csv->row;
	csv->cursor = csv->row;
}

/* cat(1) leaves byte order marks anywhere. The last is Latin-1's no-break space. */
static const char *const paddings[] = {
	" ", "\t", NO_BREAK_SPACE, ZERO_WIDTH_SPACE, BYTE_ORDER_MARK, "\xa0"
};

static char *skip_padding(char *text, char delimiter)
{
	if (*text == delimiter || (*text > ' ' && *text < 0x7f))
		return text;
	for (size_t i = 0; i < ARRAY_SIZE(paddings); i++) {
		size_t length = strlen(paddings[i]);

		if (!strncmp(text, paddings[i], length))
			return text + length;
	}
	return text;
}

static char *trim_start(char *text, char delimiter)
{
	for (char *next; (next = skip_padding(text, delimiter)) != text;)
		text = next;
	return text;
}

static char *trim(char *text)
{
	char *start = trim_start(text, '\0'), *end = start;

	for (char *at = start; *at; at = trim_start(end, '\0'))
		end = at + 1;
	*end = '\0';
	return start;
}

/* Moves the text after the opening quote at @start onto it, and the cursor past the closing one. */
static int unquote(struct csv *csv, char *start, bool multiline)
{
	char *in = start + 1, *out = start;

	while (*in != '"' || in[1] == '"') {
		if (*in) {
			*out++ = *in;
			in += *in == '"' ? 2 : 1;
			continue;
		}
		if (!multiline || !csv->terminated || csv->length == CSV_ROW_MAX)
			return refuse(csv, "a quote is never closed");
		if (append_byte(csv, '\n') || append_line(csv) < 0)
			return csv->length == CSV_ROW_MAX ? refuse(csv, "a quote is never closed") :
							    -1;
	}
	*out = '\0';
	csv->cursor = in + 1;
	return 0;
}

int csv_next_field(struct csv *csv, char delimiter, bool multiline, char **field)
{
	char *start, *end;

	if (!csv->cursor)
		return 0;
	start = trim_start(csv->cursor, delimiter);
	/* ="123" is how an export stops a spreadsheet from rounding a long number. */
	start += start[0] == '=' && start[1] == '"';
	if (*start == '"') {
		if (unquote(csv, start, multiline))
			return -1;
		end = trim_start(csv->cursor, delimiter);
		if (*end && *end != delimiter)
			return refuse(csv, "text follows a closing quote");
	} else {
		end = strchrnul(start, delimiter);
	}
	csv->cursor = *end ? end + 1 : NULL;
	*end = '\0';
	*field = trim(start);
	return 1;
}
