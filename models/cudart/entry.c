// SPDX-License-Identifier: MIT
/* Loading the driver, versions, and each thread's last error. */
#include <dlfcn.h>
#include <pthread.h>

#include "models/control.h"
#include "models/cudart/runtime.h"

#define ERROR_INSUFFICIENT_DRIVER 35

struct driver_calls driver;

static pthread_once_t load_once = PTHREAD_ONCE_INIT, start_once = PTHREAD_ONCE_INIT;
static CUresult start_result;
static __thread CUresult last_error;
static const struct model_control *control;

/* A call that is newer than the driver stays NULL. */
#define LOAD(name, version, suffix, ...) \
	look_up("cu" #name, (void **)&driver.name##suffix, version, 0, &status);

/*
 * NVIDIA's runtime asks the loader for one function of the driver, asks that for itself, and finds
 * all others by name, version and flag. A program that intercepts the driver must follow all that.
 */
static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	__typeof__(&cuGetProcAddress_v2) look_up =
		library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
	CUdriverProcAddressQueryResult status;
	void *again = NULL;

	if (!look_up)
		return;
	look_up("cuGetProcAddress", &again, 12000, 0, &status);
	if (again)
		look_up = again;
	ALL_CALLS(LOAD)
	control = dlsym(library, "berth_model_cuda");
}

void kernels_may_touch(const void *ptr, size_t size)
{
	if (control)
		control->may_touch(ptr, size);
}

static bool driver_loads(void)
{
	pthread_once(&load_once, load);
	return driver.Init;
}

static void start(void)
{
	int version = 0;

	start_result = driver_loads() ? driver.DriverGetVersion(&version) : CUDA_SUCCESS;
	if (!start_result)
		start_result = version < 12000 ? ERROR_INSUFFICIENT_DRIVER : driver.Init(0);
}

CUresult runtime_start(void)
{
	pthread_once(&start_once, start);
	return start_result;
}

CUresult note(CUresult result)
{
	if (result && result != CUDA_ERROR_NOT_READY)
		last_error = result;
	return result;
}

RUNTIME(PeekAtLastError, void)
{
	return last_error;
}

RUNTIME(GetLastError, void)
{
	CUresult result = last_error;

	last_error = CUDA_SUCCESS;
	return result;
}

/* The name is the driver's for the same number, where the runtime has one of its own. */
EXPORTED(const char *, cudaGetErrorName, CUresult error)
{
	const char *name;

	if (error == ERROR_INSUFFICIENT_DRIVER)
		return "cudaErrorInsufficientDriver";
	return driver_loads() && !driver.GetErrorName(error, &name) ? name : "cudaErrorUnknown";
}

EXPORTED(const char *, cudaGetErrorString, CUresult error)
{
	const char *text;

	if (error == ERROR_INSUFFICIENT_DRIVER)
		return "the driver is too old for a CUDA 12 runtime";
	return driver_loads() && !driver.GetErrorString(error, &text) ? text : "unknown error";
}

RUNTIME(DriverGetVersion, int *version)
{
	*version = 0;
	return note(driver_loads() ? driver.DriverGetVersion(version) : CUDA_SUCCESS);
}

RUNTIME(RuntimeGetVersion, int *version)
{
	*version = RUNTIME_VERSION;
	return CUDA_SUCCESS;
}

RUNTIME(GetDriverEntryPointByVersion, const char *name, void **function, unsigned int version,
	unsigned long long flags, CUdriverProcAddressQueryResult *status)
{
	return WITH_DRIVER(driver.GetProcAddress_v2(name, function, version, flags, status));
}

RUNTIME(GetDriverEntryPoint, const char *name, void **function, unsigned long long flags,
	CUdriverProcAddressQueryResult *status)
{
	int version;

	return cudaDriverGetVersion(&version) ?:
						cudaGetDriverEntryPointByVersion(
							name, function, min_size(version, RUNTIME_VERSION), flags, status);
}
