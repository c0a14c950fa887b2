// SPDX-License-Identifier: MIT
/* A line is "ADDRESS POLICY WORD...". The kernel escapes spaces and '=' in file names. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tools/numa-maps.h"

#define PAGE_SIZE_KEY " kernelpagesize_kB="

/* Two of the kernel's policy names have a space in them. */
static size_t policy_length(const char *text)
{
	static const char *const spaced[] = { "prefer (many)", "weighted interleave" };
	size_t length = 0;

	for (size_t i = 0; i < ARRAY_SIZE(spaced); i++)
		if (!strncmp(text, spaced[i], strlen(spaced[i])))
			length = strlen(spaced[i]);
	return length + strcspn(text + length, " \n");
}

static struct policy_sum *find_policy(struct numa_maps *maps, const char *text, size_t length)
{
	struct policy_sum wanted = { "" };

	snprintf(wanted.name, sizeof(wanted.name), "%.*s", (int)length, text);
	for (size_t i = 0; i < maps->policy_count; i++)
		if (!strcmp(maps->policies[i].name, wanted.name))
			return &maps->policies[i];
	if (maps->policy_count == POLICIES_MAX - 1)
		wanted = (struct policy_sum){ "other" };
	if (maps->policy_count < POLICIES_MAX)
		maps->policies[maps->policy_count++] = wanted;
	return &maps->policies[maps->policy_count - 1];
}

/* Moves @text past the number. */
static bool take_number(const char **text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*value = strtoull(*text, &end, 10);
	*text = end;
	return !errno;
}

static enum mapping_kind kind_of(const char *words)
{
	if (strstr(words, " huge "))
		return MAPPING_HUGETLB;
	return strstr(words, " file=") ? MAPPING_FILE : MAPPING_ANONYMOUS;
}

static bool add_line(struct numa_maps *maps, const char *line)
{
	const char *policy = line + strspn(line, "0123456789abcdef"), *words, *at;
	uint64_t page_kib = 0, node, pages, bytes;
	enum mapping_kind kind;

	if (policy == line || *policy++ != ' ')
		return false;
	words = policy + policy_length(policy);
	kind = kind_of(words);
	at = strstr(words, PAGE_SIZE_KEY);
	if (at) {
		at += strlen(PAGE_SIZE_KEY);
		if (!take_number(&at, &page_kib) || page_kib > UINT32_MAX)
			return false;
	}
	for (at = strstr(words, " N"); at; at = strstr(at, " N")) {
		at += 2;
		if (!page_kib || !take_number(&at, &node) || node >= NUMA_NODES_MAX ||
		    *at++ != '=' || !take_number(&at, &pages) ||
		    __builtin_mul_overflow(pages, page_kib * KiB, &bytes) ||
		    __builtin_add_overflow(maps->total, bytes, &maps->total))
			return false;
		maps->bytes[node][kind] += bytes;
		find_policy(maps, policy, words - policy)->bytes += bytes;
	}
	return true;
}

int numa_maps_read(struct numa_maps *maps, FILE *file)
{
	char *line = NULL;
	size_t room = 0;
	int ret = 0;

	while (!ret && getline(&line, &room, file) >= 0) {
		maps->line++;
		if (!add_line(maps, line))
			ret = -EBADMSG;
	}
	if (!ret && !feof(file))
		ret = errno ? -errno : -EIO;
	free(line);
	return ret;
}
