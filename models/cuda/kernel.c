// SPDX-License-Identifier: MIT
/* Modules and kernels. A launch takes its place in its stream or graph, and runs no code. */
#include "models/cuda/driver.h"

/* One function stands for all of a module's. */
struct CUfunc_st {
	enum object_kind kind;
};

struct CUmod_st {
	enum object_kind kind;
	CUfunction function;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	CALL(NEEDS_CONTEXT | ALLOCATES);
	if (!module || !image)
		return CUDA_ERROR_INVALID_VALUE;
	*module = object_new(OBJECT_MODULE, sizeof(**module));
	(*module)->function = object_new(OBJECT_FUNCTION, sizeof(struct CUfunc_st));
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
	CALL(0);
	if (!object_check(module, OBJECT_MODULE))
		return CUDA_ERROR_INVALID_VALUE;
	object_forget(module->function);
	free(module->function);
	object_forget(module);
	free(module);
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	CALL(0);
	if (!function || !name || !object_check(module, OBJECT_MODULE))
		return CUDA_ERROR_INVALID_VALUE;
	*function = module->function;
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			unsigned int block_z, unsigned int shared_bytes __maybe_unused,
			CUstream stream, void **parameters, void **extra)
{
	CALL(0);
	struct queue *queue;

	if (!object_check(function, OBJECT_FUNCTION))
		return CUDA_ERROR_INVALID_HANDLE;
	if (!grid_x || !grid_y || !grid_z || !block_x || !block_y || !block_z ||
	    (parameters && extra))
		return CUDA_ERROR_INVALID_VALUE;
	return queue_find(stream, &queue) ?:
					    queue_add(queue, &(struct work){ .kind = WORK_KERNEL });
}
