// SPDX-License-Identifier: MIT
/* The CPU's form of a registration: the program's own pages, locked in RAM. */
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base/error.h"
#include "numa/mlock.h"

int host_register(const struct memory_spec *spec __maybe_unused, void *addr, size_t size,
		  unsigned int flags __maybe_unused, struct registration **result)
{
	struct registration *registration = malloc(sizeof(*registration));
	int ret;

	if (!registration)
		return fail_no_metadata();
	if (mlock(addr, size)) {
		ret = fail(-ENOMEM, "cannot lock %s in memory: %s; raise \"ulimit -l\"",
			   size_text(size).s, errno_text(errno).s);
		munlock(addr, size);
		free(registration);
		return ret;
	}
	*registration = (struct registration){ &host_backend, addr, size, .device_addr = addr };
	*result = registration;
	return 0;
}

/* munlock() fails where the memory is already unmapped, which has unlocked it too. */
int host_unregister(struct registration *registration)
{
	munlock(registration->addr, registration->size);
	free(registration);
	return 0;
}
