// SPDX-License-Identifier: MIT
/*
 * Modules and kernels. A launch takes its place in its stream or graph. It runs the twin of its
 * name, if twins.c has one, and otherwise no code.
 */
#include <stdio.h>
#include <string.h>

#include "models/cuda/driver.h"

#define NAME_SIZE 64

struct CUfunc_st {
	enum object_kind kind;
	struct list link;
	const struct twin *twin; /* NULL in the one function that stands for all without a twin */
};

struct module_global {
	struct list link;
	char name[NAME_SIZE];
	CUdeviceptr ptr;
	size_t size;
};

struct CUmod_st {
	enum object_kind kind;
	struct list functions, globals;
	struct model_buffer *memory; /* what it takes of the GPU, under "--set module-size" */
};

static void module_free(CUmodule module)
{
	struct module_global *global, *next_global;
	CUfunction function, next_function;

	list_for_each_entry_safe(global, next_global, &module->globals, link) {
		global_destroy(global->ptr);
		free(global);
	}
	list_for_each_entry_safe(function, next_function, &module->functions, link) {
		object_forget(function);
		free(function);
	}
	if (module->memory)
		model_buffer_put(module->memory);
	object_forget(module);
	free(module);
}

/* Creates the arrays of bytes that the PTX in @text makes visible. */
static CUresult create_globals(CUmodule module, const char *text)
{
	static const char start[] = ".visible .global";

	for (text = strstr(text, start); text; text = strstr(text + 1, start)) {
		struct module_global found = { 0 }, *global;
		CUresult result;

		if (sscanf(text + strlen(start), " .align %*u .b8 %63[^[][%zu]", found.name,
			   &found.size) != 2)
			continue;
		result = global_create(&found.ptr, found.size);
		if (result)
			return result;
		global = must_calloc(sizeof(*global));
		*global = found;
		list_add(&global->link, &module->globals);
	}
	return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	CALL(NEEDS_CONTEXT | ALLOCATES);
	uint64_t size = model_number("module-size", 0);
	CUresult result;

	if (!module || !image)
		return CUDA_ERROR_INVALID_VALUE;
	if (model_option("no-jit") && strstr(image, ".version"))
		return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
	*module = object_new(OBJECT_MODULE, sizeof(**module));
	list_init(&(*module)->functions);
	list_init(&(*module)->globals);
	if (size && model_buffer_create(current_context()->gpu, size, size, &(*module)->memory))
		result = CUDA_ERROR_OUT_OF_MEMORY;
	else
		result = create_globals(*module, image);
	if (result)
		module_free(*module);
	return result;
}

CUresult cuModuleUnload(CUmodule module)
{
	CALL(0);
	if (!object_check(module, OBJECT_MODULE))
		return CUDA_ERROR_INVALID_VALUE;
	module_free(module);
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	CALL(0);
	const struct twin *twin;
	CUfunction known;

	if (!function || !name || !object_check(module, OBJECT_MODULE))
		return CUDA_ERROR_INVALID_VALUE;
	twin = twin_find(name);
	list_for_each_entry(known, &module->functions, link) {
		*function = known;
		if (known->twin == twin)
			return CUDA_SUCCESS;
	}
	*function = object_new(OBJECT_FUNCTION, sizeof(**function));
	(*function)->twin = twin;
	list_add(&(*function)->link, &module->functions);
	return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *ptr, size_t *size, CUmodule module, const char *name)
{
	CALL(0);
	struct module_global *global;

	if (!name || (!ptr && !size) || !object_check(module, OBJECT_MODULE))
		return CUDA_ERROR_INVALID_VALUE;
	list_for_each_entry(global, &module->globals, link) {
		if (strcmp(global->name, name))
			continue;
		if (ptr)
			*ptr = global->ptr;
		if (size)
			*size = global->size;
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_NOT_FOUND;
}

/* Pinning on one thread has stopped another's launches for seconds (vllm#51414). */
void launch_waits(void)
{
	if (call_end_time())
		call_lasts_until(pinning_ends);
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			unsigned int block_z, unsigned int shared_bytes __maybe_unused,
			CUstream stream, void **parameters, void **extra)
{
	CALL(0);
	struct work work = { .kind = WORK_KERNEL };
	struct queue *queue;

	if (!object_check(function, OBJECT_FUNCTION))
		return CUDA_ERROR_INVALID_HANDLE;
	if (!grid_x || !grid_y || !grid_z || !block_x || !block_y || !block_z ||
	    (parameters && extra))
		return CUDA_ERROR_INVALID_VALUE;
	if (parameters && !model_option("skip-kernels"))
		work.twin = function->twin;
	if (work.twin && !work.twin->prepare(&work, parameters, grid_x, block_x))
		return CUDA_ERROR_INVALID_VALUE;
	launch_waits();
	return queue_find(stream, &queue) ?: queue_add(queue, &work);
}

void kernel_book(struct queue *queue, struct work *work, uint64_t ready)
{
	if (!work->twin)
		return;
	if (work->duration == UINT64_MAX) {
		work->not_before = UINT64_MAX;
	} else if (ready) {
		queue->ends = timing_book(h100_costs, work->duration ? COST_SPIN : COST_KERNEL,
					  queue->context->gpu, work->duration ?: work->size,
					  max_size(queue->ends, ready));
	} else if (work->duration) {
		queue->kernels_end = max_size(queue->kernels_end, timing_clock()) + work->duration;
		work->not_before = queue->kernels_end;
	}
}

bool kernel_run(int gpu, const struct work *work)
{
	int ret;

	if (!work->twin) {
		model_skip_kernel();
		return true;
	}
	if (!work->twin->run)
		return timing_clock() >= work->not_before;
	ret = work->twin->run(gpu, work);
	if (ret < 0) {
		model_fault("GPU %d: the kernel %s cannot use %zu bytes at %#llx", gpu,
			    work->twin->name, work->size, work->src);
		sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
	}
	return ret != STILL_RUNNING;
}
