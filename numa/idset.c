// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "numa/idset.h"

int idset_next(const struct idset *set, int id)
{
	for (; id < IDS_MAX; id += WORD_BITS - id % WORD_BITS) {
		unsigned long rest = set->words[id / WORD_BITS] >> (id % WORD_BITS);

		if (rest)
			return id + __builtin_ctzl(rest);
	}
	return -1;
}

int idset_count(const struct idset *set)
{
	int count = 0;

	idset_for_each(id, set)
		count++;
	return count;
}

bool idset_equal(const struct idset *a, const struct idset *b)
{
	return !memcmp(a, b, sizeof(*a));
}

void idset_and(struct idset *set, const struct idset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		set->words[i] &= other->words[i];
}

void idset_subtract(struct idset *set, const struct idset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		set->words[i] &= ~other->words[i];
}

void idset_or(struct idset *set, const struct idset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		set->words[i] |= other->words[i];
}

static bool parse_id(const char **text, int *id)
{
	unsigned long value;
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	value = strtoul(*text, &end, 10);
	*text = end;
	*id = (int)value;
	return value < IDS_MAX;
}

bool idset_parse_list(struct idset *set, const char *text)
{
	struct idset found = { 0 };
	int first, last;

	*set = found;
	while (*text) {
		if (!parse_id(&text, &first))
			return false;
		last = first;
		if (*text == '-') {
			text++;
			if (!parse_id(&text, &last) || last < first)
				return false;
		}
		while (first <= last)
			idset_add(&found, first++);
		if (*text && (*text++ != ',' || !*text))
			return false;
	}
	*set = found;
	return true;
}

bool idset_parse_mask(struct idset *set, const char *text)
{
	struct idset found = { 0 };
	int id = 0;

	*set = found;
	for (size_t i = strlen(text); i--;) {
		int digit = tolower((unsigned char)text[i]);

		if (digit == ',')
			continue;
		if (!isxdigit(digit))
			return false;
		digit = isdigit(digit) ? digit - '0' : digit - 'a' + 10;
		if (digit && id >= IDS_MAX)
			return false;
		for (int bit = 0; bit < 4; bit++, id++) {
			if (digit >> bit & 1)
				idset_add(&found, id);
		}
	}
	*set = found;
	return id > 0;
}

size_t idset_format(const struct idset *set, char *buf, size_t size)
{
	size_t length = 0;

	if (size)
		*buf = '\0';
	for (int first = idset_next(set, 0), last; first >= 0; first = idset_next(set, last + 1)) {
		char *at = length < size ? buf + length : NULL;
		const char *comma = length ? "," : "";
		size_t room = at ? size - length : 0;

		for (last = first; idset_has(set, last + 1);)
			last++;
		if (last == first)
			length += snprintf(at, room, "%s%d", comma, first);
		else
			length += snprintf(at, room, "%s%d-%d", comma, first, last);
	}
	return length;
}

struct idset_text idset_text(const struct idset *set)
{
	static const char more[] = "...";
	struct idset_text text;

	if (idset_format(set, text.s, sizeof(text.s)) >= sizeof(text.s))
		memcpy(text.s + sizeof(text.s) - sizeof(more), more, sizeof(more));
	return text;
}
