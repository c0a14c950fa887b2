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

static int compare_starts(const void *key, const void *member)
{
	uint64_t start = *(const uint64_t *)key,
		 other = ((const struct huge_mapping *)member)->start;

	return (start > other) - (start < other);
}

/* The kernel does not tell the nodes of a mapping's huge pages. @words have been checked. */
static void share_out_huge(struct numa_maps *maps, uint64_t start, const char *words,
			   uint64_t page_bytes, uint64_t resident)
{
	const struct huge_mapping *mapping = NULL;
	uint64_t node = 0, pages = 0, huge;

	if (maps->huge_count && resident)
		mapping = bsearch(&start, maps->huge, maps->huge_count, sizeof(*mapping),
				  compare_starts);
	if (!mapping)
		return;
	huge = min_size(mapping->bytes, resident);
	for (const char *at = strstr(words, " N"); at; at = strstr(at, " N")) {
		at += 2;
		take_number(&at, &node);
		at++;
		take_number(&at, &pages);
		maps->transparent[node] +=
			(uint64_t)((long double)huge * (pages * page_bytes) / resident);
	}
}

static bool add_line(struct numa_maps *maps, const char *line)
{
	const char *policy = line + strspn(line, "0123456789abcdef"), *words, *at;
	uint64_t page_kib = 0, before = maps->total, node, pages, bytes;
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
	share_out_huge(maps, strtoull(line, NULL, 16), words, page_kib * KiB, maps->total - before);
	return true;
}

/* A line of smaps either starts a mapping, as "START-END ...", or is "KEY: NUMBER kB". */
static int add_smaps_line(struct numa_maps *maps, const char *line, uint64_t *start)
{
	static const char *const keys[] = { "AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:" };
	struct huge_mapping *larger;
	uint64_t bytes = 0;

	if (line[strspn(line, "0123456789abcdef")] == '-')
		*start = strtoull(line, NULL, 16);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (!strncmp(line, keys[i], strlen(keys[i])))
			bytes = strtoull(line + strlen(keys[i]), NULL, 10) * KiB;
	}
	if (!bytes)
		return 0;
	if (maps->huge_count && maps->huge[maps->huge_count - 1].start == *start) {
		maps->huge[maps->huge_count - 1].bytes += bytes;
		return 0;
	}
	larger = reallocarray(maps->huge, maps->huge_count + 1, sizeof(*larger));
	if (!larger)
		return -ENOMEM;
	larger[maps->huge_count++] = (struct huge_mapping){ *start, bytes };
	maps->huge = larger;
	return 0;
}

int numa_maps_read_huge(struct numa_maps *maps, FILE *smaps)
{
	size_t capacity = 0;
	uint64_t start = 0;
	char *line = NULL;
	int ret = 0;

	while (!ret && getline(&line, &capacity, smaps) >= 0)
		ret = add_smaps_line(maps, line, &start);
	free(line);
	return !ret && !feof(smaps) ? -EIO : ret;
}

int numa_maps_read(struct numa_maps *maps, FILE *file)
{
	char *line = NULL;
	size_t capacity = 0;
	int ret = 0;

	while (!ret && getline(&line, &capacity, file) >= 0) {
		maps->line++;
		if (!add_line(maps, line))
			ret = -EBADMSG;
	}
	if (!ret && !feof(file))
		ret = errno ? -errno : -EIO;
	free(line);
	return ret;
}
