/* SPDX-License-Identifier: MIT */
/* How a test steers and inspects the driver model that it runs on. */
#ifndef MODELS_CONTROL_H
#define MODELS_CONTROL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include <berth.h>

/* What this process holds. Whatever is left of it at exit is a leak. */
struct model_counts {
	int64_t buffers;       /* handles to memory, created or imported */
	int64_t mappings;      /* KFD: one for each GPU that maps a buffer */
	int64_t reservations;  /* address ranges; KFD has none, they are plain mmap() */
	int64_t registrations; /* of the caller's own memory */
};

/* @gpu is the index among the machine's GPUs. Calls return 0 or a negative errno. */
struct model_control {
	/* Driver calls that this process has made, or has made under one name. */
	uint64_t (*calls)(void);
	uint64_t (*calls_named)(const char *name);
	/* Fails this process's @nth call from now, and all later ones if @onward. 0 ends it. */
	void (*fail)(uint64_t nth, bool onward);
	/* Calls failed so since fail() was last given an @nth: a sweep ends when it stays 0. */
	uint64_t (*failed)(void);

	void (*counts)(struct model_counts *counts);
	/* This process will exit, or be killed, holding memory on purpose. */
	void (*allow_leaks)(void);

	/* Device memory over all processes. held() leaves out rivals; available() does not. */
	uint64_t (*held)(int gpu);
	uint64_t (*available)(int gpu);
	/* A rival takes all but @leave bytes of what is free; UINT64_MAX gives it all back. */
	void (*rival)(int gpu, uint64_t leave);

	/* As @gpu would, through its page table. -EFAULT: unmapped; -EACCES: read-only. */
	int (*read)(int gpu, void *to, const void *address, size_t size);
	int (*write)(int gpu, void *address, const void *from, size_t size);
	/* Faults of this process's queued work; read() and write() do not add to it. */
	uint64_t (*faults)(void);

	/* Like "berth-model --set KEY=VALUE", for this process from now on. NULL unsets. */
	int (*set)(const char *key, const char *value);

	/*
	 * CUDA only. Says that kernels whose code the model cannot run use these bytes, on the GPU of
	 * the current context. Such a kernel faults unless they stay mapped from its launch until it
	 * has been waited for. A @size of 0 withdraws what was said of @address.
	 */
	void (*may_touch)(const void *address, size_t size);
};

/* NULL unless the program runs under berth-model with a machine of that family. */
static inline const struct model_control *model_kfd(void)
{
	return (const struct model_control *)dlsym(RTLD_DEFAULT, "berth_model_kfd");
}

static inline const struct model_control *model_cuda(void)
{
	void *driver = getenv("BERTH_MODEL_CUDA") ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;

	return driver ? (const struct model_control *)dlsym(driver, "berth_model_cuda") : NULL;
}

/* The stand-in for HIP's library. Real HIP runs on the KFD model instead. */
static inline const struct model_control *model_hip(void)
{
	void *hip = getenv("BERTH_MODEL_HIP") ? dlopen("libamdhip64.so.6", RTLD_NOW) : NULL;

	return hip ? (const struct model_control *)dlsym(hip, "berth_model_cuda") : NULL;
}

/* The model behind @node. NULL for a CPU node, and on real hardware. */
static inline const struct model_control *model_of(int node)
{
	int first = node & ~0xffffff;

	if (first == BERTH_HIP(0) && model_hip())
		return model_hip();
	if (first == BERTH_AMD(0) || first == BERTH_HIP(0))
		return model_kfd();
	return first == BERTH_CUDA(0) ? model_cuda() : NULL;
}

/* What a GPU's page table allows at @ptr. */
static inline enum berth_access model_access(const struct model_control *model, int node, void *ptr)
{
	char byte;

	if (model->read(BERTH_NODE_INDEX(node), &byte, ptr, 1))
		return BERTH_ACCESS_NONE;
	return model->write(BERTH_NODE_INDEX(node), ptr, &byte, 1) ? BERTH_ACCESS_READ :
								     BERTH_ACCESS_READ_WRITE;
}

#endif
