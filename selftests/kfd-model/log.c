// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "selftests/kfd-model/log.h"
#include "models/control.h"

static int log_fd = -1;

void log_start(void)
{
	char path[32];

	if (log_fd < 0)
		log_fd = memfd_create("log", MFD_CLOEXEC);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", log_fd);
	if (ftruncate(log_fd, 0) || (model_kfd() && model_kfd()->set("log", path)))
		abort();
}

const char *log_text(void)
{
	static char text[1 << 20];
	ssize_t length = pread(log_fd, text, sizeof(text), 0);

	if (length < 0 || length == sizeof(text))
		abort();
	text[length] = '\0';
	return text;
}

const char *log_find(const char *text, const char *prefix)
{
	while (text && strncmp(text, prefix, strlen(prefix))) {
		text = strchr(text, '\n');
		text += !!text;
	}
	return text ? text + strlen(prefix) : NULL;
}
