/* SPDX-License-Identifier: MIT */
/* Drawing. Write errors show when the file is closed. */
#ifndef TOOLS_SVG_H
#define TOOLS_SVG_H

#include <stdio.h>

#include "lib/base/compiler.h"

/* Told apart with the common kinds of colour blindness too. */
#define SVG_INK "#1f2328"
#define SVG_GREY "#59636e"
#define SVG_RULE "#d8dee4"
#define SVG_BLUE "#0b62b8"
#define SVG_PALE_BLUE "#cfe3f7"
#define SVG_ORANGE "#c75300"
#define SVG_PALE_ORANGE "#fbe0c6"
#define SVG_PURPLE "#7a4bb5"

/* Attributes for svg_text(). */
#define SVG_MUTED " fill=\"" SVG_GREY "\""
#define SVG_BOLD " font-weight=\"bold\""
#define SVG_SMALL " font-size=\"11\""
#define SVG_MIDDLE " text-anchor=\"middle\""
#define SVG_END " text-anchor=\"end\""

/* A white page with @title at its top left, cut to fit. */
void svg_begin(FILE *out, double width, double height, const char *title);
void svg_end(FILE *out);

void svg_text(FILE *out, double x, double y, const char *attributes, const char *text);
void svg_line(FILE *out, double x1, double y1, double x2, double y2, const char *colour,
	      double width);
/* @stroke and @tooltip may be NULL. */
void svg_rect(FILE *out, double x, double y, double width, double height, const char *fill,
	      const char *stroke, const char *tooltip);
/* A swatch and its meaning. Returns where the next one goes. */
double svg_key(FILE *out, double x, double y, const char *fill, const char *text);

#endif
