/* SPDX-License-Identifier: MIT */
/* What the launcher tells the driver model of the machine, in the file "machine". */
#ifndef MODELS_KFD_MACHINE_H
#define MODELS_KFD_MACHINE_H

#include "models/common/model.h"

#define KFD_VARIABLE "BERTH_MODEL_KFD"
#define DRM_MAJOR_NUMBER 226
#define KFD_MAJOR_NUMBER 238
#define MAX_GPUS MODEL_MAX_GPUS

struct gpu {
	uint32_t id;	  /* gpu_id */
	uint32_t node;	  /* its folder in the topology */
	uint32_t minor;	  /* of its render node */
	uint32_t package; /* PCI address without the function: one amdgpu device */
	uint32_t gfx;	  /* gfx_target_version */
	uint32_t device_id;
	uint32_t engines, xgmi_engines, engine_queues; /* SDMA */
	uint64_t hive;
	uint64_t vram;
	/* Where a compute queue's waves go when it is preempted. Bytes for each of @dies. */
	struct {
		uint32_t size, stack, debug, dies;
	} save_area;
	bool large_bar, svm;
	bool apu;	/* its VRAM is host memory */
	bool carve_out; /* an APU whose VRAM is not, since the firmware has set that aside */
	bool pcie_peer[MAX_GPUS]; /* whose memory it reaches over PCIe */
};

struct machine {
	unsigned int minor_version; /* of the ioctls */
	uint64_t ram;
	gid_t group; /* of the device files */
	int gpu_count;
	struct gpu gpus[MAX_GPUS];
};

extern const struct model_name kfd_quirks[];

#endif
