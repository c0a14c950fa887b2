// SPDX-License-Identifier: MIT
/*
 * A HIP runtime on top of the CUDA model, with the faults that are reported of HIP:
 *
 * - An unmap over several mappings succeeds, but the range can never be freed
 *   (ROCR-Runtime#285).
 * - hipMemSetAccess adds up the range's mappings from its first, wherever the
 *   pointer is, and wants the size among the sums (rocm-systems#2516, #6977).
 * - Alignment is ignored, and before 7.0 a map that fails says that it succeeded.
 * - From 7.1 an unmap leaves a CPU mapping that keeps the memory, and 6.4 never
 *   frees any (vmm.c).
 * - If HIP gave the CPU access, the unmap gives up the addresses for a moment
 *   (rocm-systems#2274). The model takes the worst, and refuses that unmap.
 * - Before 6.2 a buffer can have no handle type.
 * - An event goes on using the stream that recorded it, and a capture mishandles
 *   some forks and joins (stream.c and capture.c).
 * - An error stays the thread's last until it is fetched.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "lib/base/list.h"
#include "models/cuda/api.h"
#include "models/cuda/family.h"

ALL_CALLS(CALL_PROTOTYPE)

#define HIP_ATTRIBUTE_IS_LARGE_BAR 10011

struct extent {
	struct list link;
	CUdeviceptr start;
	size_t size;
	bool cpu_granted; /* by hipMemSetAccess */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DEFINE_LIST(ranges);
static DEFINE_LIST(mappings); /* by address */
static CUcontext contexts[MODEL_MAX_GPUS];
static __thread int current_device;
static __thread CUresult last_error;
static __thread int exported_fd = -1; /* by the thread's last call */

/* HIP starts on any call, and each thread has a device. */
static CUresult begin(void)
{
	CUcontext context = load_acquire(&contexts[current_device]);
	CUresult result = CUDA_SUCCESS;

	exported_fd = -1;
	if (!context)
		result = cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, current_device);
	if (result)
		return result;
	store_release(&contexts[current_device], context);
	return cuCtxPushCurrent_v2(context);
}

static CUresult end(CUresult result)
{
	cuCtxPopCurrent_v2(NULL);
	return result;
}

static CUresult note(CUresult result)
{
	if (result && result != CUDA_ERROR_NOT_READY)
		last_error = result;
	return result;
}

/* Defines hipNAME as @expression, with the thread's device current. */
#define HIP(name, expression, ...)                       \
	MODEL_EXPORT CUresult hip##name(__VA_ARGS__);    \
	CUresult hip##name(__VA_ARGS__)                  \
	{                                                \
		return note(begin() ?: end(expression)); \
	}

/* The same for one that only touches the thread's own state. */
#define HIP_LOCAL(name, ...)                          \
	MODEL_EXPORT CUresult hip##name(__VA_ARGS__); \
	CUresult hip##name(__VA_ARGS__)

HIP_LOCAL(PeekAtLastError, void)
{
	return last_error;
}

HIP_LOCAL(GetLastError, void)
{
	CUresult result = last_error;

	last_error = CUDA_SUCCESS;
	return result;
}

HIP_LOCAL(GetDevice, int *device)
{
	*device = current_device;
	return CUDA_SUCCESS;
}

HIP_LOCAL(SetDevice, int device)
{
	unsigned int flags;
	int active;
	CUresult result = cuDevicePrimaryCtxGetState(device, &flags, &active);

	if (result == CUDA_ERROR_NOT_INITIALIZED)
		result = cuInit(0) ?: cuDevicePrimaryCtxGetState(device, &flags, &active);
	if (!result)
		current_device = device;
	return note(result);
}

HIP_LOCAL(RuntimeGetVersion, int *version)
{
	int posed = berth_model_hip_version();

	*version = posed / 1000 * 10000000 + posed % 1000 / 10 * 100000;
	return CUDA_SUCCESS;
}

HIP_LOCAL(DrvGetErrorName, CUresult error, const char **name)
{
	return cuGetErrorName(error, name);
}

