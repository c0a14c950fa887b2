// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <signal.h>

#include "selftests/lib/test.h"

uint64_t next_random(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

static sigjmp_buf fault_return;

static void on_fault(int sig)
{
	siglongjmp(fault_return, 1);
}

__attribute__((no_sanitize("address", "thread"))) bool cpu_faults(void *ptr, bool write)
{
	struct sigaction action = { .sa_handler = on_fault }, old_segv, old_bus;
	volatile char *byte = ptr;
	volatile bool faulted = true;

	sigaction(SIGSEGV, &action, &old_segv);
	sigaction(SIGBUS, &action, &old_bus);
	if (!sigsetjmp(fault_return, 1)) {
		char value = *byte;

		if (write)
			*byte = value;
		faulted = false;
	}
	sigaction(SIGSEGV, &old_segv, NULL);
	sigaction(SIGBUS, &old_bus, NULL);
	return faulted;
}
