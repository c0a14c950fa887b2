// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tools/number.h"
#include "tools/size.h"
#include "tools/text.h"

#define NUMBER_MAX 96

static const char too_large[] = SIZE_TOO_LARGE;
static const char not_a_number[] = "is not a number; write it in decimal, or in hex after 0x";

static bool add_digits(uint64_t *value, const char *digits, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, digits[i] - '0', value))
			return false;
	return true;
}

static bool is_hex(const char *text)
{
	return text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
}

static const char *parse_hex(const char *digits, uint64_t *value)
{
	if (!*digits || digits[strspn(digits, DIGITS "abcdefABCDEF")])
		return not_a_number;
	errno = 0;
	*value = strtoull(digits, NULL, 16);
	return errno ? too_large : NULL;
}

/* The length of a mark at @text that some locale puts between thousands, or 0. */
static size_t mark_length(const char *text)
{
	static const char *const marks[] = {
		",", ".", " ", "'", "_", NO_BREAK_SPACE, NARROW_NO_BREAK_SPACE, CURLY_APOSTROPHE
	};

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		if (!strncmp(text, marks[i], strlen(marks[i])))
			return strlen(marks[i]);
	return 0;
}

/* Whether the one mark in a number, before its last three digits, could be a decimal point. */
static bool is_ambiguous(const char *mark, const struct notation *notation)
{
	if (*mark == notation->thousands)
		return false;
	return *mark == '.' || (*mark == ',' && (notation->decimal_comma || !strcmp(mark, ",000")));
}

/* Whether all of @text is groups of three digits, each after the same mark, and perhaps ".00". */
static bool is_grouped(const char *text)
{
	size_t length = mark_length(text);
	const char *at = text;

	while (length && !strncmp(at, text, length) && strspn(at + length, DIGITS) == 3)
		at += length + 3;
	if (at == text || *at == *text)
		return false;
	return !*at || ((*at == '.' || *at == ',') && !at[1 + strspn(at + 1, "0")]);
}

static const char *add_groups(const char *text, struct notation *notation, uint64_t *value)
{
	size_t length = mark_length(text);

	if (strlen(text) == 4 && is_ambiguous(text, notation))
		return "is ambiguous, as its mark may part thousands or a fraction; write digits only";
	for (const char *at = text; *at == *text; at += length + 3)
		if (!add_digits(value, at + length, 3))
			return too_large;
	notation->thousands = *text;
	return NULL;
}

/* A fraction and an exponent, if they leave a whole number with every digit written. */
static const char *add_fraction(const char *text, uint64_t *value)
{
	const char *digits = text + (*text == '.' || *text == ',');
	size_t places = strspn(digits, DIGITS);
	const char *rest = digits + places;
	unsigned long exponent = 0;
	char *end;

	if (*rest == 'e' || *rest == 'E') {
		rest += 1 + (rest[1] == '+');
		if (!isdigit((unsigned char)*rest))
			return not_a_number;
		exponent = strtoul(rest, &end, 10);
		rest = end;
	}
	if (*rest)
		return not_a_number;
	if (exponent > places)
		return "may have been rounded, as its exponent stands for digits; write every digit";
	if (strspn(digits + exponent, "0") < places - exponent)
		return "is not a whole number";
	return add_digits(value, digits, exponent) ? NULL : too_large;
}

const char *parse_whole(const char *text, struct notation *notation, uint64_t *value)
{
	const char *cause = NULL, *rest;
	uint64_t number = 0;
	size_t count;

	if (!*text)
		return "is empty";
	if (*text == '-' && isdigit((unsigned char)text[1]))
		return "is negative";
	text += *text == '+';
	if (is_hex(text))
		return parse_hex(text + 2, value);
	count = strspn(text, DIGITS);
	if (!count)
		return not_a_number;
	if (!add_digits(&number, text, count))
		return too_large;
	rest = text + count;
	if (*rest && count <= 3 && *text != '0' && is_grouped(rest))
		cause = add_groups(rest, notation, &number);
	else if (*rest)
		cause = add_fraction(rest, &number);
	if (!cause)
		*value = number;
	return cause;
}

/* Whether a point before three last digits, as in 1.024, may be a mark between thousands. */
static bool has_ambiguous_point(const char *text, size_t length, const struct notation *notation)
{
	return notation->decimal_comma && length >= 4 && text[length - 4] == '.';
}

/* Plain bytes may be in a locale's notation, and must not have been rounded. */
const char *parse_size(const char *text, struct notation *notation, uint64_t *bytes)
{
	const char *cause = parse_whole(text, notation, bytes), *unit = text + strlen(text);
	char number[NUMBER_MAX];
	unsigned int shift;
	size_t length;

	while (unit > text && isalpha((unsigned char)unit[-1]))
		unit--;
	if (!cause || !*unit || *text == '-' || (is_hex(text) && cause != not_a_number))
		return cause == not_a_number ? SIZE_MALFORMED : cause;
	for (length = unit - text; length && text[length - 1] == ' ';)
		length--;
	if (!length || length >= sizeof(number))
		return SIZE_MALFORMED;
	if (!size_unit(unit, &shift) && !shift) {
		*(char *)mempcpy(number, text, length) = '\0';
		return parse_whole(number, notation, bytes);
	}
	if (has_ambiguous_point(text, length, notation))
		return "is ambiguous, as its mark may part thousands or a fraction; write bytes";
	return size_parse(text, bytes);
}
