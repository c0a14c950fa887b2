// SPDX-License-Identifier: MIT
#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>

#include "selftests/sleep/unmappable.h"

void *unmappable;

void *mmap(void *addr, size_t size, int rights, int flags, int fd, off_t offset)
{
	if (addr && addr == unmappable) {
		errno = ENOMEM;
		return MAP_FAILED;
	}
	return ((typeof(&mmap))dlsym(RTLD_NEXT, "mmap"))(addr, size, rights, flags, fd, offset);
}
