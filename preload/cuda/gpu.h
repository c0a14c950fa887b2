/* SPDX-License-Identifier: MIT */
/* The GPUs on which the program has made a context, and those contexts. */
#ifndef PRELOAD_CUDA_GPU_H
#define PRELOAD_CUDA_GPU_H

#include "lib/base/list.h"
#include "preload/cuda/driver.h"
#include "preload/gate.h"

#define GPUS_MAX GATE_DEVICES_MAX
/* The step of the driver's virtual memory. */
#define GRANULE (2 * MiB)

struct front_gpu {
	struct gate_device *shared; /* NULL until the GPU is started. It is set last. */
	CUdevice device;
	CUcontext primary; /* The front keeps it, as the library does. */
	size_t total;
	bool can_export;
	/* A few bytes from the real cuMemAlloc(), or 0. See pointer.c. */
	CUdeviceptr specimen;
	bool has_graph_memory;

	/* The program's own hold on the primary context. */
	unsigned int retains;
	bool retained_unseen; /* It has one that the front did not see it take. */

	/* These are under the memory lock. */
	uint64_t peers; /* A bit for each started GPU that can reach this one. */
	struct list mappings, slabs;
};

extern struct front_gpu gpus[GPUS_MAX];

static inline struct front_gpu *gpu_if_started(CUdevice device)
{
	return device >= 0 && device < GPUS_MAX && load_acquire(&gpus[device].shared) ?
		       &gpus[device] :
		       NULL;
}

#define for_each_gpu(each)                                                  \
	for (struct front_gpu *each = gpus; each < gpus + GPUS_MAX; each++) \
		if (load_acquire(&each->shared))

/* These start the GPU if need be, so the thread is outside the gate and holds no lock. */
CUresult gpu_get(CUdevice device, struct front_gpu **gpu);
CUresult gpu_of_context(CUcontext context, struct front_gpu **gpu);
CUresult gpu_current(struct front_gpu **gpu, CUcontext *context);

struct front_gpu *gpu_current_if_started(void);

/* Repeats @create, which makes a context on @device, with more room each time that it lacks some. */
CUresult gpu_create_context(CUdevice device, CUresult (*create)(void *data), void *data);

/* Contexts, in context.c. */

/* Waits for the work of @context, unless that has been destroyed. No capture may be open. */
CUresult context_sync(CUcontext context);
/* The same for every context of the process. */
void contexts_drain(void);

bool stream_is_capturing(CUstream stream);

/* Each forgets, or frees, what belonged to a context that the program has ended. */
void captures_end_context(CUcontext context);
void allocations_end_context(CUcontext context);
void fixed_end_context(CUcontext context, bool lives_on);

#endif
