// SPDX-License-Identifier: MIT
/* The three calls of NVML that the layer needs, for the model's first GPU. */
#include "selftests/preload/nvml.h"

#include "models/control.h"

int nvmlDeviceGetPciInfo_v3(void *device, unsigned int *words)
{
	words[4] = words[6] = 0;
	words[5] = 0x1a;
	return 0;
}

int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory)
{
	memory->free = model_cuda()->available(0);
	memory->used = model_cuda()->held(0);
	memory->total = memory->free + memory->used;
	return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory)
{
	memory->free = model_cuda()->available(0);
	memory->used = model_cuda()->held(0);
	memory->reserved = 0;
	memory->total = memory->free + memory->used;
	return 0;
}
