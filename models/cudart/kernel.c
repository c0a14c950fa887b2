// SPDX-License-Identifier: MIT
/* Kernels. The driver's model runs none, so one function of one module stands for them all. */
#include <pthread.h>

#include "models/cudart/runtime.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUmodule module;
static CUfunction function;

/* What the compiler makes of <<< >>> pushes this, and the kernel's stub pops it. */
static __thread struct launch_config pushed;

static CUresult load_function(void)
{
	CUresult result = CUDA_SUCCESS;

	pthread_mutex_lock(&lock);
	if (!module)
		result = driver.ModuleLoadData(&module, "");
	if (!result && !function)
		result = driver.ModuleGetFunction(&function, module, "kernel");
	pthread_mutex_unlock(&lock);
	return result;
}

CUresult kernel_launch(const struct launch_config *config)
{
	struct extent3 grid = config->gridDim, block = config->blockDim;
	CUresult result = context_enter() ?: load_function();

	if (result)
		return result;
	return driver.LaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
				   config->dynamicSmemBytes, config->stream, NULL, NULL);
}

/*
 * Static constructors register each library's kernels. They must leave the
 * driver alone, or a program could not fork after loading PyTorch. C lets a
 * function pass over the arguments that it does not name.
 */
EXPORTED(void **, __cudaRegisterFatBinary, void)
{
	static void *handle;

	return &handle;
}

#define IGNORED(name)              \
	EXPORTED(void, name, void) \
	{                          \
	}

/* clang-format off */
IGNORED(__cudaRegisterFatBinaryEnd)
IGNORED(__cudaRegisterFunction)
IGNORED(__cudaRegisterManagedVar)
IGNORED(__cudaRegisterVar)
IGNORED(__cudaUnregisterFatBinary)

FORWARD(DeviceSetCacheConfig, CUDA_SUCCESS, void)
FORWARD(SetDeviceFlags, CUDA_SUCCESS, void)
FORWARD(FuncSetAttribute, CUDA_SUCCESS, void)
FORWARD(ProfilerStart, CUDA_SUCCESS, void)
FORWARD(ProfilerStop, CUDA_SUCCESS, void)
/* clang-format on */

EXPORTED(CUresult, __cudaPushCallConfiguration, struct extent3 grid, struct extent3 block,
	 size_t shared_bytes, void *stream)
{
	pushed = (struct launch_config){ grid, block, shared_bytes, stream };
	return CUDA_SUCCESS;
}

EXPORTED(CUresult, __cudaPopCallConfiguration, struct extent3 *grid, struct extent3 *block,
	 size_t *shared_bytes, void **stream)
{
	*grid = pushed.gridDim;
	*block = pushed.blockDim;
	*shared_bytes = pushed.dynamicSmemBytes;
	*stream = pushed.stream;
	return CUDA_SUCCESS;
}

RUNTIME(LaunchKernelExC, const struct launch_config *config)
{
	return note(kernel_launch(config));
}

RUNTIME(LaunchKernel, const void *kernel __maybe_unused, struct extent3 grid, struct extent3 block,
	void **arguments __maybe_unused, size_t shared_bytes, CUstream stream)
{
	return cudaLaunchKernelExC(&(struct launch_config){ grid, block, shared_bytes, stream });
}

RUNTIME(LaunchCooperativeKernel, const void *kernel, struct extent3 grid, struct extent3 block,
	void **arguments, size_t shared_bytes, CUstream stream)
{
	return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

/* Every kernel was built for an H100, and needs nothing. */
RUNTIME(FuncGetAttributes, struct function_attributes *attributes)
{
	*attributes = (struct function_attributes){ .maxThreadsPerBlock = 1024,
						    .ptxVersion = 90,
						    .binaryVersion = 90 };
	return note(context_enter());
}

RUNTIME(OccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int *blocks)
{
	*blocks = 1;
	return note(context_enter());
}
