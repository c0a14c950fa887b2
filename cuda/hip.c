// SPDX-License-Identifier: MIT
/*
 * AMD's HIP runtime in the CUDA driver's place.
 *
 * Only a runtime that the process has loaded will do. Frameworks bring their
 * own copy, and one copy does not recognise the pointers of another.
 */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "cuda/memory.h"
#include "lib/base/addresses.h"

#define HIP_VERSION(major, minor) ((major)*10000000 + (minor)*100000)
#define HIP_MEMCPY_DEFAULT 4
#define HIP_ATTRIBUTE_IS_LARGE_BAR 10011
/* What hipRuntimeGetVersion gives in ROCm 6.4.2. */
#define HIP_6_4_2 (HIP_VERSION(6, 4) + 43484)

#define HIP_SYMBOL(name, version, suffix, hip, ...) { "hip" hip, offsetof(struct calls, name) },

static const struct {
	const char *name;
	size_t offset;
} symbols[] = { DRIVER_CALLS(HIP_SYMBOL) };

/*
 * Calls that have no twin in CUDA's driver, and those that a wrapper below stands in for. Threads
 * that race to start store the same values.
 */
static struct {
	CUresult (*SetDevice)(int);
	CUresult (*GetLastError)(void);
	CUresult (*PeekAtLastError)(void);
	CUresult (*StreamGetDevice)(CUstream, CUdevice *);
	CUresult (*MemcpyAsync)(CUdeviceptr, CUdeviceptr, size_t, int, CUstream);
	CUresult (*MemSetAccess)(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t);
	CUresult (*MemAddressReserve)(CUdeviceptr *, size_t, size_t, CUdeviceptr,
				      unsigned long long);
	CUresult (*MemAddressFree)(CUdeviceptr, size_t);
} own;

#define own_call(name) load_relaxed(&own.name)

static int match_runtime(struct dl_phdr_info *object, size_t size __maybe_unused, void *path)
{
	const char *slash = strrchr(object->dlpi_name, '/');

	/* A wheel may rename its copy to libamdhip64-HASH.so. */
	if (strncmp(slash ? slash + 1 : object->dlpi_name, "libamdhip64", strlen("libamdhip64")))
		return 0;
	snprintf(path, PATH_MAX, "%s", object->dlpi_name);
	return 1;
}

static void *find(void *library, const char *name, int *ret)
{
	void *call = dlsym(library, name);

	if (!call && !*ret)
		*ret = fail(-ENODEV, "the HIP runtime lacks %s; use ROCm 6.2 or later", name);
	return call;
}

static CUresult hip_memcpy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return own_call(MemcpyAsync)(dst, src, size, HIP_MEMCPY_DEFAULT, stream);
}

/* Asking again for the same access is harmless, so a failed flush may be reported as a refusal. */
static CUresult hip_set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *descs,
			       size_t count)
{
	CUresult result = own_call(MemSetAccess)(ptr, size, descs, count);

	for (size_t i = 0; i < count && !result; i++)
		if (descs[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
		    !amdgpu_flush(descs[i].location.id))
			result = CUDA_ERROR_OUT_OF_MEMORY;
	return result;
}

/*
 * ROCr 6.3 reserves addresses as writable host pages. The CPU would reach those instead of the
 * block, with no fault, so they are replaced by addresses that do fault.
 */
static CUresult hip_reserve(CUdeviceptr *ptr, size_t size, size_t align, CUdeviceptr hint,
			    unsigned long long flags)
{
	CUresult result = own_call(MemAddressReserve)(ptr, size, align, hint, flags);

	if (result || !addresses_reset((void *)(uintptr_t)*ptr, size))
		return result;
	own_call(MemAddressFree)(*ptr, size);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static int find_symbols(struct driver *driver, void *library)
{
	int ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		void *call = NULL;

		if (strcmp(symbols[i].name, "hip"))
			call = find(library, symbols[i].name, &ret);
		memcpy((char *)&driver->calls + symbols[i].offset, &call, sizeof(call));
	}
	store_relaxed(&own.SetDevice, find(library, "hipSetDevice", &ret));
	store_relaxed(&own.GetLastError, find(library, "hipGetLastError", &ret));
	store_relaxed(&own.PeekAtLastError, find(library, "hipPeekAtLastError", &ret));
	store_relaxed(&own.StreamGetDevice, find(library, "hipStreamGetDevice", &ret));
	store_relaxed(&own.MemcpyAsync, find(library, "hipMemcpyAsync", &ret));
	store_relaxed(&own.MemSetAccess, driver->calls.MemSetAccess);
	store_relaxed(&own.MemAddressReserve, driver->calls.MemAddressReserve);
	store_relaxed(&own.MemAddressFree, driver->calls.MemAddressFree);
	driver->calls.MemcpyAsync = hip_memcpy;
	driver->calls.MemSetAccess = hip_set_access;
	driver->calls.MemAddressReserve = hip_reserve;
	return ret;
}

static void note_quirks(struct driver *driver)
{
	int version = driver->version;

	/* ROCm/hip#3781. Freeing the addresses does not help there. */
	driver->never_frees = version >= HIP_VERSION(6, 4) && version < HIP_6_4_2;
	/* The mapping came after 7.0 (rocm-systems#1216), and 7.2.4 lacks the fix (#4363). */
	driver->leaves_cpu_mapping = version >= HIP_VERSION(7, 1) && version < HIP_VERSION(8, 0);
	driver->checks_stream_handles = version < HIP_VERSION(7, 0);
	/* ihipMemcpyCommand() takes mapped memory for pinned host memory. */
	driver->copies_on_wrong_gpu = version < HIP_VERSION(7, 0);
}

static int hip_load(struct driver *driver)
{
	char path[PATH_MAX];
	void *library = NULL;
	CUresult result;
	int ret;

	if (dl_iterate_phdr(match_runtime, path))
		library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (!library)
		return fail(
			-ENOENT,
			"this process has not loaded libamdhip64; load it first (import torch, link it or preload it), or use amdN");
	ret = find_symbols(driver, library);
	if (ret)
		return ret;
	result = driver->calls.DriverGetVersion(&driver->version);
	if (result)
		return fail(-ENODEV, "the HIP runtime does not start: error %u; try rocminfo",
			    result);
	/* 6.1 cannot export a buffer, which view.c needs, and gives partitions one PCI address. */
	if (driver->version < HIP_VERSION(6, 2))
		return fail(-ENODEV, "the HIP runtime is version %d.%d; use ROCm 6.2 or later",
			    driver->version / HIP_VERSION(1, 0),
			    driver->version % HIP_VERSION(1, 0) / HIP_VERSION(0, 1));
	note_quirks(driver);
	return 0;
}

static int hip_attribute(const struct gpu_device *gpu, CUdevice_attribute attribute, int *value)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
		return gpu_ask(gpu, 9, value);
	case CU_DEVICE_ATTRIBUTE_INTEGRATED:
		/* HIP says so of every APU, even one whose memory the host never has. */
		*value = 0;
		return amdgpu_has_carve_out(gpu) ? 0 : gpu_ask(gpu, 16, value);
	case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
		return gpu_ask(gpu, 24, value);
	case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
		return gpu_ask(gpu, 59, value);
	case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
		return gpu_ask(gpu, 60, value);
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
		return gpu_ask(gpu, 89, value);
	}
	return -EOPNOTSUPP;
}

