// SPDX-License-Identifier: MIT
/* Devices, and what they say of themselves. */
#include <stdio.h>
#include <string.h>

#include "models/cuda/driver.h"

int device_count;

static int pci_bus(int gpu)
{
	return 0x1a + 0x10 * gpu;
}

/* Each of its bytes is the same. */
static uint8_t uuid_byte(int gpu)
{
	return 0xc0 + gpu;
}

/* An index, or the start of a UUID; -1 if @word names no GPU, or several. */
static int visible_gpu(const char *word, size_t length)
{
	int found = -1, matches = 0;

	for (int gpu = 0; gpu < model_gpu_count(); gpu++) {
		unsigned int four = uuid_byte(gpu) * 0x01010101U, two = four >> 16;
		char text[48];

		snprintf(text, sizeof(text), "GPU-%08x-%04x-%04x-%04x-%04x%08x", four, two, two,
			 two, two, four);
		if ((length == 1 && *word == '0' + gpu) ||
		    (length > strlen("GPU-") && !strncmp(word, text, length))) {
			found = gpu;
			matches++;
		}
	}
	return matches == 1 ? found : -1;
}

static void add_device(int gpu)
{
	contexts[device_count] = (struct CUctx_st){ device_count, gpu };
	device_count++;
}

void devices_init(void)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");

	for (int gpu = 0; !list && gpu < model_gpu_count(); gpu++)
		add_device(gpu);
	while (list && *list && device_count < MAX_DEVICES) {
		size_t length = strcspn(list, ",");
		int gpu = visible_gpu(list, length);

		if (gpu < 0)
			break;
		add_device(gpu);
		list += length + !!list[length];
	}
}

bool devices_are_peers(int gpu, int other)
{
	return gpu != other && !model_option("no-peers");
}

CUresult cuDeviceGetCount(int *count)
{
	CALL(0);
	*count = device_count;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	CALL(0);
	CHECK_DEVICE(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	CALL(0);
	CHECK_DEVICE(device);
	bool vmm = !model_option("no-vmm");
	/*
	 * The figures are an H100 SXM's, but what the model lacks reads as unsupported. @since is
	 * the driver version that brought the feature; the attribute's own may differ.
	 */
	const struct {
		CUdevice_attribute attribute;
		int value;
		int since;
	} table[] = {
		{ CU_DEVICE_ATTRIBUTE_INTEGRATED, !!model_option("integrated") },
		{ CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0 },
		{ CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, pci_bus(contexts[device].gpu) },
		{ CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0 },
		{ CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000 },
		{ CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120 },
		{ CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9 },
		{ CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0 },
		{ CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024 },
		{ CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024 },
		{ CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024 },
		{ CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64 },
		{ CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX },
		{ CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535 },
		{ CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535 },
		{ CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 * KiB },
		{ CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 64 * KiB },
		{ CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32 },
		{ CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX },
		{ CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536 },
		{ CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1980000 },
		{ CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512 },
		{ CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132 },
		{ CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 0 },
		{ CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1 },
		{ CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 0 },
		{ CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1 },
		{ CU_DEVICE_ATTRIBUTE_ECC_ENABLED, 1 },
		{ CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 * MiB },
		{ CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048 },
		{ CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3 },
		{ CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1 },
		{ CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1 },
		{ CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 * KiB },
		{ CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536 },
		{ CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD, 0 },
		{ CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0 },
		{ CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1 },
		{ CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 * KiB },
		{ CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32 },
		{ CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, KiB },
		{ CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1 },
		{ CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, !model_option("no-rdma") },
		{ CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 0, 12010 },
		{ CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1 },
		{ CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1 },
		{ CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
		  !model_option("register-alias") },
		{ CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1 },
		{ CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 1 },
		{ CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, vmm },
		{ CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, vmm },
		{ CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
		  vmm && !model_option("no-rdma") },
		{ CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, atoi(model_option("near") ?: "0"), 12020 },
		/* Advertised even if the machine has no IMEX channel. */
		{ CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, vmm, 12030 },
		{ CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, vmm, 12090 },
		{ CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, vmm, 13000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		if (table[i].attribute == attribute && table[i].since <= driver_version) {
			*value = table[i].value;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
	CALL(0);
	CHECK_DEVICE(device);
	snprintf(name, length, "Model of an NVIDIA H100");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	CALL(0);
	CHECK_DEVICE(device);
	memset(uuid, uuid_byte(contexts[device].gpu), sizeof(*uuid));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice device)
{
	CALL(0);
	CHECK_DEVICE(device);
	snprintf(text, length, "0000:%02X:00.0", pci_bus(contexts[device].gpu));
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	CALL(0);
	CHECK_DEVICE(device);
	*bytes = model_capacity(contexts[device].gpu);
	return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	CALL(0);
	CHECK_DEVICE(device);
	CHECK_DEVICE(peer);
	*can = devices_are_peers(contexts[device].gpu, contexts[peer].gpu);
	return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
	CALL(NEEDS_CONTEXT);
	int gpu = current_context()->gpu;

	*free_bytes = model_available(gpu);
	*total = model_capacity(gpu);
	if (model_option("rival-on-query"))
		model_rival(gpu, 0);
	return CUDA_SUCCESS;
}
