// SPDX-License-Identifier: MIT
/* NVIDIA's driver: its symbols and its contexts. */
#include <dlfcn.h>
#include <string.h>

#include "cuda/driver.h"

#define OLDEST_VERSION 11080
#define HOST_NUMA_VERSION 12020

#define CUDA_SYMBOL(name, version, ...) { "cu" #name, version, offsetof(struct calls, name) },
#define LATER_SYMBOL(name, version, suffix, ...) \
	{ "cu" #name, version, offsetof(struct calls, name##suffix) },

static const struct {
	const char *name;
	int version;
	size_t offset;
} symbols[] = { DRIVER_CALLS(CUDA_SYMBOL) LATER_DRIVER_CALLS(LATER_SYMBOL) };

static int check_version(struct driver *driver, void *library)
{
	CUresult (*get_version)(int *) = dlsym(library, "cuDriverGetVersion");
	CUresult result = get_version ? get_version(&driver->version) : CUDA_ERROR_STUB_LIBRARY;

	if (result == CUDA_ERROR_STUB_LIBRARY)
		return fail(
			-ENODEV,
			"libcuda.so.1 is a stub library, not a driver; take the toolkit's stubs folder out of LD_LIBRARY_PATH");
	if (result)
		return fail(-ENODEV,
			    "libcuda.so.1 does not tell its version: error %u; reinstall it",
			    result);
	if (driver->version < OLDEST_VERSION)
		return fail(-ENODEV, "the driver supports CUDA %d.%d; update it to 11.8 or later",
			    driver->version / 1000, driver->version % 1000 / 10);
	return 0;
}

/* Calls that are newer than the driver stay NULL. */
static int find_symbols(struct driver *driver, void *library)
{
	struct {
		GET_PROC_ADDRESS(CALL_MEMBER)
	} root = { dlsym(library, "cuGetProcAddress") };

	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		void *call = NULL;

		if (symbols[i].version > driver->version)
			continue;
		/* For a symbol that it lacks, the driver reports success and gives NULL. */
		if (!root.GetProcAddress ||
		    root.GetProcAddress(symbols[i].name, &call, symbols[i].version,
					CU_GET_PROC_ADDRESS_LEGACY_STREAM) ||
		    !call)
			return fail(-ENODEV, "libcuda.so.1 lacks %s of version %d; reinstall it",
				    symbols[i].name, symbols[i].version);
		memcpy((char *)&driver->calls + symbols[i].offset, &call, sizeof(call));
	}
	return 0;
}

static int cuda_load(struct driver *driver)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	int ret;

	if (!library)
		return fail(-ENOENT, "no CUDA driver (%s); install NVIDIA's driver", dlerror());
	ret = check_version(driver, library);
	return ret ? ret : find_symbols(driver, library);
}

static int cuda_inspect(struct gpu_device *gpu)
{
	int ret = gpu_ask(gpu, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, &gpu->near);

	if (ret == -EOPNOTSUPP) {
		gpu->near = -1;
		ret = 0;
	}
	gpu->has_vmm =
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, false, &ret);
	gpu->has_fd = gpu_has(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
			      false, &ret);
	gpu->has_rdma = gpu_has(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
				false, &ret);
	gpu->has_fabric =
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, false, &ret);
	gpu->has_registration =
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, false, &ret);
	gpu->has_managed = gpu_has(gpu, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, false, &ret);
	gpu->has_prefetch =
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, false, &ret);
	gpu->uses_host_pointer = gpu_has(
		gpu, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, false, &ret);
	/* Drivers had this feature before its attribute, so an unknown attribute means yes. */
	gpu->has_host_numa =
		gpu->has_vmm && gpu->driver->version >= HOST_NUMA_VERSION &&
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
			true, &ret);
	return ret;
}

/* Call it before the push. A context stays current after another thread has destroyed it. */
static CUcontext callers_context(const struct scope *scope, CUcontext primary)
{
	CUcontext context;
	CUdevice device;

	if (scope->calls->CtxGetCurrent(&context) || !context || context == primary ||
	    scope->calls->CtxGetDevice(&device))
		return NULL;
	return device == scope->gpu->device ? context : NULL;
}

static int cuda_push(struct scope *scope)
{
	struct gpu_device *gpu = scope->gpu;
	CUcontext context = load_acquire(&gpu->context);

	/* Threads that race retain the same context, which is never released. */
	if (!context) {
		int ret = gpu_try(gpu, scope->calls->DevicePrimaryCtxRetain(&context, gpu->device),
				  "create its primary context");

		if (ret)
			return ret;
		store_release(&gpu->context, context);
	}
	scope->callers = callers_context(scope, context);
	return gpu_try(gpu, scope->calls->CtxPushCurrent(context), "make its context current");
}

static void cuda_pop(struct scope *scope)
{
	CUcontext context;

	scope->calls->CtxPopCurrent(&context);
}

static int cuda_stream_device(const struct scope *scope, CUstream stream, CUdevice *device,
			      CUcontext *context)
{
	CUresult result = stream_context(scope->calls, stream, context);

	if (!result)
		result = context_device(scope, *context, device);
	return gpu_try(scope->gpu, result, "find the GPU of stream %p", (void *)stream);
}

/* The handle cannot be the id: a new stream may get it while the old one's work still runs. */
static int cuda_stream_id(const struct scope *scope, CUstream stream, uint64_t *id)
{
	unsigned long long number;
	int ret;

	*id = 0;
	if (!scope->calls->StreamGetId)
		return 0;
	ret = gpu_try(scope->gpu, scope->calls->StreamGetId(stream, &number), "identify stream %p",
		      (void *)stream);
	if (!ret)
		*id = cuda_id_of(number);
	return ret;
}

static CUresult cuda_import(const struct driver *driver, int fd,
			    CUmemGenericAllocationHandle *handle)
{
	return driver->calls.MemImportFromShareableHandle(handle, (void *)(uintptr_t)fd,
							  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

struct gpu_vendor cuda_vendor = {
	.name = "CUDA",
	.visible_devices = "CUDA_VISIBLE_DEVICES",
	.kind = BERTH_KIND_CUDA,
	.backend = &cuda_backend,
	.load = cuda_load,
	.inspect = cuda_inspect,
	.attribute = gpu_ask,
	.push = cuda_push,
	.pop = cuda_pop,
	.stream_device = cuda_stream_device,
	.stream_id = cuda_stream_id,
	.import = cuda_import,
	.has_rdma_flag = true,
	.joins_empty_streams = true,
};
