// SPDX-License-Identifier: MIT
/* refuse CALL COMMAND...: runs a command with one system call giving EPERM, as in a container. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "selftests/lib/test.h"

static const struct {
	const char *name;
	int number;
} calls[] = {
	{ "mbind", SYS_mbind },
	{ "set_mempolicy", SYS_set_mempolicy },
	{ "io_uring_setup", SYS_io_uring_setup },
};

int main(int argc, char **argv)
{
	errno = EINVAL;
	for (size_t i = 0; argc > 2 && i < ARRAY_SIZE(calls); i++)
		if (!strcmp(argv[1], calls[i].name) && !refuse_call(calls[i].number, -1, EPERM))
			execvp(argv[2], argv + 2);
	perror("refuse");
	return 125;
}
