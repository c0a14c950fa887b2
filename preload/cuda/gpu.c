// SPDX-License-Identifier: MIT
/* Starting a GPU, and what the gate asks of the front. */
#include <pthread.h>

#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

struct front_gpu gpus[GPUS_MAX];

static void drain(void)
{
	DEFINE_LIST(freed);

	imports_check();
	allocations_take_freed(&freed);
	contexts_drain();
	allocations_release(&freed);
}

static int before_open(void)
{
	for_each_gpu(gpu) {
		int ret = mappings_put_back(gpu);

		if (ret)
			return ret;
	}
	return 0;
}

static void recount(void)
{
	for_each_gpu(gpu) {
		CUstreamCaptureMode mode;
		cuuint64_t bytes;

		if (!load_relaxed(&gpu->has_graph_memory))
			continue;
		mode = own_calls_begin(gpu->primary);
		if (!driver.DeviceGetGraphMemAttribute(
			    gpu->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes))
			store_relaxed(&gpu->shared->fixed[GATE_FIXED_GRAPHS], bytes);
		own_calls_end(mode);
	}
}

static const struct gate_front front = { .drain = drain,
					 .before_open = before_open,
					 .recount = recount,
					 .buffer_mapped = buffer_arrived,
					 .buffer_unmapping = buffer_leaving };

CUresult gpu_create_context(CUdevice device, CUresult (*create)(void *data), void *data)
{
	unsigned int tries = 0;
	size_t total;
	CUresult result = driver.DeviceTotalMem(&total, device);

	if (result)
		return result;
	gate_start(&front);
	do
		result = create(data);
	while (result == CUDA_ERROR_OUT_OF_MEMORY &&
	       gate_make_room_for_context(BERTH_CUDA(device), total, &tries));
	return result;
}

static CUresult retain_primary(void *data)
{
	struct front_gpu *gpu = data;

	return driver.DevicePrimaryCtxRetain(&gpu->primary, gpu->device);
}

static CUresult take_specimen(void *data)
{
	struct front_gpu *gpu = data;
	CUstreamCaptureMode mode = own_calls_begin(gpu->primary);
	CUresult result = driver.MemAlloc(&gpu->specimen, 1);

	own_calls_end(mode);
	if (result)
		gpu->specimen = 0;
	return result;
}

static bool reaches(const struct front_gpu *from, const struct front_gpu *to)
{
	int can = 0;

	return !driver.DeviceCanAccessPeer(&can, from->device, to->device) && can;
}

/*
 * The driver copies plain allocations between GPUs without being asked, but needs leave for mapped
 * memory. So each GPU that the program uses gets access to those of its peers.
 */
static void introduce(struct front_gpu *gpu)
{
	for_each_gpu(other) {
		if (reaches(other, gpu))
			mappings_add_peer(gpu, other);
		if (reaches(gpu, other))
			mappings_add_peer(other, gpu);
	}
}

static CUresult start(struct front_gpu *gpu)
{
	char pci[32] = "";
	int can_export = 0;
	struct gate_device *shared;
	CUresult result = driver.DeviceTotalMem(&gpu->total, gpu->device);

	result = result ?: driver.DeviceGetPCIBusId(pci, sizeof(pci) - 1, gpu->device);
	result = result ?: gpu_create_context(gpu->device, retain_primary, gpu);
	if (result)
		return result;
	driver.DeviceGetAttribute(&can_export,
				  CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
				  gpu->device);
	gpu->can_export = can_export;
	list_init(&gpu->mappings);
	list_init(&gpu->slabs);
	shared = gate_add_device(BERTH_CUDA(gpu->device), pci, NULL);
	gpu_create_context(gpu->device, take_specimen, gpu);
	introduce(gpu);
	store_release(&gpu->shared, shared);
	return CUDA_SUCCESS;
}

CUresult gpu_get(CUdevice device, struct front_gpu **gpu)
{
	static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
	CUresult result = CUDA_SUCCESS;

	if (device < 0 || device >= GPUS_MAX)
		return CUDA_ERROR_INVALID_DEVICE;
	*gpu = &gpus[device];
	if (likely(gpu_if_started(device)))
		return CUDA_SUCCESS;
	pthread_mutex_lock(&starting);
	if (!gpu_if_started(device)) {
		gpus[device].device = device;
		result = start(*gpu);
	}
	pthread_mutex_unlock(&starting);
	return result;
}

CUresult gpu_of_context(CUcontext context, struct front_gpu **found)
{
	CUdevice device;
	CUresult result;

	for_each_gpu(gpu)
		if (gpu->primary == context)
			return gpu_get(gpu->device, found);
	result = driver.CtxPushCurrent(context);
	if (result)
		return result;
	result = driver.CtxGetDevice(&device);
	driver.CtxPopCurrent(&context);
	return result ?: gpu_get(device, found);
}

CUresult gpu_current(struct front_gpu **gpu, CUcontext *context)
{
	CUdevice device;
	CUresult result = driver.CtxGetCurrent(context) ?: driver.CtxGetDevice(&device);

	result = result ?: gpu_get(device, gpu);
	if (!result && *context == (*gpu)->primary && !load_relaxed(&(*gpu)->retains))
		store_relaxed(&(*gpu)->retained_unseen, true);
	return result;
}

struct front_gpu *gpu_current_if_started(void)
{
	CUdevice device;

	return driver.CtxGetDevice(&device) ? NULL : gpu_if_started(device);
}
