// SPDX-License-Identifier: MIT
/* NVML's figure for free memory, which servers read before they decide how much to load. */
#include <stdio.h>

#include "preload/cuda/call.h"

/* nvmlPciInfo_t */
struct pci_info {
	char legacy_text[16];
	unsigned int domain, bus, device, ids[2];
	char text[32];
};

/* nvmlMemory_t */
struct memory_v1 {
	unsigned long long total, free, used;
};

/* nvmlMemory_v2_t */
struct memory_v2 {
	unsigned int version;
	unsigned long long total, reserved, free, used;
};

/* What is free and what is used keep their sum. */
static void correct(void *device, size_t total, unsigned long long *free_bytes,
		    unsigned long long *used)
{
	int (*get_pci_info)(void *, struct pci_info *) =
		library_symbol("libnvidia-ml.so.1", "nvmlDeviceGetPciInfo_v3");
	unsigned long long sum = *free_bytes + *used;
	struct pci_info info;
	char pci[32];

	if (!get_pci_info || get_pci_info(device, &info))
		return;
	snprintf(pci, sizeof(pci), "%04x:%02x:%02x.0", info.domain, info.bus, info.device);
	*free_bytes = min_size(gate_free_memory_at(pci, *free_bytes, total), sum);
	*used = sum - *free_bytes;
}

static CUresult get_memory_v1(void *device, struct memory_v1 *memory)
{
	CUresult result = forward();

	if (!result)
		correct(device, memory->total, &memory->free, &memory->used);
	return result;
}

static CUresult get_memory_v2(void *device, struct memory_v2 *memory)
{
	CUresult result = forward();

	if (!result)
		correct(device, memory->total, &memory->free, &memory->used);
	return result;
}

const struct hook nvml_hooks[] = {
	{ "nvmlDeviceGetMemoryInfo", 1, 0, get_memory_v1 },
	{ "nvmlDeviceGetMemoryInfo", 2, 0, get_memory_v2 },
	{ NULL },
};
