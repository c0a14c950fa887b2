// SPDX-License-Identifier: MIT
/* The calls that ROCr can answer only for memory of its own: access, queries, copies and fills. */
#include <stdlib.h>
#include <string.h>

#include "preload/hsa/front.h"

#define STAGING_SIZE (4 * MiB)

/* Residency is counted, so each GPU is named once. The CPU has all the access that it can have. */
static int open_to(const struct rocm_block *block, uint64_t gpus)
{
	int nodes[GATE_DEVICES_MAX];
	size_t count = nodes_of_gpus(gpus, nodes);
	int ret;

	if (block_is_in_pool(block))
		ret = berth_make_resident(block->base, nodes, count, BERTH_ACCESS_READ_WRITE);
	else
		ret = berth_vm_set_access(block->base, block->size, nodes, count,
					  BERTH_ACCESS_READ_WRITE);
	if (!ret)
		block_add_peers(block->base, gpus);
	return ret;
}

static enum rocr_status allow_access(uint32_t count, const uint64_t *agents, const uint32_t *flags,
				     const void *ptr)
{
	struct rocm_block block;
	enum rocr_status status;
	uint64_t gpus;

	if (!block_find_ours(ptr, &block))
		return rocr.amd_agents_allow_access(count, agents, flags, ptr);
	if (!count || !agents || flags)
		return ROCR_INVALID_ARGUMENT;
	status = gpus_among(agents, count, &gpus);
	if (status)
		return status;
	if (block.kind == BLOCK_MAPPED)
		return GATED(mappings_open_to(&block, gpus));
	gpus &= ~block.peers;
	if (block_is_in_pool(&block))
		gpus &= ~gpu_bit(block.gpu);
	return gpus ? GATED(status_of(open_to(&block, gpus))) : ROCR_SUCCESS;
}

static enum rocr_status list_agents(const struct rocm_block *block, void *(*alloc)(size_t),
				    uint32_t *count, uint64_t **agents)
{
	uint64_t gpus = block->peers | gpu_bit(block->gpu);

	*count = 0;
	*agents = alloc(__builtin_popcountll(gpus) * sizeof(**agents));
	if (!*agents)
		return ROCR_OUT_OF_RESOURCES;
	for (; gpus; gpus &= gpus - 1)
		(*agents)[(*count)++] = gpu_at(__builtin_ctzll(gpus))->agent;
	return ROCR_SUCCESS;
}

static enum rocr_status pointer_info(const void *ptr, struct rocr_pointer *info,
				     void *(*alloc)(size_t), uint32_t *count, uint64_t **agents)
{
	struct rocr_pointer answer;
	struct rocm_block block;

	if (!info || !info->size || gate_forked || !block_find_ours(ptr, &block))
		return rocr.amd_pointer_info(ptr, info, alloc, count, agents);
	answer = (struct rocr_pointer){
		.size = min_size(info->size, sizeof(answer)),
		.type = block.kind == BLOCK_IMPORTED ? ROCR_POINTER_IPC : ROCR_POINTER_ALLOCATED,
		.agent_base = block.base,
		.host_base = block.base,
		.bytes = block.size,
		.user_data = block.user_data,
		.owner = block.gpu->agent,
		.global_flags = ROCR_COARSE_GRAINED,
	};
	memcpy(info, &answer, answer.size);
	return alloc && count && agents ? list_agents(&block, alloc, count, agents) : ROCR_SUCCESS;
}

static enum rocr_status set_user_data(const void *ptr, void *user_data)
{
	struct rocm_block block;

	if (!block_find_ours(ptr, &block))
		return rocr.amd_pointer_info_set_userdata(ptr, user_data);
	block_set_user_data(ptr, user_data);
	return ROCR_SUCCESS;
}

static bool is_ours(const void *ptr)
{
	struct rocm_block block;

	return block_find_ours(ptr, &block);
}

static bool is_rocrs(const void *ptr)
{
	struct rocr_pointer info = { .size = sizeof(info) };

	return !is_ours(ptr) && !rocr.amd_pointer_info(ptr, &info, NULL, NULL, NULL) &&
	       info.type != ROCR_POINTER_UNKNOWN;
}

/* Berth and ROCr each take the other's device memory for host memory, so they meet in the host's. */
static enum rocr_status copy_staged(char *dst, const char *src, size_t size, bool to_rocr)
{
	char *staging = malloc(min_size(size, STAGING_SIZE));
	enum rocr_status status = staging ? ROCR_SUCCESS : ROCR_OUT_OF_RESOURCES;

	for (size_t done = 0; done < size && !status; done += STAGING_SIZE) {
		size_t step = min_size(size - done, STAGING_SIZE);

		if (to_rocr)
			status = status_of(berth_copy(staging, src + done, step)) ?:
					 rocr.memory_copy(dst + done, staging, step);
		else
			status = rocr.memory_copy(staging, src + done, step) ?:
					 status_of(berth_copy(dst + done, staging, step));
	}
	free(staging);
	return status;
}

static enum rocr_status memory_copy(void *dst, const void *src, size_t size)
{
	if (!size || !dst || !src || (!is_ours(dst) && !is_ours(src)))
		return rocr.memory_copy(dst, src, size);
	if (is_rocrs(dst) || is_rocrs(src))
		return GATED(copy_staged(dst, src, size, is_ours(src)));
	return GATED(status_of(berth_copy(dst, src, size)));
}

/* Each copy doubles the part that is filled. */
static int fill_words(char *ptr, uint32_t value, size_t size)
{
	int ret;

	if (value == (value & 0xff) * 0x01010101)
		return berth_fill(ptr, value & 0xff, size);
	ret = berth_copy(ptr, &value, sizeof(value));
	for (size_t done = sizeof(value); done < size && !ret; done *= 2)
		ret = berth_copy(ptr + done, ptr, min_size(done, size - done));
	return ret;
}

static enum rocr_status memory_fill(void *ptr, uint32_t value, size_t count)
{
	struct rocm_block block;

	if (!count || (uintptr_t)ptr % sizeof(value) || !block_find_ours(ptr, &block))
		return rocr.amd_memory_fill(ptr, value, count);
	if (count > (block.base + block.size - (char *)ptr) / sizeof(value))
		return ROCR_INVALID_ALLOCATION;
	return GATED(status_of(fill_words(ptr, value, count * sizeof(value))));
}

void hook_memory(struct rocr_calls *hooks)
{
	hooks->amd_agents_allow_access = allow_access;
	hooks->amd_pointer_info = pointer_info;
	hooks->amd_pointer_info_set_userdata = set_user_data;
	hooks->memory_copy = memory_copy;
	hooks->amd_memory_fill = memory_fill;
}
