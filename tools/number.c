// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/number.h"
#include "tools/text.h"

#define NUMBER_MAX 96

static const char too_large[] = "does not fit in 64 bits";
static const char not_a_number[] = "is not a number; write it in decimal, or in hex after 0x";
static const char not_a_size[] = "is not a size; write bytes, or a unit as in 512K, 64MiB or 1.5G";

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

static const char *parse_unit(const char *unit, unsigned int *shift)
{
	static const char prefixes[] = "KMGTP";
	const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));

	*shift = 0;
	if (!strcasecmp(unit, "B") || !strcasecmp(unit, "bytes"))
		return NULL;
	if (!prefix)
		return not_a_size;
	*shift = 10 * (prefix - prefixes + 1);
	if (!strcasecmp(unit + 1, "B"))
		return "is ambiguous, as that unit may count in 1000s or in 1024s; write bytes, or K, M or G for 1024s";
	return !unit[1] || !strcasecmp(unit + 1, "i") || !strcasecmp(unit + 1, "iB") ? NULL :
										       not_a_size;
}

/* @text times 2^@shift, exactly: a double would be bytes off in the petabytes. */
static const char *parse_scaled(const char *text, struct notation *notation, unsigned int shift,
				uint64_t *bytes)
{
	size_t whole = strspn(text, DIGITS), places = 0;
	const char *fraction = text + whole + !!text[whole];
	uint64_t value = 0, part = 0;

	if (text[whole]) {
		places = strspn(fraction, DIGITS);
		if (text[whole] != '.' || !places || fraction[places])
			return not_a_size;
	}
	if (notation->decimal_comma && places == 3)
		return "is ambiguous, as its mark may part thousands or a fraction; write bytes";
	if (!add_digits(&value, text, whole) || value > UINT64_MAX >> shift)
		return too_large;
	while (places--)
		part = (part + ((uint64_t)(fraction[places] - '0') << shift)) / 10;
	*bytes = (value << shift) + part;
	return NULL;
}

const char *parse_size(const char *text, struct notation *notation, uint64_t *bytes)
{
	size_t length = strlen(text), end = length;
	char number[NUMBER_MAX];
	unsigned int shift;
	const char *cause;

	while (end && isalpha((unsigned char)text[end - 1]))
		end--;
	if (end == length || is_hex(text + (*text == '+')) || *text == '-') {
		cause = parse_whole(text, notation, bytes);
		return cause == not_a_number ? not_a_size : cause;
	}
	cause = parse_unit(text + end, &shift);
	while (end && text[end - 1] == ' ')
		end--;
	if (!end || end >= sizeof(number))
		return not_a_size;
	if (cause)
		return cause;
	*(char *)mempcpy(number, text, end) = '\0';
	if (!shift)
		return parse_whole(number, notation, bytes);
	return parse_scaled(number, notation, shift, bytes);
}
