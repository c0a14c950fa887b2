// SPDX-License-Identifier: MIT
/* A library that is linked with the newer driver, and whose imports are read-only. */
#include <dlfcn.h>

#include "selftests/preload/newer.h"

CUresult importer_fill(CUdeviceptr ptr, size_t size)
{
	return FILL_WITH_55(cuFillSum, ptr, size);
}

int importer_marker;

/* Nothing that comes after this library has the marker, though the library itself does. */
int importer_is_last(void)
{
	return dlsym(RTLD_DEFAULT, "importer_marker") && !dlsym(RTLD_NEXT, "importer_marker");
}
