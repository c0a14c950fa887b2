// SPDX-License-Identifier: MIT
/* A run's options. Readers take no lock: entries and strings are only ever added. */
#include <stdio.h>
#include <string.h>

#include "models/common/state.h"
#include "tools/size.h"

static const struct model_name *quirks;
static struct {
	const char *key, *value;
} options[64];
static size_t option_count;
static char strings[64 * KiB];
static size_t strings_used;
static bool writing;

void options_init(const struct model_family *family)
{
	quirks = family->options;
}

static const char *intern(const char *text, size_t length)
{
	char *copy;

	for (copy = strings; copy < strings + strings_used; copy += strlen(copy) + 1)
		if (strlen(copy) == length && !memcmp(copy, text, length))
			return copy;
	if (length >= sizeof(strings) - strings_used)
		return NULL;
	strings_used += length + 1;
	return memcpy(copy, text, length);
}

static int store(const char *key, const char *value)
{
	size_t i = 0;

	while (i < option_count && options[i].key != key)
		i++;
	if (!key || i == ARRAY_SIZE(options))
		return -ENOSPC;
	store_release(&options[i].value, value);
	if (i == option_count) {
		options[i].key = key;
		store_release(&option_count, i + 1);
	}
	return 0;
}

int options_put(const char *key, const char *value)
{
	const char *copy;
	int err;

	if (value && strchr(value, '\n'))
		return -EINVAL;
	while (__atomic_test_and_set(&writing, __ATOMIC_ACQUIRE))
		;
	copy = value ? intern(value, strlen(value)) : NULL;
	err = value && !copy ? -ENOSPC : store(intern(key, strlen(key)), copy);
	__atomic_clear(&writing, __ATOMIC_RELEASE);
	return err;
}

int options_load(const char *text)
{
	while (*text) {
		const char *end = strchrnul(text, '\n'), *equals = memchr(text, '=', end - text);
		const char *value = equals ? intern(equals + 1, end - equals - 1) : NULL;

		if (!value || store(intern(text, equals - text), value))
			return -EINVAL;
		text = *end ? end + 1 : end;
	}
	return 0;
}

char *options_text(void)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return NULL;
	for (size_t i = 0; i < option_count; i++)
		if (options[i].value)
			fprintf(out, "%s=%s\n", options[i].key, options[i].value);
	fclose(out);
	return text;
}

/* As in the kernel's parameters, an underscore may stand for a dash. */
static bool spells(const char *key, const char *name)
{
	while (*name && (*key == *name || (*key == '_' && *name == '-')))
		key++, name++;
	return !*key && !*name;
}

int model_set(const char *key, const char *value)
{
	for (const struct model_name *option = quirks; option && option->name; option++)
		if (spells(key, option->name))
			return options_put(option->name, value);
	return strcmp(key, "log") ? -ENOENT : options_put(key, value);
}

const char *model_option(const char *key)
{
	size_t count = load_acquire(&option_count);

	for (size_t i = 0; i < count; i++)
		if (!strcmp(options[i].key, key))
			return load_acquire(&options[i].value);
	return NULL;
}

int model_parse_size(const char *text, uint64_t *size)
{
	return size_parse(text, size) ? -EINVAL : 0;
}

uint64_t model_number(const char *key, uint64_t fallback)
{
	const char *text = model_option(key);
	uint64_t number;

	return text && !model_parse_size(text, &number) ? number : fallback;
}
