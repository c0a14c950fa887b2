// SPDX-License-Identifier: MIT
/* A puppet as a process. Its argument, if any, goes into its environment. */
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "selftests/group/puppet.h"

/* ThreadSanitizer would wait a second at the exit of every member, for its server's thread. */
const char *__tsan_default_options(void)
{
	return "atexit_sleep_ms=0";
}

int main(int argc, char **argv)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (argc > 1)
		putenv(argv[1]);
	/* Berth uses the HIP runtime that its process has loaded. */
	if (getenv("PUPPET_LOADS") && !dlopen(getenv("PUPPET_LOADS"), RTLD_NOW))
		return 1;
	return puppet_serve(STDIN_FILENO);
}
