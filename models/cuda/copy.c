// SPDX-License-Identifier: MIT
/* Copies and fills. Addresses are checked when they are queued, and again when they run. */
#include <string.h>

#include "models/cuda/driver.h"

/* Pageable bytes up to this are staged, and the call returns with the copy undone. */
#define STAGING_SIZE MiB

static char bounce[256 * KiB];

static int copy_run(int gpu, const struct work *work)
{
	const void *src = work->staged ?: (void *)work->src;
	int ret = 0;

	if (work->src_pageable && work->dst_pageable) {
		memmove((void *)work->dst, src, work->size);
		return 0;
	}
	if (work->src_pageable)
		return space_write(gpu, work->dst, src, work->size);
	if (work->dst_pageable)
		return space_read(gpu, (void *)work->dst, work->src, work->size);
	for (size_t done = 0; done < work->size && !ret; done += sizeof(bounce)) {
		size_t size = min_size(work->size - done, sizeof(bounce));

		ret = space_read(gpu, bounce, work->src + done, size) ?:
			      space_write(gpu, work->dst + done, bounce, size);
	}
	return ret;
}

void transfer_run(int gpu, const struct work *work)
{
	if (!(work->kind == WORK_COPY ? copy_run(gpu, work) :
					space_fill(gpu, work->dst, work->byte, work->size)))
		return;
	model_fault("GPU %d: queued work cannot move %zu bytes from %#llx to %#llx", gpu,
		    work->size, work->src, work->dst);
	sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
}

uint64_t transfer_book(int gpu, const struct work *work, uint64_t ready)
{
	enum cost_kind kind =
		cost_of_copy(space_is_on_device(gpu, work->dst),
			     work->kind == WORK_FILL || space_is_on_device(gpu, work->src));

	if (work->src_pageable || work->dst_pageable)
		kind = kind == COST_UPLOAD ? COST_PAGEABLE_UPLOAD : COST_PAGEABLE_DOWNLOAD;
	return timing_book(h100_costs, kind, gpu, work->size, ready);
}

/* An end lies in one region, or in none. It may cross mappings, but not registrations. */
static CUresult check_end(const struct queue *queue, CUdeviceptr ptr, size_t size, bool write,
			  bool *pageable)
{
	const struct region *region = extent_find(&regions, ptr, size);

	*pageable = !region;
	if (!ptr || (region && (!extent_holds(&region->extent, ptr, size) ||
				space_check(queue->context->gpu, ptr, size, write))))
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream, bool blocking)
{
	struct work work = { .kind = WORK_COPY, .dst = dst, .src = src, .size = size };
	struct queue *queue;
	CUresult result = queue_find(stream, &queue);

	if (result || !size)
		return result;
	result = check_end(queue, dst, size, true, &work.dst_pageable) ?:
			 check_end(queue, src, size, false, &work.src_pageable);
	if (result || queue->capture)
		return result ?: queue_add(queue, &work);
	if (work.src_pageable && !work.dst_pageable && size <= STAGING_SIZE)
		work.staged = memcpy(must_calloc(size), (void *)src, size);
	result = queue_add(queue, &work);
	if (result)
		free(work.staged);
	else if (!work.staged && (blocking || work.src_pageable || work.dst_pageable))
		queue_finish(queue);
	return result ?: sticky_error;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return copy(dst, src, size, stream, false);
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	CALL(NEEDS_CONTEXT | UNSAFE);
	return copy(dst, src, size, NULL, true);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char byte, size_t size, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	struct work work = { .kind = WORK_FILL, .dst = dst, .size = size, .byte = byte };
	struct queue *queue;
	CUresult result = queue_find(stream, &queue);

	if (result || !size)
		return result;
	if (check_end(queue, dst, size, true, &work.dst_pageable) || work.dst_pageable)
		return CUDA_ERROR_INVALID_VALUE;
	return queue_add(queue, &work);
}
