// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "kfd/cpu.h"
#include "lib/base/addresses.h"
#include "lib/base/error.h"

static int protection(enum berth_access access)
{
	return access == BERTH_ACCESS_READ ? PROT_READ : PROT_READ | PROT_WRITE;
}

static int fail_mapping(void *addr, size_t size)
{
	int err = errno ? -errno : -EIO;

	return fail(err, "cannot give the CPU access to %s at %p: %s; %s", size_text(size).s, addr,
		    errno_text(err).s,
		    err == -ENOMEM ? "raise vm.max_map_count" : "use berth_copy() instead");
}

int kfd_cpu_map_file(struct nofork *nofork, void *addr, size_t size, int fd, uint64_t offset,
		     enum berth_access access)
{
	struct saved_error cause;
	int ret;

	if (mmap(addr, size, protection(access), MAP_SHARED | MAP_FIXED, fd, offset) == MAP_FAILED)
		ret = fail_mapping(addr, size);
	else
		ret = kfd_nofork_add(nofork, addr, size);
	if (ret) {
		/* A MAP_FIXED that the driver refuses has already dropped what was there. */
		error_save(&cause);
		addresses_reset(addr, size);
		error_restore(&cause);
	}
	return ret;
}

int kfd_cpu_map_set(struct cpu_map *map, void *addr, size_t size, int fd, uint64_t offset,
		    enum berth_access access)
{
	int ret;

	if (access == map->access)
		return 0;
	if (access == BERTH_ACCESS_NONE) {
		/* Not mprotect(): any mapping at all keeps the buffer from the driver. */
		ret = addresses_reset(addr, size);
		if (!ret)
			kfd_nofork_del(&map->nofork);
	} else if (map->access == BERTH_ACCESS_NONE) {
		ret = kfd_cpu_map_file(&map->nofork, addr, size, fd, offset, access);
	} else {
		ret = mprotect(addr, size, protection(access)) ? fail_mapping(addr, size) : 0;
	}
	if (!ret)
		map->access = access;
	return ret;
}
