// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/sysfs.h"

/* A captured root may hold anything, /dev/zero included. */
#define FILE_MAX (16 * MiB)

__printf(3, 0) static int make_path(char *path, const char *root, const char *fmt, va_list args)
{
	int used = snprintf(path, PATH_MAX, "%s", root ? root : "");

	if (used >= PATH_MAX ||
	    vsnprintf(path + used, PATH_MAX - used, fmt, args) >= PATH_MAX - used)
		return -ENAMETOOLONG;
	return 0;
}

static int read_all(int fd, char **text)
{
	size_t used = 0, room = 0;
	char *buf = NULL;
	ssize_t got;
	int ret;

	do {
		if (used + 1 >= room) {
			char *larger;

			room = room ? 2 * room : 4 * KiB;
			larger = room <= FILE_MAX ? realloc(buf, room) : NULL;
			if (!larger) {
				free(buf);
				return room <= FILE_MAX ? -ENOMEM : -EFBIG;
			}
			buf = larger;
		}
		got = TEMP_FAILURE_RETRY(read(fd, buf + used, room - used - 1));
		if (got < 0) {
			ret = errno ? -errno : -EIO;
			free(buf);
			return ret;
		}
		used += got;
	} while (got);

	used = strnlen(buf, used);
	while (used && isspace((unsigned char)buf[used - 1]))
		used--;
	buf[used] = '\0';
	*text = buf;
	return 0;
}

__printf(3, 0) static int read_file(char **text, const char *root, const char *fmt, va_list args)
{
	char path[PATH_MAX];
	int fd, ret;

	*text = NULL;
	ret = make_path(path, root, fmt, args);
	if (ret)
		return ret;
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return errno ? -errno : -EIO;
	ret = read_all(fd, text);
	close(fd);
	return ret;
}

int sysfs_read(char **text, const char *root, const char *fmt, ...)
{
	va_list args;
	int ret;

	va_start(args, fmt);
	ret = read_file(text, root, fmt, args);
	va_end(args);
	return ret;
}

/* Returns the end of the number at @text, or NULL if none is there or it overflows. */
static const char *parse_u64(const char *text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*value = strtoull(text, &end, 10);
	return errno ? NULL : end;
}

int sysfs_read_u64(uint64_t *value, const char *root, const char *fmt, ...)
{
	const char *end;
	uint64_t number;
	va_list args;
	char *text;
	int ret;

	va_start(args, fmt);
	ret = read_file(&text, root, fmt, args);
	va_end(args);
	if (!text)
		return ret;
	end = parse_u64(text, &number);
	if (end && !*end)
		*value = number;
	else
		ret = -EINVAL;
	free(text);
	return ret;
}

static int compare_numbers(const void *a, const void *b)
{
	unsigned int x = *(const unsigned int *)a, y = *(const unsigned int *)b;

	return (x > y) - (x < y);
}

static int list_numbers(DIR *dir, const char *prefix, unsigned int **numbers)
{
	size_t length = strlen(prefix);
	struct dirent *entry;
	int count = 0;

	while ((entry = readdir(dir))) {
		unsigned int *larger;
		const char *end;
		uint64_t number;

		if (strncmp(entry->d_name, prefix, length))
			continue;
		end = parse_u64(entry->d_name + length, &number);
		if (!end || *end || number > INT_MAX)
			continue;
		larger = reallocarray(*numbers, count + 1, sizeof(*larger));
		if (!larger) {
			free(*numbers);
			*numbers = NULL;
			return -ENOMEM;
		}
		larger[count++] = number;
		*numbers = larger;
	}
	if (count)
		qsort(*numbers, count, sizeof(**numbers), compare_numbers);
	return count;
}

int sysfs_list(unsigned int **numbers, const char *prefix, const char *root, const char *fmt, ...)
{
	char path[PATH_MAX];
	va_list args;
	DIR *dir;
	int ret;

	*numbers = NULL;
	va_start(args, fmt);
	ret = make_path(path, root, fmt, args);
	va_end(args);
	if (ret)
		return ret;
	dir = opendir(path);
	if (!dir)
		return errno ? -errno : -EIO;
	ret = list_numbers(dir, prefix, numbers);
	closedir(dir);
	return ret;
}

bool text_field(const char *text, const char *key, uint64_t *value)
{
	size_t length = strlen(key);

	for (const char *at = strstr(text, key); at; at = strstr(at + 1, key)) {
		const char *rest = at + length;
		size_t gap = strspn(rest, ": \t");
		uint64_t number;

		if (!gap || (at != text && !isspace((unsigned char)at[-1])))
			continue;
		if (!parse_u64(rest + gap, &number))
			return false;
		*value = number;
		return true;
	}
	return false;
}
