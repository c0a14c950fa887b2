// SPDX-License-Identifier: MIT
/* Devices. A thread's device is that of its current context, which is a primary one. */
#include <pthread.h>
#include <string.h>

#include "models/cudart/runtime.h"

#define ERROR_PEER_ACCESS_UNSUPPORTED 217
#define ERROR_PEER_ACCESS_ALREADY_ENABLED 704

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[MODEL_MAX_GPUS];
static bool peer_enabled[MODEL_MAX_GPUS][MODEL_MAX_GPUS];

static CUresult set_device(int device)
{
	CUresult result = CUDA_SUCCESS;
	CUcontext context;

	if (device < 0 || device >= MODEL_MAX_GPUS)
		return CUDA_ERROR_INVALID_DEVICE;
	pthread_mutex_lock(&lock);
	if (!primaries[device])
		result = driver.DevicePrimaryCtxRetain(&primaries[device], device);
	context = primaries[device];
	pthread_mutex_unlock(&lock);
	return result ?: driver.CtxSetCurrent(context);
}

CUresult context_enter(void)
{
	CUcontext context = NULL;
	CUresult result = runtime_start() ?: driver.CtxGetCurrent(&context);

	return result || context ? result : set_device(0);
}

/* Asking makes no context: PyTorch takes care to leave none on a GPU that it does not use. */
static CUresult get_device(int *device)
{
	CUcontext context;
	CUresult result = driver.CtxGetCurrent(&context);

	*device = 0;
	return result || !context ? result : driver.CtxGetDevice(device);
}

RUNTIME(SetDevice, int device)
{
	return WITH_DRIVER(set_device(device));
}

RUNTIME(GetDevice, int *device)
{
	return WITH_DRIVER(get_device(device));
}

RUNTIME(GetDeviceCount, int *count)
{
	*count = 0;
	return WITH_DRIVER(driver.DeviceGetCount(count));
}

RUNTIME(DeviceGetAttribute, int *value, CUdevice_attribute attribute, int device)
{
	return WITH_DRIVER(driver.DeviceGetAttribute(value, attribute, device));
}

RUNTIME(DeviceGetPCIBusId, char *text, int size, int device)
{
	return WITH_DRIVER(driver.DeviceGetPCIBusId(text, size, device));
}

RUNTIME(DeviceCanAccessPeer, int *can, int device, int peer)
{
	return WITH_DRIVER(driver.DeviceCanAccessPeer(can, device, peer));
}

#define PROPERTY(field, attribute)                                      \
	{                                                               \
		offsetof(struct device_properties, field),              \
			sizeof(((struct device_properties *)0)->field), \
			CU_DEVICE_ATTRIBUTE_##attribute                 \
	}

static const struct property {
	size_t offset, size;
	CUdevice_attribute attribute;
} properties[] = {
	PROPERTY(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK),
	PROPERTY(regsPerBlock, MAX_REGISTERS_PER_BLOCK),
	PROPERTY(warpSize, WARP_SIZE),
	PROPERTY(memPitch, MAX_PITCH),
	PROPERTY(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK),
	PROPERTY(maxThreadsDim[0], MAX_BLOCK_DIM_X),
	PROPERTY(maxThreadsDim[1], MAX_BLOCK_DIM_Y),
	PROPERTY(maxThreadsDim[2], MAX_BLOCK_DIM_Z),
	PROPERTY(maxGridSize[0], MAX_GRID_DIM_X),
	PROPERTY(maxGridSize[1], MAX_GRID_DIM_Y),
	PROPERTY(maxGridSize[2], MAX_GRID_DIM_Z),
	PROPERTY(clockRate, CLOCK_RATE),
	PROPERTY(totalConstMem, TOTAL_CONSTANT_MEMORY),
	PROPERTY(major, COMPUTE_CAPABILITY_MAJOR),
	PROPERTY(minor, COMPUTE_CAPABILITY_MINOR),
	PROPERTY(textureAlignment, TEXTURE_ALIGNMENT),
	PROPERTY(multiProcessorCount, MULTIPROCESSOR_COUNT),
	PROPERTY(integrated, INTEGRATED),
	PROPERTY(canMapHostMemory, CAN_MAP_HOST_MEMORY),
	PROPERTY(concurrentKernels, CONCURRENT_KERNELS),
	PROPERTY(ECCEnabled, ECC_ENABLED),
	PROPERTY(pciBusID, PCI_BUS_ID),
	PROPERTY(pciDeviceID, PCI_DEVICE_ID),
	PROPERTY(pciDomainID, PCI_DOMAIN_ID),
	PROPERTY(asyncEngineCount, ASYNC_ENGINE_COUNT),
	PROPERTY(unifiedAddressing, UNIFIED_ADDRESSING),
	PROPERTY(memoryClockRate, MEMORY_CLOCK_RATE),
	PROPERTY(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH),
	PROPERTY(l2CacheSize, L2_CACHE_SIZE),
	PROPERTY(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR),
	PROPERTY(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED),
	PROPERTY(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
	PROPERTY(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR),
	PROPERTY(managedMemory, MANAGED_MEMORY),
	PROPERTY(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS),
	PROPERTY(canUseHostPointerForRegisteredMem, CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
	PROPERTY(cooperativeLaunch, COOPERATIVE_LAUNCH),
	PROPERTY(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
	PROPERTY(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR),
	PROPERTY(reservedSharedMemPerBlock, RESERVED_SHARED_MEMORY_PER_BLOCK),
	PROPERTY(hostRegisterSupported, HOST_REGISTER_SUPPORTED),
};

static CUresult get_property(struct device_properties *all, const struct property *property,
			     int device)
{
	void *field = (char *)all + property->offset;
	int value = 0;
	CUresult result = driver.DeviceGetAttribute(&value, property->attribute, device);

	if (property->size == sizeof(size_t))
		*(size_t *)field = value;
	else
		*(int *)field = value;
	return result;
}

static CUresult get_properties(struct device_properties *all, int device)
{
	CUresult result;

	memset(all, 0, sizeof(*all));
	result = driver.DeviceGetName(all->name, sizeof(all->name), device);
	result = result ?: driver.DeviceGetUuid_v2((CUuuid *)all->uuid, device);
	result = result ?: driver.DeviceTotalMem_v2(&all->totalGlobalMem, device);
	for (size_t i = 0; i < ARRAY_SIZE(properties) && !result; i++)
		result = get_property(all, &properties[i], device);
	return result;
}

RUNTIME(GetDeviceProperties_v2, struct device_properties *all, int device)
{
	return WITH_DRIVER(get_properties(all, device));
}

/* The driver's model lets peers reach what cuMemAlloc gave without being asked. */
static CUresult enable_peer(int peer, unsigned int flags)
{
	int device = 0, can = 0;
	CUresult result = get_device(&device) ?: driver.DeviceCanAccessPeer(&can, device, peer);

	if (result || flags)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	if (!can)
		return ERROR_PEER_ACCESS_UNSUPPORTED;
	if (__atomic_exchange_n(&peer_enabled[device][peer], true, __ATOMIC_RELAXED))
		return ERROR_PEER_ACCESS_ALREADY_ENABLED;
	return CUDA_SUCCESS;
}

/* clang-format off */
FORWARD(DeviceEnablePeerAccess, enable_peer(peer, flags), int peer, unsigned int flags)
FORWARD(DeviceSynchronize, driver.CtxSynchronize(), void)
/* clang-format on */