static int hip_inspect(struct gpu_device *gpu)
{
	int large_bar = 0;
	int ret = gpu_ask(gpu, HIP_ATTRIBUTE_IS_LARGE_BAR, &large_bar);

	if (ret == -EOPNOTSUPP)
		ret = 0;
	if (!ret)
		ret = amdgpu_inspect(gpu);
	gpu->has_large_bar = large_bar;
	gpu->has_vmm =
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, false, &ret);
	gpu->has_managed = gpu_has(gpu, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, false, &ret);
	gpu->has_prefetch =
		gpu_has(gpu, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, false, &ret);
	/* Each of its buffers is pinned and can be a dma-buf. */
	gpu->has_fd = gpu->has_vmm;
	gpu->has_rdma = gpu->has_vmm;
	gpu->has_registration = true;
	return ret;
}

/* Frameworks read the thread's last error after each launch, so ours must not stay there. */
static void forget_error(const struct scope *scope)
{
	if (!scope->had_error)
		own_call(GetLastError)();
}

/* HIP's own hipCtxPopCurrent does not bring the former device back. */
static int hip_push(struct scope *scope)
{
	CUresult result;
	int ret;

	scope->had_error = own_call(PeekAtLastError)();
	result = scope->calls->CtxGetDevice(&scope->device);
	if (!result && scope->device != scope->gpu->device)
		result = own_call(SetDevice)(scope->gpu->device);
	ret = gpu_try(scope->gpu, result, "make it the current device");
	if (ret)
		forget_error(scope);
	return ret;
}

static void hip_pop(struct scope *scope)
{
	if (scope->device != scope->gpu->device)
		own_call(SetDevice)(scope->device);
	forget_error(scope);
}

static int hip_stream_device(const struct scope *scope, CUstream stream, CUdevice *device,
			     CUcontext *context)
{
	*context = NULL;
	return gpu_try(scope->gpu, own_call(StreamGetDevice)(stream, device),
		       "find the GPU of stream %p", (void *)stream);
}

/* The handle can be the id: hipStreamDestroy finishes the work before a new stream can get it. */
static int hip_stream_id(const struct scope *scope __maybe_unused, CUstream stream, uint64_t *id)
{
	*id = stream == CU_STREAM_PER_THREAD ? 0 : (uintptr_t)stream;
	return 0;
}

static CUresult hip_import(const struct driver *driver, int fd,
			   CUmemGenericAllocationHandle *handle)
{
	void *argument = driver->version < HIP_VERSION(7, 1) ? (void *)&fd : (void *)(uintptr_t)fd;

	return driver->calls.MemImportFromShareableHandle(handle, argument,
							  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

struct gpu_vendor hip_vendor = {
	.name = "HIP",
	.visible_devices = "HIP_VISIBLE_DEVICES",
	.kind = BERTH_KIND_HIP,
	.backend = &hip_backend,
	.load = hip_load,
	.inspect = hip_inspect,
	.attribute = hip_attribute,
	.push = hip_push,
	.pop = hip_pop,
	.stream_device = hip_stream_device,
	.stream_id = hip_stream_id,
	.import = hip_import,
	.single_mappings = true,
	.silent_map = true,
	.always_writable = true,
	.confuses_reservations = true,
	.events_keep_stream = true,
};
