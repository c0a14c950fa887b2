/* SPDX-License-Identifier: MIT */
/*
 * What the driver keeps for a device and not for a process, so that all processes of a run share
 * it. The launcher makes the file "devices", with one struct shared_device for each GPU.
 */
#ifndef MODELS_KFD_DEVICES_H
#define MODELS_KFD_DEVICES_H

#include "models/common/state.h"

#define MAX_SDMA_QUEUES 1024

/* A process of the run. What it holds is free again once it has ended. All zeros: nobody. */
struct tenant {
	pid_t pid;
	int slot;
};

struct gem_handle {
	struct tenant tenant; /* that made it */
	uint32_t buffer;      /* an index into state->buffers */
};

struct sdma_slot {
	struct tenant tenant;
	uint32_t engine, index;
};

/* state_lock() guards it. The partitions of a package use the GEM handles of the first. */
struct shared_device {
	struct sdma_slot sdma[MAX_SDMA_QUEUES];
	uint32_t sdma_end;
	uint32_t gem_first_free, gem_end;
	struct gem_handle gem[MAX_BUFFERS];
};

/* model_buffer_get() for a caller that has state_lock(). */
void buffer_hold(struct model_buffer *buffer);

#endif
