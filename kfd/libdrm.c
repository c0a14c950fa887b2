// SPDX-License-Identifier: MIT
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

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

static int match_library(struct dl_phdr_info *object, size_t size __maybe_unused, void *path)
{
	if (!strstr(basename(object->dlpi_name), "drm_amdgpu"))
		return 0;
	snprintf(path, PATH_MAX, "%s", object->dlpi_name);
	return 1;
}

/* Wheels of ROCm bring a copy under another name, and only that copy has ROCr's render files. */
static void *open_library(void)
{
	char path[PATH_MAX] = LIBRARY;

	dl_iterate_phdr(match_library, path);
	return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

#define FIND(name) kfd_drm.name = find(library, "amdgpu_" #name, &missing);

int kfd_libdrm_load(void)
{
	const char *missing = NULL;
	static void *library;

	if (!library)
		library = open_library();
	if (!library)
		return fail(-ENODEV, "AMD GPUs need libdrm: %s; install libdrm-amdgpu1", dlerror());
	LIBDRM_CALLS(FIND)
	if (missing)
		return fail(-ENODEV, LIBRARY " lacks %s; install libdrm 2.4.109 or later", missing);
	return 0;
}
