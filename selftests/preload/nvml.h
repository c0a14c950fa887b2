/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_PRELOAD_NVML_H
#define SELFTESTS_PRELOAD_NVML_H

struct nvml_memory {
	unsigned long long total, free, used;
};

struct nvml_memory_v2 {
	unsigned int version;
	unsigned long long total, reserved, free, used;
};

#endif
