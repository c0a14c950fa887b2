// SPDX-License-Identifier: MIT
/* confine COMMAND...: kills the command for any system call that standard input does not name. */
#include <seccomp.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
	char name[64];

	/* The names are those of all architectures, so some are unknown here. */
	while (filter && scanf("%63s", name) == 1)
		seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0);
	if (filter && argc > 1 && !seccomp_load(filter))
		execvp(argv[1], argv + 1);
	perror("confine");
	return 125;
}
