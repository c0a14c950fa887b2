// SPDX-License-Identifier: MIT
/* Allocating and freeing device memory. */
#include <errno.h>
#include <pthread.h>

#include "preload/hsa/front.h"

/* ROCr's steps for small blocks, which share a buffer, and for the others. */
#define SMALL_STEP (4 * KiB)
#define BUFFER_STEP (2 * MiB)

/*
 * HIP takes its own buffers, such as those for kernel arguments, as it takes the program's, and
 * nothing tells them apart but that they are small. So the first small blocks stay with ROCr, and
 * awake. One of HIP's that comes later is still safe in the pool, where any use of it wakes it.
 */
#define SMALL_BLOCK MiB
#define SMALL_TOTAL_MAX (64 * MiB)
#define SMALL_SHARE 64

#define SPARES_MAX 8
#define SPARE_SIZE_MAX (32 * MiB)

struct rocm_request {
	struct rocm_block block;
	uint64_t pool;
	uint32_t flags;
};

/* Dedicated blocks that were freed lately, so that the next of their size needs no driver call. */
static struct {
	pthread_mutex_t lock;
	struct rocm_block blocks[SPARES_MAX];
	size_t count;
	bool wanted; /* They would be saved and restored for nothing, so none is kept across a sleep. */
} spares = { .lock = PTHREAD_MUTEX_INITIALIZER };

static size_t charge_of(const struct rocm_block *block)
{
	return align_up(block->size, block->kind == BLOCK_DEDICATED ? BUFFER_STEP : SMALL_STEP);
}

static bool take_spare(struct rocm_block *block)
{
	pthread_mutex_lock(&spares.lock);
	spares.wanted = true;
	block->base = NULL;
	for (size_t i = 0; i < spares.count && !block->base; i++) {
		if (spares.blocks[i].gpu == block->gpu &&
		    charge_of(&spares.blocks[i]) == charge_of(block)) {
			block->base = spares.blocks[i].base;
			spares.blocks[i] = spares.blocks[--spares.count];
		}
	}
	pthread_mutex_unlock(&spares.lock);
	return block->base;
}

static bool keep_spare(const struct rocm_block *block)
{
	bool kept;

	pthread_mutex_lock(&spares.lock);
	kept = spares.wanted && spares.count < SPARES_MAX && block->size <= SPARE_SIZE_MAX;
	if (kept)
		spares.blocks[spares.count++] = *block;
	pthread_mutex_unlock(&spares.lock);
	return kept;
}

void spares_drop(void)
{
	pthread_mutex_lock(&spares.lock);
	spares.wanted = false;
	while (spares.count)
		berth_free_dedicated(spares.blocks[--spares.count].base);
	pthread_mutex_unlock(&spares.lock);
}

static enum block_kind choose_kind(const struct rocm_request *request)
{
	struct rocm_gpu *gpu = request->block.gpu;
	size_t allowed = min_size(gpu->device->total / SMALL_SHARE, SMALL_TOTAL_MAX);

	if (request->pool != gpu->coarse_pool || request->flags)
		return BLOCK_SPECIAL;
	if (request->block.size > SMALL_BLOCK)
		return BLOCK_DEDICATED;
	return load_relaxed(&gpu->small_bytes) + request->block.size <= allowed ? BLOCK_SMALL :
										  BLOCK_POOLED;
}

static void count_awake(const struct rocm_block *block, int sign)
{
	int64_t bytes = sign * (int64_t)charge_of(block);

	if (block->kind == BLOCK_SMALL)
		__atomic_add_fetch(&block->gpu->small_bytes, bytes, __ATOMIC_RELAXED);
	if (!block_is_in_pool(block))
		gate_count_fixed(block->gpu->device, GATE_FIXED_OTHER, bytes);
}

/* Nobody can tell yet which blocks will be exported. */
int dedicated_alloc(struct rocm_gpu *gpu, size_t size, void **ptr)
{
	return berth_alloc_dedicated(gpu->device->pool, align_up(size, BUFFER_STEP),
				     gpu->can_export ? BERTH_POOL_EXPORTABLE : 0, ptr);
}

