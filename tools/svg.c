// SPDX-License-Identifier: MIT
#include <string.h>

#include "tools/cli.h"
#include "tools/svg.h"

/* Generous widths of a character, since the viewer picks the font. */
#define TEXT_ADVANCE 7.5
#define TITLE_ADVANCE 10
#define MARGIN 24

static void put_escaped(FILE *out, const char *text)
{
	char *shown = must_have(printable(text));

	for (const char *at = shown; *at; at++) {
		if (strchr("<>&", *at))
			fprintf(out, "&#%d;", *at);
		else
			putc(*at, out);
	}
	free(shown);
}

static void put_title(FILE *out, const char *text)
{
	fputs("<title>", out);
	put_escaped(out, text);
	fputs("</title>", out);
}

/* Keeps both ends: a title begins with a file's name and ends with the node. */
static void shorten(char *text, size_t capacity)
{
	size_t length = strlen(text), head = capacity / 2 - 3, tail = length - capacity / 2;

	if (length <= capacity)
		return;
	while ((text[head] & 0xc0) == 0x80)
		head--;
	while ((text[tail] & 0xc0) == 0x80)
		tail++;
	memset(text + head, '.', 3);
	memmove(text + head + 3, text + tail, length - tail + 1);
}

void svg_begin(FILE *out, double width, double height, const char *title)
{
	char *heading = must_have(printable(title));

	fprintf(out,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%.0f\" height=\"%.0f\" "
		"viewBox=\"0 0 %.0f %.0f\" role=\"img\" font-family=\"sans-serif\" font-size=\"13\" "
		"fill=\"" SVG_INK "\">\n",
		width, height, width, height);
	put_title(out, title);
	svg_rect(out, 0, 0, width, height, "#fff", NULL, NULL);
	shorten(heading, (size_t)((width - 2 * MARGIN) / TITLE_ADVANCE));
	svg_text(out, MARGIN, 30, SVG_BOLD " font-size=\"16\"", heading);
	free(heading);
}

void svg_end(FILE *out)
{
	fputs("</svg>\n", out);
}

void svg_text(FILE *out, double x, double y, const char *attributes, const char *text)
{
	fprintf(out, "<text x=\"%g\" y=\"%g\"%s>", x, y, attributes);
	put_escaped(out, text);
	fputs("</text>\n", out);
}

void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour,
	      double width)
{
	fprintf(out, "<path d=\"M%g %gL%g %g\" stroke=\"%s\" stroke-width=\"%g\"/>\n", x1, y1, x2,
		y2, colour, width);
}

void svg_rect(FILE *out, double x, double y, double width, double height, const char *fill,
	      const char *stroke, const char *tooltip)
{
	fprintf(out, "<rect x=\"%g\" y=\"%g\" width=\"%g\" height=\"%g\" fill=\"%s\"", x, y, width,
		height, fill);
	if (stroke)
		fprintf(out, " stroke=\"%s\" rx=\"4\"", stroke);
	putc('>', out);
	if (tooltip)
		put_title(out, tooltip);
	fputs("</rect>\n", out);
}

double svg_key(FILE *out, double x, double y, const char *fill, const char *text)
{
	svg_rect(out, x, y - 11, 12, 12, fill, NULL, NULL);
	svg_text(out, x + 18, y, "", text);
	return x + 18 + TEXT_ADVANCE * (double)strlen(text) + 24;
}
