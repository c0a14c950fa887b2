/* SPDX-License-Identifier: MIT */
/*
 * A CUDA 12 runtime for the model. NVIDIA's own needs undocumented tables from
 * the driver, which the model lacks. This one uses only the driver's public
 * calls, so the driver's model does all the checking. The two APIs share their
 * handles, flags and error numbers.
 */
#ifndef MODELS_CUDART_RUNTIME_H
#define MODELS_CUDART_RUNTIME_H

#include "models/common/model.h"
#include "models/cuda/api.h"
#include "models/cudart/types.h"

#define RUNTIME_VERSION 12090

ALL_CALLS(CALL_PROTOTYPE)

#define DRIVER_MEMBER(name, version, suffix, ...) __typeof__(&cu##name##suffix) name##suffix;

/* Filled in by runtime_start(). A program that makes no CUDA call never loads the driver. */
extern struct driver_calls {
	ALL_CALLS(DRIVER_MEMBER)
} driver;

CUresult runtime_start(void);
/* Starts the runtime, and gives a thread that has no context the first device's. */
CUresult context_enter(void);
/* Makes a failure the thread's last error, and returns @result. */
CUresult note(CUresult result);
/* Tells the driver's model that kernels may use these bytes, or with a @size of 0 no longer. */
void kernels_may_touch(const void *ptr, size_t size);
CUresult kernel_launch(const struct launch_config *config);

/* These evaluate @calls only once what it needs is there. */
#define WITH_DRIVER(calls) note(runtime_start() ?: (calls))
#define WITH_CONTEXT(calls) note(context_enter() ?: (calls))

/* The head of an exported function's definition. */
#define EXPORTED(type, name, ...)            \
	MODEL_EXPORT type name(__VA_ARGS__); \
	type name(__VA_ARGS__)

#define RUNTIME(name, ...) EXPORTED(CUresult, cuda##name, __VA_ARGS__)

/* Defines cudaNAME as @calls, with the thread's context current. */
#define FORWARD(name, calls, ...)           \
	RUNTIME(name, __VA_ARGS__)          \
	{                                   \
		return WITH_CONTEXT(calls); \
	}

#endif