HIP_LOCAL(ThreadExchangeStreamCaptureMode, CUstreamCaptureMode *mode)
{
	return note(cuThreadExchangeStreamCaptureMode(mode));
}

static CUresult attribute(int *value, int number, CUdevice device)
{
	static const CUdevice_attribute twins[] = {
		[9] = CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
		[16] = CU_DEVICE_ATTRIBUTE_INTEGRATED,
		[24] = CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
		[59] = CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
		[60] = CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
		[89] = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
	};

	if (number == HIP_ATTRIBUTE_IS_LARGE_BAR) {
		*value = berth_model_hip_large_bar();
		return CUDA_SUCCESS;
	}
	return cuDeviceGetAttribute(value, (size_t)number < ARRAY_SIZE(twins) ? twins[number] : 0,
				    device);
}

/* Under the lock. */
static struct extent *find(struct list *extents, CUdeviceptr ptr)
{
	struct extent *extent;

	list_for_each_entry(extent, extents, link) {
		if (ptr - extent->start < extent->size)
			return extent;
	}
	return NULL;
}

static void remember(struct list *extents, CUdeviceptr start, size_t size)
{
	struct extent *new = malloc(sizeof(*new)), *next;

	if (!new)
		abort();
	*new = (struct extent){ .start = start, .size = size };
	list_for_each_entry(next, extents, link) {
		if (next->start > start)
			break;
	}
	list_add_tail(&new->link, next ? &next->link : extents);
}

static void forget(struct extent *extent)
{
	list_del(&extent->link);
	free(extent);
}

static CUresult reserve(CUdeviceptr *ptr, size_t size, CUdeviceptr hint, unsigned long long flags)
{
	CUresult result = cuMemAddressReserve(ptr, size, 0, hint, flags);

	if (!result)
		remember(&ranges, *ptr, size);
	return result;
}

static CUresult unreserve(CUdeviceptr ptr, size_t size)
{
	CUresult result = cuMemAddressFree(ptr, size);

	if (!result)
		forget(find(&ranges, ptr));
	return result;
}

static CUresult map(CUdeviceptr ptr, size_t size, size_t offset,
		    CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	CUresult result = cuMemMap(ptr, size, offset, handle, flags);

	if (!result)
		remember(&mappings, ptr, size);
	return berth_model_hip_version() < 7000 && !offset ? CUDA_SUCCESS : result;
}

static CUresult unmap(CUdeviceptr ptr, size_t size)
{
	struct extent *mapping = find(&mappings, ptr);
	CUresult result;

	if (!mapping)
		return CUDA_ERROR_INVALID_VALUE;
	if (size != mapping->size)
		return CUDA_SUCCESS;
	if (mapping->cpu_granted)
		return CUDA_ERROR_UNKNOWN;
	result = cuMemUnmap(ptr, size);
	if (!result)
		forget(mapping);
	return result;
}

static CUresult set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *descs, size_t count)
{
	const struct extent *range = find(&ranges, ptr);
	struct extent *mapping;
	CUresult result;
	size_t sum = 0;

	list_for_each_entry(mapping, &mappings, link) {
		if (range && mapping->start - range->start < range->size && sum < size)
			sum += mapping->size;
	}
	result = sum == size ? cuMemSetAccess(ptr, size, descs, count) : CUDA_ERROR_INVALID_VALUE;
	mapping = result ? NULL : find(&mappings, ptr);
	for (size_t i = 0; mapping && i < count; i++)
		mapping->cpu_granted |= descs[i].location.type == CU_MEM_LOCATION_TYPE_HOST;
	return result;
}