static int attempt_allocation(void *data)
{
	struct rocm_request *request = data;
	struct rocm_block *block = &request->block;
	void **base = (void **)&block->base;
	int ret;

	if (block->kind == BLOCK_DEDICATED)
		ret = take_spare(block) ? 0 : dedicated_alloc(block->gpu, block->size, base);
	else if (block->kind == BLOCK_POOLED)
		ret = berth_alloc(block->gpu->device->pool, charge_of(block), SMALL_STEP, base);
	else
		ret = errno_of(rocr.amd_memory_pool_allocate(request->pool, block->size,
							     request->flags, base));
	if (ret == -ENOMEM)
		spares_drop();
	return ret;
}

/* A buffer that a peer or another process could reach is not used again. */
static int free_dedicated(const struct rocm_block *block)
{
	int nodes[GATE_DEVICES_MAX];

	if (!ipc_forget(block) && !block->peers && keep_spare(block))
		return 0;
	if (block->peers)
		berth_make_unresident(block->base, nodes, nodes_of_gpus(block->peers, nodes));
	return berth_free_dedicated(block->base) == -EINVAL ? berth_free(block->base) : 0;
}

static enum rocr_status give_back(const struct rocm_block *block)
{
	if (!block_is_in_pool(block))
		return rocr.amd_memory_pool_free(block->base);
	return status_of(block->kind == BLOCK_POOLED ? berth_free(block->base) :
						       free_dedicated(block));
}

static enum rocr_status allocate_inside(struct rocm_request *request)
{
	struct rocm_block *block = &request->block;
	struct gate_device *device = block->gpu->device;
	int ret = 0;

	block->kind = choose_kind(request);
	if (block->kind == BLOCK_SPECIAL)
		ret = gate_admit_fixed(device, block->size,
				       "fine-grained or special device memory");
	ret = ret ?: gate_alloc(device, block->size, attempt_allocation, request);
	if (ret)
		return status_of(ret);
	ret = block_add(block);
	if (ret)
		give_back(block);
	else
		count_awake(block, 1);
	return status_of(ret);
}

static enum rocr_status pool_allocate(uint64_t pool, size_t size, uint32_t flags, void **ptr)
{
	struct rocm_request request = { { .size = size, .gpu = gpu_of_pool(pool) }, pool, flags };
	enum rocr_status status;

	if (!request.block.gpu || !size || !ptr || gate_forked)
		return rocr.amd_memory_pool_allocate(pool, size, flags, ptr);
	if (size > gpu_device(request.block.gpu)->total)
		return ROCR_INVALID_ALLOCATION;
	status = GATED(allocate_inside(&request));
	if (!status)
		*ptr = request.block.base;
	return status;
}

/* A region and a memory pool are one object in ROCr. */
static enum rocr_status region_allocate(uint64_t region, size_t size, void **ptr)
{
	return gpu_of_pool(region) ? pool_allocate(region, size, 0, ptr) :
				     rocr.memory_allocate(region, size, ptr);
}

static enum rocr_status pool_free(void *ptr)
{
	struct rocm_block block;
	enum rocr_status status;

	/* A child's exit handlers free what only its parent has. */
	if (gate_forked)
		return ROCR_SUCCESS;
	if (!block_find(ptr, &block))
		return rocr.amd_memory_pool_free(ptr);
	if (block.kind == BLOCK_IMPORTED || block.kind == BLOCK_MAPPED ||
	    !block_remove(ptr, &block))
		return ROCR_INVALID_ALLOCATION;
	gate_enter_quietly();
	count_awake(&block, -1);
	status = give_back(&block);
	gate_leave_quietly();
	return status;
}

void hook_alloc(struct rocr_calls *hooks)
{
	hooks->amd_memory_pool_allocate = pool_allocate;
	hooks->memory_allocate = region_allocate;
	hooks->amd_memory_pool_free = pool_free;
	hooks->memory_free = pool_free;
}
