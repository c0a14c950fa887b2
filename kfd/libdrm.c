// SPDX-License-Identifier: MIT
#include <dlfcn.h>

#include "kfd/libdrm.h"
#include "lib/base/error.h"

#define LIBRARY "libdrm_amdgpu.so.1"

struct libdrm kfd_drm;

static void *find(void *library, const char *name, const char **missing)
{
	void *symbol = dlsym(library, name);

	if (!symbol)
		*missing = name;
	return symbol;
}

#define FIND(name) kfd_drm.name = find(library, "amdgpu_" #name, &missing);

int kfd_libdrm_load(void)
{
	const char *missing = NULL;
	static void *library;

	if (!library)
		library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
	if (!library)
		return fail(-ENODEV, "AMD GPUs need libdrm: %s; install libdrm-amdgpu1", dlerror());
	LIBDRM_CALLS(FIND)
	if (missing)
		return fail(-ENODEV, LIBRARY " lacks %s; install libdrm 2.4.109 or later", missing);
	return 0;
}