static CUresult create(CUmemGenericAllocationHandle *handle, size_t size,
		       const CUmemAllocationProp *prop, unsigned long long flags)
{
	if (prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	if (prop->requestedHandleTypes && berth_model_hip_version() < 6020)
		return CUDA_ERROR_NOT_SUPPORTED;
	return cuMemCreate(handle, size, prop, flags);
}

static CUresult export(void *fd, CUmemGenericAllocationHandle handle,
		       CUmemAllocationHandleType type, unsigned long long flags)
{
	CUresult result = cuMemExportToShareableHandle(fd, handle, type, flags);

	exported_fd = result ? -1 : *(int *)fd;
	return result;
}

/*
 * A real export is a dma-buf, which the CPU can map. The model's holds no bytes. So if a thread
 * maps what it has just exported at a fixed address, it gets the model's view of the mapping there.
 * ThreadSanitizer calls this while it starts, before instrumented code can run.
 */
__attribute__((no_sanitize("thread"))) MODEL_EXPORT void *mmap(void *addr, size_t size, int prot,
							       int flags, int fd, off_t offset)
{
	static void *(*next)(void *, size_t, int, int, int, off_t);
	CUmemAccessDesc desc = { { CU_MEM_LOCATION_TYPE_HOST, 0 },
				 CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

	if (fd < 0 || fd != exported_fd || !(flags & MAP_FIXED) || !berth_model_hip_large_bar()) {
		if (!load_relaxed(&next))
			store_relaxed(&next, dlsym(RTLD_NEXT, "mmap"));
		return load_relaxed(&next)(addr, size, prot, flags, fd, offset);
	}
	if (!(begin() ?: end(cuMemSetAccess((uintptr_t)addr, size, &desc, 1))))
		return addr;
	errno = ENOMEM;
	return MAP_FAILED;
}

static CUresult unlock(CUresult result)
{
	pthread_mutex_unlock(&lock);
	return result;
}

#define LOCKED(expression) (pthread_mutex_lock(&lock), unlock(expression))

static CUresult stream_device(CUstream stream, CUdevice *device)
{
	CUcontext context;

	return cuStreamGetCtx(stream, &context) ?: cuCtxGetDevice_v2(device, context);
}

static CUresult stream_destroy(CUstream stream)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	cuThreadExchangeStreamCaptureMode(&mode);
	cuStreamSynchronize(stream);
	cuThreadExchangeStreamCaptureMode(&mode);
	return cuStreamDestroy_v2(stream);
}

static void *shareable_fd(void *argument)
{
	return berth_model_hip_version() < 7010 ? (void *)(intptr_t) * (int *)argument : argument;
}

/* clang-format off */
HIP(Init, flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS, unsigned int flags)
HIP(GetDeviceCount, cuDeviceGetCount(count), int *count)
HIP(DeviceGet, cuDeviceGet(device, index), CUdevice *device, int index)
HIP(DeviceGetAttribute, attribute(value, number, device), int *value, int number, CUdevice device)
HIP(DeviceGetName, cuDeviceGetName(text, size, device), char *text, int size, CUdevice device)
HIP(DeviceGetUuid, cuDeviceGetUuid_v2(uuid, device), CUuuid *uuid, CUdevice device)
HIP(DeviceGetPCIBusId, cuDeviceGetPCIBusId(text, size, device),
    char *text, int size, CUdevice device)
HIP(DeviceTotalMem, cuDeviceTotalMem_v2(bytes, device), size_t *bytes, CUdevice device)
HIP(DeviceCanAccessPeer, cuDeviceCanAccessPeer(can, device, peer),
    int *can, CUdevice device, CUdevice peer)
HIP(DeviceSynchronize, cuCtxSynchronize(), void)
HIP(MemGetInfo, cuMemGetInfo_v2(unused, total), size_t *unused, size_t *total)

HIP(MemAddressReserve, LOCKED(reserve(ptr, size, hint, flags)), CUdeviceptr *ptr, size_t size,
    size_t align __maybe_unused, CUdeviceptr hint, unsigned long long flags)
HIP(MemAddressFree, LOCKED(unreserve(ptr, size)), CUdeviceptr ptr, size_t size)
HIP(MemGetAllocationGranularity, cuMemGetAllocationGranularity(size, prop, option),
    size_t *size, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags option)
HIP(MemCreate, create(handle, size, prop, flags),
    CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
    unsigned long long flags)
HIP(MemRelease, cuMemRelease(handle), CUmemGenericAllocationHandle handle)
HIP(MemMap, LOCKED(map(ptr, size, offset, handle, flags)), CUdeviceptr ptr, size_t size,
    size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags)
HIP(MemUnmap, LOCKED(unmap(ptr, size)), CUdeviceptr ptr, size_t size)
HIP(MemSetAccess, LOCKED(set_access(ptr, size, descs, count)),
    CUdeviceptr ptr, size_t size, const CUmemAccessDesc *descs, size_t count)
HIP(MemGetAccess, cuMemGetAccess(flags, location, ptr),
    unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
HIP(MemExportToShareableHandle, export(fd, handle, type, flags), void *fd,
    CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags)
HIP(MemImportFromShareableHandle, cuMemImportFromShareableHandle(handle, shareable_fd(fd), type),
    CUmemGenericAllocationHandle *handle, void *fd, CUmemAllocationHandleType type)
HIP(MemGetAllocationPropertiesFromHandle, cuMemGetAllocationPropertiesFromHandle(prop, handle),
    CUmemAllocationProp *prop, CUmemGenericAllocationHandle handle)

HIP(MallocManaged, cuMemAllocManaged(ptr, size, flags),
    CUdeviceptr *ptr, size_t size, unsigned int flags)
HIP(Free, cuMemFree_v2(ptr), CUdeviceptr ptr)
HIP(MemPrefetchAsync, cuMemPrefetchAsync(ptr, size, device, stream),
    CUdeviceptr ptr, size_t size, CUdevice device, CUstream stream)
HIP(MemAdvise, cuMemAdvise(ptr, size, advice, device),
    CUdeviceptr ptr, size_t size, CUmem_advise advice, CUdevice device)
HIP(HostRegister, cuMemHostRegister_v2(host, size, flags),
    void *host, size_t size, unsigned int flags)
HIP(HostUnregister, cuMemHostUnregister(host), void *host)
HIP(HostGetDevicePointer, cuMemHostGetDevicePointer_v2(ptr, host, flags),
    CUdeviceptr *ptr, void *host, unsigned int flags)
HIP(MemcpyAsync, cuMemcpyAsync(dst, src, size, stream),
    CUdeviceptr dst, CUdeviceptr src, size_t size, int kind __maybe_unused, CUstream stream)
HIP(MemsetD8Async, cuMemsetD8Async(dst, byte, size, stream),
    CUdeviceptr dst, unsigned char byte, size_t size, CUstream stream)

HIP(StreamCreateWithFlags, cuStreamCreate(stream, flags), CUstream *stream, unsigned int flags)
HIP(StreamCreateWithPriority, cuStreamCreateWithPriority(stream, flags, priority),
    CUstream *stream, unsigned int flags, int priority)
HIP(StreamDestroy, stream_destroy(stream), CUstream stream)
HIP(StreamSynchronize, cuStreamSynchronize(stream), CUstream stream)
HIP(StreamWaitEvent, cuStreamWaitEvent(stream, event, flags),
    CUstream stream, CUevent event, unsigned int flags)
HIP(StreamGetDevice, stream_device(stream, device), CUstream stream, CUdevice *device)
HIP(StreamGetCaptureInfo, cuStreamGetCaptureInfo(stream, status, id),
    CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
HIP(StreamIsCapturing, cuStreamIsCapturing(stream, status),
    CUstream stream, CUstreamCaptureStatus *status)
HIP(EventCreateWithFlags, cuEventCreate(event, flags), CUevent *event, unsigned int flags)
HIP(EventDestroy, cuEventDestroy_v2(event), CUevent event)
HIP(EventRecord, cuEventRecord(event, stream), CUevent event, CUstream stream)
HIP(EventQuery, cuEventQuery(event), CUevent event)
HIP(EventSynchronize, cuEventSynchronize(event), CUevent event)
/* clang-format on */
