// SPDX-License-Identifier: MIT
#include <dlfcn.h>
#include <errno.h>

#include "preload/cuda/driver.h"

struct real_driver driver;

/* The library stays loaded from then on, because the front keeps pointers into it. */
void *library_symbol(const char *soname, const char *name)
{
	void *library = dlopen(soname, RTLD_LAZY);

	return library ? load_relaxed(&shim)->real_dlsym(library, name) : NULL;
}

void *driver_symbol(const char *name)
{
	return library_symbol(library_of(name), name);
}

static CUresult unsupported(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

/* A driver that lacks one is too old for the library, which says so when the first pool is made. */
static void load_call(void *place, const char *name)
{
	void *none = NULL;

	__atomic_compare_exchange_n((void **)place, &none,
				    driver_symbol(name) ?: (void *)unsupported, false,
				    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

#define LOAD(name, suffix, ...) load_call(&driver.name, "cu" #name #suffix);

void driver_load(void)
{
	static bool loaded;

	if (load_acquire(&loaded))
		return;
	FRONT_CALLS(LOAD)
	store_release(&loaded, true);
}

CUstreamCaptureMode own_calls_begin(CUcontext context)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	driver.CtxPushCurrent(context);
	driver.ThreadExchangeStreamCaptureMode(&mode);
	return mode;
}

void own_calls_end(CUstreamCaptureMode mode)
{
	CUcontext context;

	driver.ThreadExchangeStreamCaptureMode(&mode);
	driver.CtxPopCurrent(&context);
}

CUresult result_of(int err)
{
	switch (err) {
	case 0:
		return CUDA_SUCCESS;
	case -ENOMEM:
	case -ENOSPC:
	case -EDEADLK:
		return CUDA_ERROR_OUT_OF_MEMORY;
	case -EINVAL:
		return CUDA_ERROR_INVALID_VALUE;
	default:
		return CUDA_ERROR_UNKNOWN;
	}
}
