// SPDX-License-Identifier: MIT
/* Numbers against the C library's reading of them, and printable() against its UTF-8. */
#include <locale.h>

#include "selftests/fuzz/fuzz.h"
#include "tools/number.h"
#include "tools/text.h"

static void check_size(const char *text, bool decimal_comma)
{
	static const char units[] = "BKMGTP";
	uint64_t bytes, whole;
	const char *cause = parse_size(text, &(struct notation){ decimal_comma }, &bytes);
	long double expected;
	char *unit;

	if (!parse_whole(text, &(struct notation){ decimal_comma }, &whole))
		require(!cause && bytes == whole);
	if (cause)
		return;
	/* Where there are no marks between thousands, strtold() reads up to the unit. */
	expected = strtold(text, &unit);
	if (*unit && !strchr(units, *unit))
		return;
	for (const char *at = units; *unit && *at != *unit; at++)
		expected *= 1024;
	require(expected - bytes <= 1 && bytes - expected <= 1);
}

static void check_printable(const char *text)
{
	char *shown = printable(text), *again = shown ? printable(shown) : NULL;

	require(again && !strcmp(shown, again));
	require(mbstowcs(NULL, shown, 0) != (size_t)-1 && !strpbrk(shown, "\033\r\n"));
	free(shown);
	free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = input_text(data, size);

	require(MB_CUR_MAX > 1 || setlocale(LC_CTYPE, "C.UTF-8"));
	check_size(text, false);
	check_size(text, true);
	check_printable(text);
	check_printable(excerpt(text).s);
	free(text);
	return 0;
}
