// SPDX-License-Identifier: MIT
/* Primary, created and green contexts, and each thread's stack of them. */
#include <string.h>

#include "models/cuda/driver.h"

/* The size of a CUdevResource, which starts with its type. */
#define RESOURCE_SIZE 144

struct CUctx_st contexts[MAX_CONTEXTS];

static int created_count;
static __thread CUcontext stack[16];
static __thread size_t depth;

/* The first reference takes the context's own share of the GPU. */
static CUresult context_get(CUcontext context)
{
	uint64_t size = model_number("context-size", 0);

	if (!context->refs && size &&
	    model_buffer_create(context->gpu, size, size, &context->memory))
		return CUDA_ERROR_OUT_OF_MEMORY;
	context->refs++;
	return CUDA_SUCCESS;
}

/* Ends all that belongs to @context. For its streams and events, see context_check(). */
static void context_reset(CUcontext context)
{
	context_run(context);
	regions_free_all(context);
	context->resets++;
}

static void context_put(CUcontext context)
{
	if (context->refs == 1)
		context_reset(context);
	if (--context->refs || !context->memory)
		return;
	model_buffer_put(context->memory);
	context->memory = NULL;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	CALL(ALLOCATES);
	CHECK_DEVICE(device);
	*context = &contexts[device];
	return context_get(*context);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	CALL(LOCAL);
	CHECK_DEVICE(device);
	if (!contexts[device].refs)
		return CUDA_ERROR_INVALID_CONTEXT;
	context_put(&contexts[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
	CALL(UNSAFE);
	CHECK_DEVICE(device);
	context_reset(&contexts[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active)
{
	CALL(LOCAL);
	CHECK_DEVICE(device);
	*flags = 0;
	*active = !!contexts[device].refs;
	return CUDA_SUCCESS;
}

static CUcontext top_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

CUgreenCtx current_green_context(void)
{
	return depth && top_context()->is_green ? (CUgreenCtx)top_context() : NULL;
}

CUcontext green_primary(CUgreenCtx green)
{
	return &contexts[((CUcontext)green)->device];
}

CUcontext current_context(void)
{
	return current_green_context() ? green_primary(current_green_context()) : top_context();
}

static bool context_is_created(CUcontext context)
{
	return context >= contexts + MAX_DEVICES &&
	       context < contexts + MAX_DEVICES + created_count;
}

static bool context_valid(CUcontext context)
{
	return (context >= contexts && context < contexts + device_count) ||
	       context_is_created(context);
}

static CUresult context_new(CUcontext *context, CUdevice device, bool is_green)
{
	CUcontext new = &contexts[MAX_DEVICES + created_count];
	CUresult result;

	if (MAX_DEVICES + created_count == MAX_CONTEXTS)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*new = (struct CUctx_st){ device, contexts[device].gpu, .refs = is_green,
				  .is_green = is_green };
	result = context_get(is_green ? &contexts[device] : new);
	if (result)
		return result;
	created_count++;
	*context = new;
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags __maybe_unused, CUdevice device)
{
	CALL(UNSAFE | ALLOCATES);
	CHECK_DEVICE(device);
	if (depth == ARRAY_SIZE(stack) || context_new(context, device, false))
		return CUDA_ERROR_OUT_OF_MEMORY;
	stack[depth++] = *context;
	return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
	CALL(UNSAFE);
	if (!context_is_created(context) || !context->refs || context->is_green)
		return CUDA_ERROR_INVALID_CONTEXT;
	context_put(context);
	if (top_context() == context)
		depth--;
	return CUDA_SUCCESS;
}

bool context_check(CUcontext context, unsigned int resets)
{
	if (context->resets == resets)
		return true;
	model_fault("a stream or event of the destroyed context %p was used", (void *)context);
	return false;
}

/* The header calls that undefined, and UCX met crashes when it asked about one (openucx/ucx#10852). */
static void check_not_destroyed(CUcontext context)
{
	if (context_is_created(context) && !context->refs)
		model_fault("the destroyed context %p was made current", (void *)context);
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	CALL(LOCAL);
	if (!context_valid(context) || depth == ARRAY_SIZE(stack))
		return CUDA_ERROR_INVALID_VALUE;
	check_not_destroyed(context);
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	CALL(LOCAL);
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	depth--;
	if (context)
		*context = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	CALL(LOCAL);
	*context = top_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	CALL(LOCAL);
	if (context && !context_valid(context))
		return CUDA_ERROR_INVALID_CONTEXT;
	check_not_destroyed(context);
	if (depth)
		depth--;
	if (context)
		stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context)
{
	CALL(LOCAL);
	context = context ?: top_context();
	if (!context_valid(context))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (context_is_created(context) && !context->refs)
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	*device = context->device;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	return cuCtxGetDevice_v2(device, NULL);
}

static CUresult synchronize(CUcontext context, CUresult outcome)
{
	if (!context_valid(context))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (capture_check_context(context))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	call_spins();
	context_run(context->is_green ? green_primary((CUgreenCtx)context) : context);
	return sticky_error ?: outcome;
}

CUresult cuCtxSynchronize(void)
{
	CALL(NEEDS_CONTEXT | UNSAFE | WAITS);
	return synchronize(current_context(), call.outcome);
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
	CALL(UNSAFE | WAITS);
	return synchronize(context ?: current_context(), call.outcome);
}

/* A green context is a share of a primary one. The model has no multiprocessors to share out. */
CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type)
{
	CALL(0);
	CHECK_DEVICE(device);
	if (!resource || type != CU_DEV_RESOURCE_TYPE_SM)
		return CUDA_ERROR_INVALID_VALUE;
	memcpy(memset(resource, 0, RESOURCE_SIZE), &type, sizeof(type));
	return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *desc, CUdevResource *resources,
				   unsigned int count)
{
	CALL(0);
	if (!desc || !resources || !count)
		return CUDA_ERROR_INVALID_VALUE;
	*desc = (CUdevResourceDesc)contexts;
	return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc desc, CUdevice device,
			  unsigned int flags)
{
	CALL(UNSAFE | ALLOCATES);
	CHECK_DEVICE(device);
	CUcontext context;

	if (!green || !desc || flags != CU_GREEN_CTX_DEFAULT_STREAM)
		return CUDA_ERROR_INVALID_VALUE;
	if (context_new(&context, device, true))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*green = (CUgreenCtx)context;
	return CUDA_SUCCESS;
}

bool green_is_live(CUgreenCtx green)
{
	CUcontext context = (CUcontext)green;

	return context_is_created(context) && context->is_green && context->refs;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
	CALL(UNSAFE);
	if (!green_is_live(green))
		return CUDA_ERROR_INVALID_CONTEXT;
	((CUcontext)green)->refs = 0;
	context_put(green_primary(green));
	return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green)
{
	CALL(LOCAL);
	if (!context || !green_is_live(green))
		return CUDA_ERROR_INVALID_VALUE;
	*context = (CUcontext)green;
	return CUDA_SUCCESS;
}
