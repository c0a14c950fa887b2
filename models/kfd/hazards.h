/* SPDX-License-Identifier: MIT */
/* What a process has done that the driver accepts, and that costs data or time on hardware. */
#ifndef MODELS_KFD_HAZARDS_H
#define MODELS_KFD_HAZARDS_H

#include <dlfcn.h>
#include <stdint.h>

struct kfd_hazards {
	/* Copies and fills on engine 0 of a gfx90a, other than from the host to the device. */
	uint64_t wrong_engine;
	/* Handles whose memory now lacks the eviction fence, since another handle of it was freed. */
	uint64_t unfenced;
	/* SVM ranges whose pages went while a GPU that is never told still had them mapped. */
	uint64_t dangling_svm;
	/* Imports of VRAM into another device's render file, which may pin it in host memory. */
	uint64_t foreign_vram_imports;
	/* Changes to the pages of a live userptr. Each stops all queues of the process. */
	uint64_t queue_stops;
	/* The bytes in userptrs now. The kernel may move any of them, with the same effect. */
	uint64_t registered_bytes;
};

/* All zeros unless the program runs on the KFD model. */
static inline struct kfd_hazards model_kfd_hazards(void)
{
	void (*get)(struct kfd_hazards * hazards) = dlsym(RTLD_DEFAULT, "berth_model_kfd_hazards");
	struct kfd_hazards hazards = { 0 };

	if (get)
		get(&hazards);
	return hazards;
}

/* Copies from VRAM to the host while the CPU could store to that VRAM, and so miss the copy. */
static inline uint64_t model_kfd_open_copies(void)
{
	uint64_t (*get)(void) = dlsym(RTLD_DEFAULT, "berth_model_kfd_open_copies");

	return get ? get() : 0;
}

#endif
