/* SPDX-License-Identifier: MIT */
/* Calling the HIP runtime that the process has loaded. Its package has no headers. */
#ifndef SELFTESTS_HIP_HIP_H
#define SELFTESTS_HIP_HIP_H

#include <limits.h>

#include "selftests/cuda/common.h"

#define HIP0 BERTH_HIP(0)
#define HIP1 BERTH_HIP(1)

struct hip_pointer {
	int type, device;
	void *device_ptr, *host_ptr;
	int managed;
	unsigned int flags;
};

#define HIP_MEMORY_HOST 1
#define HIP_MEMORY_DEVICE 2

/* Those that have a twin in CUDA's driver go by the twin's name. */
static struct {
	DRIVER_CALLS(CALL_MEMBER)
	int (*SetDevice)(int);
	int (*Malloc)(void **, size_t);
	int (*GetLastError)(void);
	int (*PointerGetAttributes)(struct hip_pointer *, const void *);
	int (*MemcpyDtoH)(void *, const void *, size_t);
} hip;

#define HIP_FIND(name, version, suffix, twin, ...) *(void **)&hip.name = dlsym(library, "hip" twin);

static inline bool hip_open(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);

	if (!library)
		return false;
	DRIVER_CALLS(HIP_FIND)
	HIP_FIND(SetDevice, , , "SetDevice", )
	HIP_FIND(Malloc, , , "Malloc", )
	HIP_FIND(GetLastError, , , "GetLastError", )
	HIP_FIND(PointerGetAttributes, , , "PointerGetAttributes", )
	HIP_FIND(MemcpyDtoH, , , "MemcpyDtoH", )
	return true;
}

/* AMD's own runtime, from the optional clients. */
static inline bool hip_open_real(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/rocm/lib/libamdhip64.so.6", getenv("BERTH_CLIENTS") ?: "");
	return hip_open(path);
}

#define REQUIRE_REAL_HIP()                                                                              \
	do {                                                                                            \
		if (!hip_open_real())                                                                   \
			SKIP(return,                                                                    \
				   "no HIP runtime; scripts/check --full installs it with micromamba"); \
	} while (0)

#endif
