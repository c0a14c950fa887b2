// SPDX-License-Identifier: MIT
/* Pitched allocation, and legacy IPC. */
#include <string.h>

#include "models/cuda/driver.h"

#define PITCH_STEP 512
#define EVENT_MARK "a modelled event"
#define EVENT_DISABLE_TIMING_INTERPROCESS 6

CUresult cuMemAllocPitch_v2(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
			    unsigned int element_size)
{
	CALL(NEEDS_CONTEXT | UNSAFE | ALLOCATES);
	size_t size;

	if (!pitch || (element_size != 4 && element_size != 8 && element_size != 16))
		return CUDA_ERROR_INVALID_VALUE;
	*pitch = align_up(width, PITCH_STEP);
	if (__builtin_mul_overflow(*pitch, height, &size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	return allocate_device(ptr, size, current_context());
}

/* Another process cannot run this one's work, so the event is completed before it is handed out. */
CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
	CUresult result = handle ? cuEventSynchronize(event) : CUDA_ERROR_INVALID_VALUE;

	if (!result)
		*handle = (CUipcEventHandle){ EVENT_MARK };
	return result;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
	if (memcmp(handle.reserved, EVENT_MARK, sizeof(EVENT_MARK)))
		return CUDA_ERROR_INVALID_HANDLE;
	return cuEventCreate(event, EVENT_DISABLE_TIMING_INTERPROCESS);
}

/* The driver refuses all but cuMemAlloc()'s memory. The model has that refusal, and no handles. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr ptr)
{
	CALL(NEEDS_CONTEXT);
	const struct region *region = extent_find(&regions, ptr, 1);

	if (!handle || !region || region->kind != DEVICE_ALLOC)
		return CUDA_ERROR_INVALID_VALUE;
	model_say("the model does not implement cuIpcGetMemHandle");
	return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *ptr __maybe_unused,
			       CUipcMemHandle handle __maybe_unused,
			       unsigned int flags __maybe_unused)
{
	CALL(NEEDS_CONTEXT);
	return CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr ptr __maybe_unused)
{
	CALL(NEEDS_CONTEXT);
	return CUDA_ERROR_INVALID_VALUE;
}
